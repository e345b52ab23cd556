"""Runs kernels on a remote machine, which the host reaches through one byte stream.

A launch has four steps, which `launcher.py` carries out:

- A route (`route.py`) starts Python on the remote machine, with its stdin and stdout as the stream.
- The host sends the code of the relay and its settings (`bundle.py`, `launch_settings.py`).
- That code (`machine/`) prepares a sandbox, and answers with a report.
- The host sends the kernel's settings. The relay starts the kernel, and carries its connections and
  output over the stream (`stream.py`).
"""
