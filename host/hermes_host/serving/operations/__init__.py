"""The operations that the command line, MCP and HTTP all offer.

`table` declares them, and `handlers` carries them out.
"""
