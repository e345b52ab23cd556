"""The dialect of Cline and Roo Code."""

from pathlib import Path
from typing import Any

from hermes_host.config.clients import gemini
from hermes_host.config.clients.base import Dialect, has_any
from hermes_host.config.keys import shape


def _claims(section: str, data: Any, path: Path | None) -> bool:
    return shape(section) == "mcpservers" and (
        has_any(data, "autoApprove", "alwaysAllow", "transportType")
        or (path is not None and path.name.endswith("mcp_settings.json"))
    )


DIALECT = Dialect("cline", _claims, timeout="seconds", apply_rules=gemini.apply_tool_rules)
