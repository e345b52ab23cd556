"""Turns a `SandboxSpec` into a confined process.

`spec.py` holds what is asked for, and `plan.py` turns that into the access to each path. One of the
`backends` enforces the plan, and `process.py` starts a program under it.

This package is also sent to remote machines, so it must not import the config.
"""
