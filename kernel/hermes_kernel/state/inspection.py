"""Inspects a kernel for the host: its variables, its edited modules and its temporary files."""

import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import PathFinder
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from hermes_kernel import module
from hermes_kernel.helpers import HELPERS
from hermes_kernel.namespaces import ServerTools, Tools
from hermes_kernel.stub import Stub
from hermes_kernel.text import clean

MAX_NAMES = 20_000
_LIBRARIES = f"{os.sep}site-packages{os.sep}"

_MAX_TEMP_FILES = 1000
_FIRST_HOME = os.environ.get("HOME", "")

_SCALARS = frozenset(map(id, (str, bytes, int, float, bool, type(None))))


def inspect_namespace(shell: Any) -> dict[str, Any]:
    """Describe the variables for the host's checks.

    `names` maps each name to the kind of its value. `altered` says that code may not mean what it
    seems to, because a cell has changed the syntax or patched `hermes_tools`.
    """
    try:
        return _inspect_namespace(shell)
    except Exception:  # A cell can break anything here, and must still get its reply.
        return {"names": {}, "altered": True}


def installed_packages() -> list[str]:
    """Return which of the packages that are known by an alias, such as `np`, are installed."""
    return [name for name in ("matplotlib", "numpy", "pandas") if PathFinder.find_spec(name)]


def folders() -> list[str]:
    """Return the working and the home folder, against which the host reads a cell's paths."""
    with suppress(OSError):
        return [clean(os.getcwd()), clean(_FIRST_HOME)]
    return []


def _inspect_namespace(shell: Any) -> dict[str, Any]:
    variables, hidden = dict(shell.user_ns), shell.user_ns_hidden
    names = {
        name: _kind(value)
        for name, value in variables.items()
        if type(name) is str and hidden.get(name, hidden) is not value and name.isidentifier()
    }
    if len(names) > MAX_NAMES:
        return {"names": {}, "altered": True}
    return {"names": names, "altered": _has_own_syntax(shell) or _has_patched_tools()}


def _kind(value: object) -> str | list[str]:
    # Only `type` is used, since `isinstance` and `getattr` would run a proxy object's code.
    kind = type(value)
    if id(kind) in _SCALARS:
        return "plain"
    if issubclass(kind, Stub):
        return list(vars(value)["_target"])
    if kind is Tools:
        return "tools"
    if kind is ModuleType:
        name = str(vars(value).get("__name__"))
        if name == module.NAME:
            return "module"
        return "plain" if name.partition(".")[0] in sys.stdlib_module_names else "other"
    if value is module.FIXED["call"]:
        return "call"
    if kind is FunctionType and value in HELPERS.values():
        return "plain"
    maker = value if kind is FunctionType or kind is type else kind
    return "own" if value is sys.exit or maker.__module__ == "__main__" else "other"


def _has_own_syntax(shell: Any) -> bool:
    manager = shell.input_transformer_manager
    steps = [*manager.cleanup_transforms, *manager.line_transforms, *manager.token_transformers]
    added = any(not str(step.__module__).startswith("IPython.") for step in steps)
    return bool(added or shell.input_transformers_post or shell.ast_transformers or shell.autocall)


def _has_patched_tools() -> bool:
    """Whether a cell has set an attribute on `hermes_tools`, `tools` or one of its servers."""
    tools = module.FIXED["tools"]
    caches = [cache for cache in vars(tools).values() if type(cache) is dict]
    servers = [item for cache in caches for item in cache.values() if type(item) is ServerTools]
    return any(
        not name.startswith("_") and module.FIXED.get(name, tools) is not value
        for holder in (sys.modules.get(module.NAME, tools), tools, *servers)
        for name, value in vars(holder).items()
    )


class EditedModules(MetaPathFinder):
    """Notices that a module of the workspace has been edited since its import.

    As a finder it never returns a module. It only records a file's time and size just before an
    import or a reload reads it.
    """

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
        """Return the edited modules to warn about.

        A module is named once for each edit, and again after a cell that may have run its old code.
        """
        found = []
        for name, (origin, imported) in list(self._files.items()):
            module = sys.modules.get(name)
            is_loaded = type(module) is ModuleType and vars(module).get("__file__") == origin
            stamp = _stamp(origin) if is_loaded else None
            if stamp not in (imported, None):
                is_new_edit = self._reported.get(name) != stamp
                self._reported[name] = stamp
                if is_new_edit or has_failed or name.partition(".")[0] in code:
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
    """Delete cached bytecode.

    Python would trust it after an edit within the same second that keeps the size.
    """
    with suppress(OSError):
        os.unlink(bytecode or "")


class TempFiles:
    """Notices files in the session's own folders, and keeps temporary folders for the next kernel.

    Those folders are `~`, `$TMPDIR` and, where the sandbox has its own, /tmp.
    """

    def __init__(self) -> None:
        self.are_saved = False
        """Whether the variables have been saved since the last cell."""
        self._folders: dict[str, str] = {}
        self._known: set[str] = set()
        self._shared_bits = 0

    def watch(self, home: str, *, has_own_tmp: bool) -> None:
        """Start watching. `home` is the session's own. Files that exist are not reported."""
        self._folders = {"/tmp": "/tmp"} if has_own_tmp else {}
        for variable, name in (("HOME", "~"), ("TMPDIR", "$TMPDIR")):
            if os.path.dirname(folder := os.environ.get(variable, "")) == os.path.dirname(home):
                self._folders[folder] = name
        os.umask(mask := os.umask(0o077))
        self._shared_bits = 0o044 & ~mask
        self.new()

    def ignore(self, path: str) -> None:
        """Never report this file, which the host has sent."""
        self._known.add(path)

    def new(self) -> list[str]:
        """Return up to five files that cells have saved since the last call, as in `~/a.csv`."""
        found = {entry.path: (entry, name) for entry, name in self._entries()}
        new, self._known = sorted(found.keys() - self._known), set(found)
        saved = (found[path] for path in new if not self._is_a_programs_own(*found[path]))
        return [clean(f"{name}/{entry.name}") for entry, name in islice(saved, 5)]

    def _entries(self) -> Iterator[tuple[os.DirEntry[str], str]]:
        for folder, name in self._folders.items():
            with suppress(OSError), os.scandir(folder) as entries:
                yield from ((entry, name) for entry in islice(entries, _MAX_TEMP_FILES))

    def _is_a_programs_own(self, entry: os.DirEntry[str], folder: str) -> bool:
        """Whether an entry is a program's settings or cache, or is meant to be temporary.

        `tempfile` and `mktemp` make entries that only their owner can read, whatever the umask.
        """
        if folder == "$TMPDIR" and self._shared_bits:
            with suppress(OSError):
                return not entry.stat(follow_symlinks=False).st_mode & self._shared_bits
        return folder == "~" and entry.name.startswith(".")

    def before_exit(self) -> None:
        """Keep the folder of each `TemporaryDirectory`, if the variables have been saved."""
        if self.are_saved and (tempfile := sys.modules.get("tempfile")):
            for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
                if isinstance((finalizer.peek() or [None])[0], tempfile.TemporaryDirectory):
                    finalizer.detach()
