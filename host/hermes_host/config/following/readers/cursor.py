"""Reads Cursor's servers."""

from hermes_host.config.following.readers.removed_entries import Layout

LAYOUT = Layout("mcpServers", lambda start: start.home / ".cursor/mcp.json", ".cursor/mcp.json")
read = LAYOUT.read
