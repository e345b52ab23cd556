"""Keeps each configured MCP server connected and listed, and paces its requests.

The connections themselves are made in `tools/mcp/`.
"""
