"""Writes signatures, descriptions and modules for tools."""
