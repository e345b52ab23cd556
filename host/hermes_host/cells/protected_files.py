"""Tells of files that a cell has left, and that a program outside the sandbox would obey."""

import asyncio
import os
import time
from pathlib import Path

from hermes_host.cells.cell import Cell
from hermes_host.cells.context import HostContext
from hermes_host.launchers.sandbox_spec import opened_by
from hermes_host.sandbox.paths import TIMESTAMP_GRAIN_NS
from hermes_host.sandbox.spec import Confinement
from hermes_host.sandbox.watch import FolderWatch, Stamps

_MAX_NAMED = 10


class ProtectedFileWatch:
    """For one session. A change between two cells counts too, since a thread may have made it."""

    def __init__(self, context: HostContext) -> None:
        self._context = context
        self._config: object = None
        self._seen: dict[FolderWatch, tuple[Stamps, int]] = {}
        self._began_at = 0

    async def before_cell(self) -> None:
        context = self._context
        if (config := context.catalog.source.last_valid) is not self._config:
            is_here = config.code_execution.launcher.type in ("local", "container")
            tops = opened_by(config, context.workspace()[0]).writable() if is_here else []
            watches = [context.shared.watches.setdefault(top, FolderWatch(top)) for top in tops]
            self._seen = {w: self._seen.get(w) or await _look(w) for w in watches}
            self._config = config
        self._began_at = time.time_ns() - TIMESTAMP_GRAIN_NS

    async def after_cell(self, cell: Cell, confinement: Confinement) -> None:
        changed = []
        for watch, (before, overflows) in list(self._seen.items()):
            now, _ = self._seen[watch] = await _look(watch)
            if self._seen[watch][1] > overflows:
                cell.alert("Too many new folders were made to look in all for obeyed files.")
            changed += [
                path
                for path, stamp in ({} if now is before else now).items()
                # What a client does to its own guarded files between cells is no news.
                if before.get(path) != stamp
                and (stamp[0] >= self._began_at or confinement.can_write(Path(path)))
            ]
        if changed:
            cell.alert(_in_words(sorted(changed), self._context.workspace()[0]))


async def _look(watch: FolderWatch) -> tuple[Stamps, int]:
    found = watch.quick_look()
    return await asyncio.to_thread(watch.look) if found is None else found, watch.overflows


def _in_words(paths: list[str], workspace: Path) -> str:
    top = f"{os.path.realpath(workspace)}/"
    names = ", ".join(repr(path.removeprefix(top)[:200]) for path in paths[:_MAX_NAMED])
    more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
    return (
        f"Created or changed: {names}{more}. git, clients, editors or shells obey such a file, and "
        "may run its commands outside the sandbox. The user should read it before they do."
    )
