"""Sessions, which queue cells and keep variables from one kernel to the next.

A `Session` queues its cells. Its `Runner` takes one cell at a time through its life, on a kernel
that the `KernelSupervisor` supplies. The `Pool` holds all of a host's sessions.
"""
