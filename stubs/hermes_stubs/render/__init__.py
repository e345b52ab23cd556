"""Writes the source, signatures and descriptions that models and editors read."""
