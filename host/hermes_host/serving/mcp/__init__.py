"""The operations as an MCP server. Only `server` and `elicitation` import the SDK."""
