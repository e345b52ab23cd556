"""Adapts ipykernel and IPython: the application, the kernel, the shell and its streams."""
