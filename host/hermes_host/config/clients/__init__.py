"""Reads server entries from the config files of MCP clients.

Each client's differences are in a module that is named after it.
"""
