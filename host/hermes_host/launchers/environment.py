"""The environment variables that a cell gets. The host's own may hold secrets."""

import os
import site as python_site
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from hermes_host.launchers.base import Confinement, LaunchError, Site
from hermes_host.launchers.sandbox.paths import trace
from hermes_host.launchers.sandbox.plan import refuse_planted_links, writable_folders
from hermes_host.policy.variables import parse_env_file

_HARMLESS = (
    *("HOME", "USER", "LOGNAME", "SHELL", "TZ", "LANG", "LANGUAGE"),
    *("LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"),
    *("LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)


def cell_environment(
    site: Site, confinement: Confinement, home: Path, temp: Path
) -> dict[str, str]:
    settings = site.config.code_execution
    environment = _from_the_host(_HARMLESS)
    environment |= {"PATH": _search_path(confinement), "TMPDIR": str(temp), "PYTHONUNBUFFERED": "1"}
    if confinement.backend != "none":
        environment["HOME"] = str(home)
    if python_site.ENABLE_USER_SITE:
        environment["PYTHONUSERBASE"] = python_site.getuserbase()
    environment |= _from_the_host(settings.env_passthrough)
    for path in settings.env_files:
        environment |= _read_env_file(site, site.workspace / path.expanduser())
    return environment | settings.env


def _from_the_host(patterns: tuple[str, ...]) -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns)
    }


def _search_path(confinement: Confinement) -> str:
    """`python` is the kernel's own, and a shell never picks a program that it may not run."""
    folders = dict.fromkeys([os.path.dirname(sys.executable), *os.get_exec_path()])
    return os.pathsep.join(f for f in folders if confinement.can_read(trace(f).real))


def _read_env_file(site: Site, path: Path) -> dict[str, str]:
    real = refuse_planted_links(path, writable_folders(site.config, site.workspace))
    try:
        # Not through a link that was made since that check, and not waiting on a pipe.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(real, flags), "rb") as file:
            # Unexpanded: a cell may have written it, and `${NAME}` would read the host's variables.
            return parse_env_file(file.read() or b"")
    except (OSError, ValueError) as error:
        raise LaunchError(f"code_execution.env_files: {path} cannot be read: {error}") from None
