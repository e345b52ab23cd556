"""Encodes the values that pass between an application and a kernel, for `inputs=` and `get`.

Unlike a pickle, an encoding holds only data, so the host can decode what an untrusted kernel
sends. Start with `variables.py`, which describes the format and has `encode` and `decode`.
"""
