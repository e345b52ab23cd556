"""Finds the files that git left as they were when it moved to another commit.

git reports success even if it could not replace a file, and the old content then looks like a
change on the new branch. git runs here and not on the host, since a cell can write the repository.
"""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from hermes_kernel.text import clean

_GIT_SECONDS = 10
_MAX_FILES = 1000
# A commit or a reset leaves files as they are on purpose, and `reset --hard` fails if it must.
_MOVE = re.compile(rb"([0-9a-f]+) [^\t]*\t(?!commit|reset)")


class Checkout:
    """Follows the log of HEAD in the workspace's repository, if cells can write that."""

    def __init__(self, workspace: Path) -> None:
        folders = (workspace, *workspace.parents)
        self._top = next((top for top in folders if os.path.exists(top / ".git")), workspace)
        git = self._top / ".git"
        with suppress(OSError, ValueError):  # In a linked worktree, `.git` names the real folder.
            if git.is_file():
                git = self._top / git.read_text().removeprefix("gitdir:").strip()
        self._log = git / "logs/HEAD" if os.access(git, os.W_OK) else None
        self._marked = self._log_size()

    def mark(self) -> None:
        """Ignore the moves of HEAD so far, which may be the user's."""
        self._marked = self._log_size()

    def left_behind(self) -> list[str]:
        """Return the files that HEAD's moves since the mark changed, and that differ from it."""
        position, self._marked = self._marked, self._log_size()
        if self._log is None or self._marked <= position:
            return []
        with suppress(OSError, subprocess.SubprocessError), self._log.open("rb") as log:
            log.seek(position)
            if (move := next(filter(None, map(_MOVE.match, log)), None)) is None:
                return []
            changed = set(self._git("diff", "--name-only", move[1].decode(), "HEAD"))
            status = self._git("status", "--porcelain", "--untracked-files=all") if changed else []
            names = [line[3:] for line in status if line[3:] in changed and line[1] != " "]
            return [clean(str(self._top / name)) for name in names[:_MAX_FILES]]
        return []

    def _log_size(self) -> int:
        with suppress(OSError):
            return 0 if self._log is None else self._log.stat().st_size
        return 0

    def _git(self, *words: str) -> list[str]:
        options = ("-z", "--no-renames", "--ignore-submodules")
        output = subprocess.check_output(
            ["git", "--no-optional-locks", *words, *options],
            cwd=self._top,
            stderr=subprocess.DEVNULL,
            timeout=_GIT_SECONDS,
        )
        return output.decode(errors="replace").split("\0")[:-1]
