"""Analyses a cell's code without running it, to find mistakes in its use of tools."""
