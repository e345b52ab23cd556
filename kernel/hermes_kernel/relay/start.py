"""Runs the kernel on the remote machine, after checking that the interpreter can run one.

This is run as a file, since the package is not installed there.
"""

import re
import runpy
import sys
from importlib import metadata
from pathlib import Path

NEEDED = {"ipykernel": ((7, 4), (7, 5)), "ipython": ((9, 19), (10,)), "msgpack": ((1, 1), (2,))}
"""The first version that will do, and the first that will not, as in pyproject.toml."""


def requirements() -> list[str]:
    """Return `NEEDED` as arguments for pip."""
    return [
        f"{name}>={'.'.join(map(str, first))},<{'.'.join(map(str, end))}"
        for name, (first, end) in NEEDED.items()
    ]


def problem() -> str | None:
    """Say which packages are missing or unsuitable and how to install them, or return None."""
    faults = []
    for name, (first, end) in NEEDED.items():
        try:
            version = metadata.version(name)
        except metadata.PackageNotFoundError:
            faults.append(f"no {name}")
            continue
        if not first <= tuple(map(int, re.findall(r"\d+", version)[:2])) < end:
            faults.append(f"{name} {version}")
    if not faults:
        return None
    words = " ".join(f"'{requirement}'" for requirement in requirements())
    return (
        f"{sys.executable} has {', '.join(faults)}. Name another interpreter in "
        f"code_execution.launcher.python, or run there: {sys.executable} -m pip install {words}"
    )


if __name__ == "__main__":
    if found := problem():
        sys.exit(found)
    ours = Path(__file__).parents[2]
    # The interpreter's own packages take precedence over the copies that came in `extra`.
    sys.path[:] = [str(ours), *sys.path, str(ours / "extra")]
    runpy.run_module("hermes_kernel", run_name="__main__", alter_sys=True)
