"""What the command line needs once it has an operation to perform."""
