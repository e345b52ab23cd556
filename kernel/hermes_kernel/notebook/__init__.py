"""The kernel behind a notebook: IPython as people know it, with the host as its frontend."""
