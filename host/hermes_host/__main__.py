"""Runs the command line for `python -m hermes_host`."""

import os
import sys

# `python -m` puts the working folder first on the path, and that is where cells may write.
if not sys.flags.safe_path and sys.path[0] == os.getcwd():
    del sys.path[0]

from hermes_host.frontends.cli import main

main(prog_name="hermes-kernel")
