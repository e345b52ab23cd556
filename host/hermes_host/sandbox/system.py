"""The parts of this machine that a kernel needs in order to run."""

import os
import site
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

INSTALLED_CODE = "the host's installed code"

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys"),
    *("/nix/store", "/gnu/store", "/var/cache/fontconfig"),
    # These two are often links to files outside /etc.
    *("/etc/resolv.conf", "/etc/localtime"),
)


def system_paths() -> list[Path]:
    return [Path(path) for path in _SYSTEM]


@cache
def root_only_files() -> list[Path]:
    """Return the files in /etc that ordinary users cannot read, if the host runs as root.

    Root owns them, so it could read them even after dropping its capabilities.
    """
    return list(_not_for_everyone("/etc")) if os.geteuid() == 0 else []


def _not_for_everyone(folder: str) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.stat(follow_symlinks=False).st_mode & stat.S_IROTH:
                yield Path(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                yield from _not_for_everyone(entry.path)


def installation() -> list[Path]:
    """Return the paths of the interpreter and the code that the host runs on."""
    # These are also listed singly, since the workspace may be the venv's own folder.
    found = [Path(sys.executable), Path(sys.prefix, "bin"), Path(sys.prefix, "pyvenv.cfg")]
    found += site_folders()
    for prefix in map(Path, {sys.prefix, sys.base_prefix, sys.exec_prefix, sys.base_exec_prefix}):
        parts = [prefix / part for part in ("bin", "lib", "lib64")]
        found += parts if holds_users_files(prefix) else [prefix]
    # A remote machine has no `hermes_stubs`.
    ours = filter(None, map(find_spec, ("hermes_host", "hermes_kernel", "hermes_stubs")))
    return [*found, *(Path(str(package.origin)).parents[1] for package in ours)]


def holds_users_files(prefix: Path) -> bool:
    """Whether a folder is `~/.local`, the home folder or one above, and so too much to open."""
    return any((home / ".local").is_relative_to(prefix) for home in _names_of_home())


def _names_of_home() -> tuple[Path, Path]:
    return Path.home(), Path(os.path.realpath(Path.home()))


@cache
def editable_packages() -> list[Path]:
    """Return the source folders of the packages that the host has installed as editable."""
    return added_by_pth_files(site_folders())


def added_by_pth_files(folders: Iterable[Path]) -> list[Path]:
    """Return what the `.pth` files in these folders add to `sys.path`.

    A folder that contains the home folder is left out.
    """
    added = [
        folder / line.strip()
        for folder in folders
        for file in folder.glob("*.pth")
        for line in file.read_text(errors="replace").splitlines()
        if line.strip() and not line.startswith(("#", "import ", "import\t"))
    ]
    return [path for path in added if not _names_of_home()[1].is_relative_to(path.resolve())]


def site_folders() -> list[Path]:
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [Path(folder) for folder in (*site.getsitepackages(), *user)]
