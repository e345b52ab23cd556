"""Finds the secrets in a config, and redacts them from whatever leaves the host."""
