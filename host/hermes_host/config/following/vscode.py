"""Reads VS Code's servers."""

import platformdirs

from hermes_host.config.following.removed_entries import Layout

LAYOUT = Layout(
    "servers", lambda _: platformdirs.user_config_path("Code") / "User/mcp.json", ".vscode/mcp.json"
)
read = LAYOUT.read
