"""The environment variables that a cell gets. The host's own may hold secrets."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from dotenv import dotenv_values

from hermes_host.launchers.base import LaunchError
from hermes_host.policy.config import CodeExecution

_HARMLESS = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TZ", "LANG", "LANGUAGE"),
    *("LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"),
    *("LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)


def cell_environment(settings: CodeExecution, workspace: Path) -> dict[str, str]:
    passed = (*_HARMLESS, *settings.env_passthrough)
    environment = {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name, pattern) for pattern in passed)
    }
    for path in settings.env_files:
        environment |= _read_env_file(workspace / path.expanduser())
    return environment | settings.env


def _read_env_file(path: Path) -> dict[str, str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            # A cell may have written the file, and `${NAME}` would read the host's environment.
            values = dotenv_values(stream=file, interpolate=False)
    except (OSError, ValueError) as error:
        raise LaunchError(f"code_execution.env_files: {path} cannot be read: {error}") from None
    return {name: value for name, value in values.items() if value is not None}
