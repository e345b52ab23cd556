"""The dialect of Codex, which expands no variables.

Its section is named `mcp_servers`, like ours, so only the file's location tells the two apart.
"""

import os
from pathlib import Path
from typing import Any

from hermes_host.config.clients.base import Dialect, is_snake_case
from hermes_host.config.secrets.variables import verbatim


def _claims(section: str, _: Any, path: Path | None) -> bool:
    if path is None or path.suffix != ".toml" or not is_snake_case(section):
        return False
    home = os.environ.get("CODEX_HOME")
    return path.parent.name == ".codex" or bool(home and path.parent == Path(home).expanduser())


DIALECT = Dialect("codex", _claims, timeout="seconds", translate=lambda e: dict(verbatim(e.data)))
