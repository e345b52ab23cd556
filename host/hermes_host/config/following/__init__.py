"""Reads the servers and rules of an MCP client from its own files, for one project.

Each client has a reader in `readers`. A reader is a pure function of a `Start`, of the
`Files` and of the switches that `setup` has recorded as ours, and it returns a `ClientView`.
"""
