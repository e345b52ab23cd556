"""The part of a cell's environment that comes from the far side."""

import os
import site
from collections.abc import Sequence
from pathlib import Path

from hermes_host.sandbox.confinement import Confinement
from hermes_host.sandbox.hiding import not_loaded
from hermes_host.sandbox.paths import read_without_links, trace
from hermes_host.sandbox.spec import SandboxSpec
from hermes_host.sandbox.variables import passed_on

_HARMLESS = (
    *("HOME", "USER", "LOGNAME", "SHELL", "TZ", "LANG", "LANGUAGE", "LC_*"),
    *("LD_LIBRARY_PATH", "PYTHONPATH", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    # How a scheduler tells a job which devices and how many cores are its own.
    *("*_VISIBLE_DEVICES", "OMP_NUM_THREADS"),
)
# Two of them, escaped, still fit in the report's frame.
_MAX_ENV_FILE_BYTES = 64_000


def inherited(patterns: Sequence[str], python: str, confinement: Confinement) -> dict[str, str]:
    environment = passed_on([*_HARMLESS, *patterns])
    folders = dict.fromkeys([os.path.dirname(python), *os.get_exec_path()])
    environment["PATH"] = os.pathsep.join(f for f in folders if confinement.can_read(trace(f).real))
    if site.ENABLE_USER_SITE:
        environment["PYTHONUSERBASE"] = site.getuserbase()
    return environment | {"PYTHONUNBUFFERED": "1"}


def env_files(folders: Sequence[Path], spec: SandboxSpec) -> tuple[list[str], list[str]]:
    """Each folder's `.env`, for the host to parse and learn secrets from; and why any is not."""
    contents, notes = [], []
    for path in filter(Path.is_file, dict.fromkeys(folder / ".env" for folder in folders)):
        if spec.hides(path):
            notes.append(not_loaded(path))
            continue
        try:
            if any(map(path.samefile, spec.config_files)):
                raise ValueError("the config reads it for servers' secrets")
            # A cell may have left a link to a file that it cannot read itself.
            contents.append(read_without_links(path, _MAX_ENV_FILE_BYTES).decode("latin-1"))
        except (OSError, ValueError) as error:
            notes.append(f"{path} was not loaded: {error}.")
    return contents, notes
