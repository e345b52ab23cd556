"""Connects a host to agent frameworks, one module for each. They use only the public API."""
