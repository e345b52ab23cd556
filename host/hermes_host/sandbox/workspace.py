"""The only two changes that the host itself makes to a workspace, both before a first cell.

It creates the folder for `hermes_tools.OUT`, and removes the placeholders that version 0.2 left.
"""

import errno
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from hermes_host.sandbox import protected
from hermes_host.sandbox.paths import open_without_links, read_without_links, trace
from hermes_host.sandbox.spec import SandboxSpec

_OUT = (".hermes", "out")
_PLACEHOLDER = b"./\n"


def usual_out(workspace: Path) -> Path:
    """Return the real path that `hermes_tools.OUT` has when it is in the workspace."""
    return trace(workspace).real.joinpath(*_OUT)


def make_out(workspace: Path) -> Path:
    """Create the folder of `usual_out`.

    Raises OSError, also for a link, which could lead to any folder.
    """
    out = usual_out(workspace)
    for folder in (out.parent, out):
        above = open_without_links(folder.parent)
        try:
            with suppress(FileExistsError):
                os.mkdir(folder.name, dir_fd=above)
        finally:
            os.close(above)
    os.close(open_without_links(out))
    if not out.is_dir() or not os.access(out, os.W_OK | os.X_OK):
        raise OSError(errno.EACCES, "It is not a writable folder", str(out))
    return out


def remove_placeholders(spec: SandboxSpec) -> list[str]:
    """Remove each `commondir` that version 0.2 put into a repository, and return warnings."""
    removed = []
    for top in [] if spec.read_only else dict.fromkeys(spec.ever_writable()):
        for folder, names in protected.near_the_top(top):
            for _, git in protected.repositories(folder, names):
                path = trace(git).real / "commondir"
                if path.is_relative_to(top) and _remove_if_ours(path):
                    removed.append(path)
    return [
        f"Removed {path}, which an earlier version of hermes-kernel left in the repository."
        for path in removed
    ]


def _remove_if_ours(path: Path) -> bool:
    with suppress(OSError, ValueError), ExitStack() as stack:
        if read_without_links(path, len(_PLACEHOLDER)) == _PLACEHOLDER:
            folder = open_without_links(path.parent)
            stack.callback(os.close, folder)
            os.unlink(path.name, dir_fd=folder)
            return True
    return False
