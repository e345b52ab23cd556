"""Warns when a cell creates or changes a protected file, or git fails to update one.

A protected file is one that a program outside the sandbox would run or take commands from, such as
a git hook. The writable folders are compared after each cell with how they were before.
"""

import asyncio
import os
import shlex
import time
from itertools import islice
from pathlib import Path

from hermes_host.cells.cell import Cell
from hermes_host.cells.context import HostContext
from hermes_host.cells.outcome import CellOutcome, items_of
from hermes_host.launchers.sandbox_spec import opened_by
from hermes_host.sandbox.paths import TIMESTAMP_GRAIN_NS
from hermes_host.sandbox.spec import Confinement, SandboxSpec
from hermes_host.sandbox.watch import FolderWatch, Stamps

_MAX_NAMED = 10
_MAX_REPORTED = 1000
_MAX_PATH_CHARACTERS = 500
_STASH = "git stash push --include-untracked"


class ProtectedFileWatch:
    """Watches the folders that one session can write.

    A change between two cells is reported too, since a thread in the kernel may have made it.
    """

    def __init__(self, context: HostContext) -> None:
        self._context = context
        self.opened: SandboxSpec | None = None
        """What the config opens to the present cell, or None if that runs on another machine."""
        self._config: object = None
        self._seen: dict[FolderWatch, tuple[Stamps, int]] = {}
        self._began_at = 0

    async def before_cell(self) -> None:
        """Note when the cell begins, and choose the folders again if the config has changed."""
        context = self._context
        if (config := context.catalog.source.last_valid) is not self._config:
            is_local = config.code_execution.launcher.uses_the_hosts_workspace
            self.opened = opened_by(config, context.workspace()[0]) if is_local else None
            tops = self.opened.writable() if self.opened else []
            watches = [context.shared.watches.setdefault(top, FolderWatch(top)) for top in tops]
            self._seen = {w: self._seen.get(w) or await _look(w) for w in watches}
            self._config = config
        self._began_at = time.time_ns() - TIMESTAMP_GRAIN_NS

    async def after_cell(self, cell: Cell, confinement: Confinement) -> None:
        """Warn the cell of each protected file that has changed since the last look."""
        changed = []
        for watch, (before, overflows) in list(self._seen.items()):
            now, overflows_now = await _look(watch)
            self._seen[watch] = now, overflows_now
            if overflows_now > overflows:
                cell.alert(
                    "Too many new folders were made, so some were not checked for protected files."
                )
            if now is before:
                continue
            changed += [
                path
                for path, stamp in now.items()
                # A file that changed between cells, and that the sandbox cannot write, was changed
                # by another program, such as the client. That needs no warning.
                if before.get(path) != stamp
                and (stamp[0] >= self._began_at or confinement.can_write(Path(path)))
            ]
        if changed:
            cell.alert(_warning_about(sorted(changed), self._context.workspace()[0]))


def stale_files_warning(outcome: CellOutcome, confinement: Confinement) -> str | None:
    """Return a warning if git moved to another commit without the files that it cannot write."""
    reported = items_of(outcome.reply or {}, "hermes_left_behind")[:_MAX_REPORTED]
    paths = [Path(name[:_MAX_PATH_CHARACTERS]) for name in reported if isinstance(name, str)]
    unwritable = (str(path) for path in paths if not confinement.can_write(path))
    if not (stale := list(islice(unwritable, _MAX_NAMED + 1))):
        return None
    if len(stale) > _MAX_NAMED:
        names, command = f"{', '.join(map(repr, stale[:_MAX_NAMED]))} and more", _STASH
    else:
        names, command = ", ".join(map(repr, stale)), f"{_STASH} -- {shlex.join(stale)}"
    return (
        f"git moved to another commit, but the sandbox kept it from updating {names}. Their "
        "earlier state now looks like a change, so do not commit it. To set it aside, the user "
        f"can run `{command}` outside the sandbox."
    )


async def _look(watch: FolderWatch) -> tuple[Stamps, int]:
    """Return the stamps of the protected files, and how often the watch has overflowed."""
    found = watch.quick_look()
    if found is None:
        found = await asyncio.to_thread(watch.look)
    return found, watch.overflows


def _warning_about(paths: list[str], workspace: Path) -> str:
    top = f"{os.path.realpath(workspace)}/"
    names = ", ".join(repr(path.removeprefix(top)[:200]) for path in paths[:_MAX_NAMED])
    more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
    return (
        f"Created or changed: {names}{more}. git, clients, editors or shells may run commands from "
        "such a file outside the sandbox. The user should read it before that happens."
    )
