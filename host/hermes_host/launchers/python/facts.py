"""The version, ABI and packages that an interpreter reports from inside the sandbox."""

import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

OLDEST = (3, 11)
"""The oldest Python that IPython supports, and so the oldest that can run a kernel."""

PROBE = Path(__file__).with_name("facts_program.py").read_text(encoding="utf-8")
"""The program that prints an interpreter's `Facts`."""


class Facts(BaseModel, frozen=True):
    """What an interpreter reports about itself.

    A cell may have written the interpreter, and the version and ABI go into paths and commands,
    so both are checked strictly.
    """

    version: Annotated[str, Field(pattern=r"^[23]\.[0-9]{1,2}\.[0-9]{1,3}$")]
    abi: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,80}$")]
    packages: dict[str, str] = {}
    """Versions by name, each as the installer spelt it."""

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, self.version.split(".")[:2]))


@cache
def hosts_facts() -> Facts:
    """Return the facts of this interpreter, without the packages, which only an install needs."""
    version = ".".join(map(str, sys.version_info[:3]))
    return Facts(version=version, abi=sysconfig.get_config_var("SOABI"))
