"""Encodes the values that pass between an application and a kernel.

They are those of `inputs=` and `get`, and the functions' results that JSON cannot hold.

Unlike a pickle, an encoding holds only data, so the host can decode what an untrusted kernel
sends. Start with `variables.py`, which describes the format and has `encode` and `decode`.
"""
