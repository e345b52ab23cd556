"""What Jupyter starts, and what starts Jupyter. The protocol is in `sessions/notebook`."""
