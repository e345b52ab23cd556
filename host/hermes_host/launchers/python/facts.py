"""What an interpreter says of itself, when asked inside the sandbox."""

import sys
import sysconfig
from functools import cache
from typing import Annotated

from pydantic import BaseModel, Field

OLDEST = (3, 11)
"""IPython's lower limit, and so the kernel's."""

# In a syntax that Python 2 reads too, so that one that is too old can say so.
PROBE = """
import json, os, sys, sysconfig
packages = {}
for folder in reversed(sys.path):
    try:
        entries = os.listdir(folder)
    except OSError:
        continue
    for entry in entries:
        if entry.endswith(".dist-info"):
            name, _, version = entry[:-10].rpartition("-")
            packages[name] = version
print(json.dumps({
    "version": "%d.%d.%d" % sys.version_info[:3],
    "abi": sysconfig.get_config_var("SOABI") or "unknown",
    "packages": packages,
}))
"""


class Facts(BaseModel, frozen=True):
    """Untrusted, as a cell may have written the interpreter. Parts go into paths and commands."""

    version: Annotated[str, Field(pattern=r"^[23]\.[0-9]{1,2}\.[0-9]{1,3}$")]
    abi: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,80}$")]
    packages: dict[str, str] = {}
    """Versions by name, each as the installer spelt it."""

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, self.version.split(".")[:2]))


@cache
def hosts_facts() -> Facts:
    """Without the packages, which only an install needs."""
    version = ".".join(map(str, sys.version_info[:3]))
    return Facts(version=version, abi=sysconfig.get_config_var("SOABI"))
