"""Reads VS Code's servers."""

import platformdirs

from hermes_host.config.following.readers.removed_entries import Layout

LAYOUT = Layout(
    "servers", lambda _: platformdirs.user_config_path("Code") / "User/mcp.json", ".vscode/mcp.json"
)
read = LAYOUT.read
