"""Supports the code that a cell runs, with scripts, packages, interrupts and tracebacks."""
