"""Decides whether a tool call may be sent. Nothing here does I/O; start with `gate.py`."""
