"""Keeps a copy of what `%pip` has installed for a named session, for the next host that opens it.

Cells cannot write the folders that are copied. Each function but `discard` raises OSError.
"""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hermes_host.config.models import Config
from hermes_host.storage.folders import make_private, remove_folder

_LAYOUT = "session-packages/v1"
_DRAFT = ".draft"


def keep(config: Config, key: str, layers: Sequence[Path]) -> None:
    """Copy each layer that has changed, and discard the copies of sessions that have expired."""
    kept = config.own_folder / _LAYOUT / key
    make_private(kept.parent)
    kept.mkdir(exist_ok=True)
    os.utime(kept)
    for layer in layers:
        copy = kept / layer.name
        if not copy.is_dir() or _packages_in(copy) != _packages_in(layer):
            # The copy gets its name last, so that a host that is killed leaves no partial one.
            remove_folder(kept / _DRAFT)
            _copy(layer, kept / _DRAFT)
            if copy.is_dir():
                remove_folder(kept / ".old")
                copy.rename(kept / ".old")
            (kept / _DRAFT).rename(copy)
            remove_folder(kept / ".old")
    for other in list(kept.parent.iterdir()):
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > config.code_execution.snapshots.max_age:
                remove_folder(other)


def layers_of(config: Config, key: str) -> list[Path]:
    return list((config.own_folder / _LAYOUT / key).glob("pip-*"))


def bring_back(layers: Sequence[Path], folder: Path) -> None:
    """Copy layers into a session's folder of packages, apart from those that it has already."""
    for layer in layers:
        if not (folder / layer.name).exists():
            _copy(layer, folder / layer.name)


def discard(config: Config, key: str) -> None:
    remove_folder(config.own_folder / _LAYOUT / key)


def _packages_in(layer: Path) -> set[str]:
    return {path.name for path in layer.glob("*.dist-info")}


def _copy(source: Path, target: Path) -> None:
    """Copy a folder, or else leave none of it."""
    try:
        shutil.copytree(source, target, symlinks=True, copy_function=_link_or_copy)
    except OSError:
        remove_folder(target)
        raise


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # The two are on different file systems.
        shutil.copy2(source, target)
