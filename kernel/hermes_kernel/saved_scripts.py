"""The package `hermes_scripts`, whose modules are the saved scripts. The host sends their text."""

import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from hermes_kernel import errors
from hermes_kernel.channel import rpc

NAME = "hermes_scripts"


def install() -> None:
    sys.meta_path.insert(0, _Importer())


class _Importer(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != NAME:
            return None
        if not name:
            return ModuleSpec(NAME, self, is_package=True)
        try:
            found = rpc.host.request("script", name=name)
        except errors.ToolError as error:
            # Python would replace the text of a ModuleNotFoundError.
            raise ImportError(str(error), name=NAME) from None
        return ModuleSpec(fullname, self, origin=found["path"], loader_state=found["source"])

    def exec_module(self, module: ModuleType) -> None:
        from hermes_kernel.execution.programs import remember_source

        if (spec := module.__spec__) is not None and spec.origin is not None:
            module.__file__ = spec.origin
            remember_source(spec.loader_state, spec.origin)
            exec(compile(spec.loader_state, spec.origin, "exec", dont_inherit=True), vars(module))
