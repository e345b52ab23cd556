"""Serves a `HostView` over MCP and HTTP, from one table of operations."""
