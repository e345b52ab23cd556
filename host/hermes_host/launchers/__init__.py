"""How a kernel is started."""
