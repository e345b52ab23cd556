"""Packs the code that the host sends, so that a remote machine needs none of ours installed."""

import io
import json
import zipfile
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

PYTHON_ARGUMENTS = ("-c", "import sys; exec(eval(sys.stdin.buffer.readline()))")
"""These make Python run the first line of its stdin, so the command line reveals nothing."""

_HOST = Path(__file__).parents[2]
_MACHINE = Path(__file__).with_name("machine")
_NEEDED_THERE = ("processes", "sandbox", "launchers/remote/machine")


def opening(launch_settings: dict[str, Any]) -> bytes:
    """Return the first bytes of a stream: `machine/boot.py`, the settings and the zipped code.

    This reads the disk the first time.
    """
    boot, archive = _program()
    return (
        boot
        + json.dumps(launch_settings | {"archive_bytes": len(archive)}).encode()
        + b"\n"
        + archive
    )


@cache
def _program() -> tuple[bytes, bytes]:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in _files():
            archive.writestr(name, content)
    return ascii((_MACHINE / "boot.py").read_text()).encode() + b"\n", buffer.getvalue()


def _files() -> Iterator[tuple[str, bytes]]:
    """Yield the archive's files. Only those under `kernel/` are on a kernel's import path."""
    yield from _sources(_folder_of("hermes_kernel"), "kernel/hermes_kernel")
    yield from _sources(_folder_of("dill"), "kernel/extra/dill")
    for package in _NEEDED_THERE:
        yield from _sources(_HOST / package, f"host/hermes_host/{package}")
    yield "host/hermes_host/errors.py", (_HOST / "errors.py").read_bytes()
    for package in ("", "launchers/", "launchers/remote/"):
        yield f"host/hermes_host/{package}__init__.py", b""


def _folder_of(package: str) -> Path:
    spec = find_spec(package)
    assert spec is not None, f"{package} is not installed"
    return Path(str(spec.origin)).parent


def _sources(folder: Path, name: str) -> Iterator[tuple[str, bytes]]:
    for path in sorted(folder.rglob("*.py")):
        if "tests" not in (relative := path.relative_to(folder)).parts:
            yield f"{name}/{relative}", path.read_bytes()
