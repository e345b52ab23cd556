"""`code_execution.launcher`: where kernels run."""

from typing import Annotated, Literal

from hermes_host.policy.fields import AnyCase, Section


class LauncherConfig(Section):
    type: Annotated[Literal["local"], AnyCase] = "local"
