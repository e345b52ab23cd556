"""Sessions, their kernels and their cells."""
