"""Starts kernels and confined servers, on this machine or a remote one.

Start with `base.py`, which defines what a launcher is. `configured.py` picks the one that the
config names: `local.py`, or `remote/` with one of its routes.
"""
