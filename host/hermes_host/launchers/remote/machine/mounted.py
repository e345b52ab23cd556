"""Checks, before any cell runs, that a container got the mounts that the host meant."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path


def misplaced(inner_mounts: Iterable[Sequence[str]]) -> str | None:
    """The first target that does not show the part of the outer mount that it should."""
    sources = None
    for target, outer, between in inner_mounts:
        sources = sources or _sources()
        expected = sources.get(os.path.realpath(outer))
        if expected is None or sources.get(os.path.realpath(target)) != expected / between:
            return target
    return None


def _sources() -> dict[str, Path]:
    """By mount point: the device, followed by the path on it."""
    rows = (line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return {_text(row[4]): Path(_text(row[2] + row[3])) for row in rows}


def _text(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field))
