"""What is found wrong with a cell before it runs, and what is advised after it has failed."""
