"""Tells when a running sandbox no longer covers what it should.

A mount or a Landlock rule holds for a file, and not for its name. An editor that saves a file by
renaming another over it leaves the new one uncovered, and so does a file that appears later.
"""

import asyncio
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from hermes_host.errors import LaunchError
from hermes_host.sandbox.file_search import FileSearch
from hermes_host.sandbox.paths import file_identity, inside, trace
from hermes_host.sandbox.plan import Access, Plan
from hermes_host.sandbox.spec import SandboxSpec


class Expiry:
    """Remembers the files that a sandbox covers, and finds those that are replaced or added.

    Create it before the sandbox starts, so that no change falls between the two.
    """

    def __init__(self, spec: SandboxSpec, plan: Plan, fixed_folders: Sequence[Path] = ()) -> None:
        """`fixed_folders` are those whose new entries the sandbox could not read."""
        self._search = FileSearch(spec)
        self._workspace = spec.workspace
        self._fixed_folders = fixed_folders
        visible = spec.users_folders()
        self._paths = [path for path in spec.config_files if inside(trace(path).real, visible)]
        # A new kernel would cost a person their variables, so for them only hidden files count.
        # They get a warning about a changed protected file instead.
        self._paths += [
            path for path in plan.exceptions() if spec.for_agent or plan.rules[path] == Access.NONE
        ]
        git = trace(spec.workspace).real / ".git"
        if spec.for_agent and plan.access(git) == Access.WRITE and git not in plan.rules:
            self._paths.append(git)  # There is no repository yet.
        self._before = self._identities(plan.hidden)

    async def changed_path(self) -> Path | None:
        """Return a file whose change calls for a new sandbox, or None."""
        if self._search.is_quick() and not self._fixed_folders:  # A thread would cost more.
            return self.find_changed_path()
        return await asyncio.to_thread(self.find_changed_path)

    def find_changed_path(self) -> Path | None:
        """Do the work of `changed_path` in the calling thread. This reads the disk."""
        try:
            now = self._identities(self._search.run().hidden)
        except LaunchError:  # The next launch reports this error.
            return self._workspace
        return min((path for path, _ in now - self._before), default=None)

    def _identities(self, hidden: Iterable[Path]) -> set[tuple[Path, object]]:
        paths = [*self._paths, *hidden]
        for folder in self._fixed_folders:
            with suppress(OSError):
                paths += [folder / name for name in os.listdir(folder)]
        identities = {(path, file_identity(path)) for path in paths}
        return {(path, identity) for path, identity in identities if identity is not None}
