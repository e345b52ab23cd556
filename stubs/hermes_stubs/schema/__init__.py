"""Reads a tool's JSON Schemas as Python parameters and types."""
