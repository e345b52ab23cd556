"""Starts an MCP server inside a sandbox, and keeps git's server to the user's repositories."""
