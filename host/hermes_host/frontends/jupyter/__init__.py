"""Starts Jupyter, and is started by it as a kernel. The protocol is in `hermes_host.notebook`."""
