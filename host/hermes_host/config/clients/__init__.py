"""Reads server entries from the config files of MCP clients.

`finding` finds the entries in a file, and `entries` turns each into a `ServerConfig` with the help
of `connection_keys` and `restrictions`. Each client's differences are a `Dialect`, in a module that
is named after the client. To add a client, write such a module and list it in `dialects`.
"""
