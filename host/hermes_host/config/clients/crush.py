"""The dialect of Crush. Its section is named `mcp`, like opencode's, but its types differ."""

from pathlib import Path
from typing import Any

from hermes_host.config.clients.base import Dialect, RawEntry, renamed
from hermes_host.config.keys import lookup, shape
from hermes_host.config.secrets.variables import Unusable


def _claims(section: str, data: Any, path: Path | None) -> bool:
    return shape(section) == "mcp" and (
        shape(lookup(data, "type")) in ("stdio", "http", "sse")
        or (path is not None and path.name.lstrip(".") == "crush.json")
    )


def _translate(entry: RawEntry) -> dict[Any, Any]:
    for key in ("command", "url", "env", "headers"):
        if "$(" in str(lookup(entry.data, key)):
            raise Unusable(f"{key}: only Crush can run $(...); write a variable such as $NAME")
    return renamed(entry.data, {"timeout": "connect_timeout"})


DIALECT = Dialect("crush", _claims, has_bare_variables=True, translate=_translate)
