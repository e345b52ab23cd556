"""A small shop as an MCP server, and a tour of the kernel that uses it."""
