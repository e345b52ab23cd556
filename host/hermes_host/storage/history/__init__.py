"""The history of cells and their calls, in SQLite. Any number of hosts may write to it at once."""
