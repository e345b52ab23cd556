"""Kernels that run elsewhere, at the far end of one byte stream."""
