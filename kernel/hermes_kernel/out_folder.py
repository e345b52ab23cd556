"""`hermes_tools.OUT`, the folder in which every cell can save its results."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

VARIABLE = "HERMES_OUT"
"""Names the folder, to the kernel and to the commands that cells run."""

_chosen = os.environ.get(VARIABLE)


def out_folder() -> Path:
    """Return the folder, making it if need be. If that fails, return the temporary folder."""
    if _chosen is not None:
        with suppress(OSError):
            os.makedirs(_chosen, exist_ok=True)
            keep_out_of_git()
            return Path(_chosen)
    return Path(tempfile.gettempdir())


def keep_out_of_git() -> None:
    """Make git ignore the folder, if it exists.

    This is repeated after each cell, because a cell that empties the folder removes `.gitignore`.
    """
    if _chosen is not None:
        ignore = f"{_chosen}/.gitignore"
        with suppress(OSError):
            if not (os.path.exists(ignore) and os.path.getsize(ignore)):
                Path(ignore).write_text("*\n")
