"""Asks a person to approve tool calls, and keeps track of the answers."""
