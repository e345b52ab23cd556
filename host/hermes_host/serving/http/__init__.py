"""The HTTP API, with MCP at /mcp."""
