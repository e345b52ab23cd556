"""Finds faults in a cell before it runs, and gives hints after it has failed."""
