"""Carries a kernel's channels over one byte stream. It needs only the standard library."""
