"""What the command line, MCP and HTTP all offer. `table` declares it, and `handlers` does it."""
