"""Reads the files that `hermes_tools` is written from, since `hermes_stubs` does no I/O."""

from functools import cache
from pathlib import Path

from hermes_kernel import arguments
from hermes_stubs.render import templates


def fixed_interface() -> str:
    """Return the declarations of the names that `hermes_tools` always has."""
    return _read(Path(templates.__file__).with_name("fixed.pyi"))


def client() -> str:
    """Return the template of the `hermes_tools.py` that a program imports outside a cell."""
    return _read(Path(templates.__file__).with_name("client.py"))


def argument_encoder() -> str:
    """Return the kernel's module that turns arguments into JSON, which the client uses too."""
    return _read(Path(arguments.__file__))


@cache
def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
