"""The one road from a call to a tool: broker, catalog, MCP connections and functions."""
