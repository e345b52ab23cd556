"""Takes a cell's call to its tool. `catalog.py` finds the tool, and `broker.py` calls it."""
