"""Notices that a module of the workspace has been edited since its import."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import PathFinder
from types import ModuleType

_LIBRARIES = f"{os.sep}site-packages{os.sep}"


class EditedModules(MetaPathFinder):
    """It finds nothing. It only looks at a file just before an import or a reload reads it."""

    def __init__(self, workspace: str) -> None:
        self._workspace = os.path.join(workspace, "")
        self._files: dict[str, tuple[str, object]] = {}
        self._reported: dict[str, object] = {}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        folders = [each for each in (sys.path if path is None else path) if self._is_ours(each)]
        spec = PathFinder.find_spec(fullname.rpartition(".")[2], folders) if folders else None
        if spec is not None and spec.origin is not None:
            stamp = _stamp(spec.origin)
            if fullname in self._files and self._files[fullname][1] != stamp:
                _remove(spec.cached)
            self._files[fullname] = spec.origin, stamp

    def names(self, code: str, *, has_failed: bool) -> list[str]:
        """Each once for an edit, and again after a cell that may have run its old code."""
        found = []
        for name, (origin, imported) in list(self._files.items()):
            module = sys.modules.get(name)
            is_loaded = type(module) is ModuleType and vars(module).get("__file__") == origin
            if is_loaded and (stamp := _stamp(origin)) not in (imported, None):
                is_news, self._reported[name] = self._reported.get(name) != stamp, stamp
                if is_news or has_failed or name.partition(".")[0] in code:
                    found.append(name)
        return found

    def _is_ours(self, folder: object) -> bool:
        with suppress(OSError):
            whole = isinstance(folder, str) and os.path.join(os.path.abspath(folder), "")
            return bool(whole and whole.startswith(self._workspace) and _LIBRARIES not in whole)
        return False


def _stamp(path: str) -> object:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_mtime_ns, status.st_size
    return None


def _remove(bytecode: str | None) -> None:
    """Python would believe it after an edit within the same second that keeps the size."""
    with suppress(OSError):
        os.unlink(bytecode or "")
