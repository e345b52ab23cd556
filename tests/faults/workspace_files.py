"""The files that cells write through the gate. For `write_file`, the disk is the server's log.

Each call has a file of its own, in the folder of its tier. Half of them replace an older one.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

PROTECTED_TIER = 4
TIERS = range(10)
_OLD = b"the old content\n"


def folder_of(tier):
    return "files/.vscode" if tier == PROTECTED_TIER else f"files/{tier}"


def tier_of(path):
    return next(tier for tier in TIERS if Path(path).parent.match(folder_of(tier)))


class WorkspaceFiles:
    def __init__(self, folder, log):
        self._project, self._log = folder / "work/project", log
        self._aside = folder / f"work/taken-by-{os.getpid()}"

    def make_folders(self):
        for tier in TIERS:
            (self._project / folder_of(tier)).mkdir(parents=True)

    def put_an_old_one(self, path):
        """Whether the disk had room for it."""
        draft = self._aside.with_suffix(".old")
        with suppress(OSError):
            draft.write_bytes(_OLD)
            draft.replace(self._project / path)
            return True
        return False

    def take(self, path, *, had_an_old_one=False):
        """Log what the file holds, and remove it. A write that comes later makes it anew."""
        try:
            (self._project / path).replace(self._aside)
            content = self._aside.read_bytes()
            self._aside.unlink()
        except FileNotFoundError:
            content = None
        call_id, note = Path(path).name, _note_of_a_whole_file(content or b"")
        if note and note["id"] == call_id:
            facts = {"server": "host", "tool": "write_file", "tier": tier_of(path), "ends": "ok"}
            self._log("call", at=time.monotonic(), **facts, **note)
            found = "new"
        elif content is None:
            found = "lost" if had_an_old_one else "none"
        else:
            found = "old" if content == _OLD else f"{len(content)} other bytes"
        self._log("file", id=call_id, found=found)

    def take_all(self, pattern):
        for path in list(self._project.glob(f"files/*/{pattern}")):
            self.take(path)


def _note_of_a_whole_file(content):
    first_line, _, padding = content.partition(b"\n")
    with suppress(ValueError):
        note = json.loads(first_line)
        return note if padding == b"x" * note.get("size", 0) + b"." else None
    return None
