"""Saves, restores and inspects the state that a kernel keeps between cells."""
