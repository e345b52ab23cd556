"""The environment variables that a cell gets. The host's own may hold secrets."""

import os
import site as python_site
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from hermes_host.launchers.base import Confinement, LaunchError, Site
from hermes_host.launchers.sandbox.paths import open_without_links, trace
from hermes_host.launchers.sandbox.plan import ever_writable, refuse_planted_links
from hermes_host.policy.variables import parse_env_file

_HARMLESS = (
    *("HOME", "USER", "LOGNAME", "SHELL", "TZ", "LANG", "LANGUAGE"),
    *("LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"),
    *("LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)
_MAX_ENV_FILE_BYTES = 1_000_000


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
        environment |= _read_env_file(site, confinement, site.workspace / path.expanduser())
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


def _read_env_file(site: Site, confinement: Confinement, path: Path) -> dict[str, str]:
    reach = ever_writable(site)
    # The workspace may hold files that are hidden from cells, such as the config's own `.env`.
    is_hidden = not confinement.can_read(trace(path).real)
    real = refuse_planted_links(path, reach, may_lead_to=[] if is_hidden else reach)
    try:
        # A cell may have left a pipe, or a huge file.
        with open(open_without_links(real, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            content = file.read(_MAX_ENV_FILE_BYTES + 1) or b""
        if len(content) > _MAX_ENV_FILE_BYTES:
            raise ValueError(f"it is over {_MAX_ENV_FILE_BYTES:,} bytes")
        # Unexpanded: a cell may have written it, and `${NAME}` would read the host's variables.
        return parse_env_file(content)
    except (OSError, ValueError) as error:
        raise LaunchError(f"code_execution.env_files: {path} cannot be read: {error}") from None
