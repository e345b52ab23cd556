"""Reads Claude Desktop's servers. It has no projects."""

import platformdirs

from hermes_host.config.following.readers.removed_entries import Layout

LAYOUT = Layout(
    "mcpServers",
    lambda _: platformdirs.user_config_path("Claude") / "claude_desktop_config.json",
    expands_variables=False,
)
read = LAYOUT.read
