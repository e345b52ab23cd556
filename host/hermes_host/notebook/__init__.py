"""Sessions that a person drives from a Jupyter frontend, which sees the host as its kernel.

`responder` speaks the kernel's side of Jupyter's protocol over `sockets`. `proxy` builds on it to
give a notebook a sandboxed kernel of its own, and `attachment` to join an agent's session.
"""
