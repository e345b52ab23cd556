"""Prepares a server's sandbox, and tells when changed files call for a new one."""

import glob
import time
from collections.abc import Sequence
from dataclasses import replace

from hermes_host.launchers.git_repositories import Repository
from hermes_host.sandbox.backends.selection import prepare
from hermes_host.sandbox.expiry import Expiry
from hermes_host.sandbox.file_search import FileSearch
from hermes_host.sandbox.paths import file_identity, inside, trace
from hermes_host.sandbox.spec import SandboxSpec

_SLOW_CHECK_SECONDS = 0.02
_PAUSE_AFTER_A_SLOW_CHECK = 10
"""The pause as a multiple of the check's duration. The check holds up the host's event loop."""


class ServerSandboxState:
    """A server's `sandbox`, with the identities of the files that it covers."""

    def __init__(
        self,
        spec: SandboxSpec,
        writable: Sequence[Repository] = (),
        readable: Sequence[Repository] = (),
    ) -> None:
        """Prepare a sandbox for the spec that also opens these repositories.

        This reads the disk. Raises LaunchError.
        """
        spec = replace(
            spec,
            read=(*spec.anchored(spec.read), *(p for each in readable for p in each.folders)),
            write=(*spec.anchored(spec.write), *(p for each in writable for p in each.folders)),
            env_files=tuple(spec.anchored(spec.env_files)),
        )
        # What is hidden in the workspace is hidden in a repository around it, or beside it, too.
        checkouts = {each.checkout for each in (*writable, *readable)}
        outside = [path for path in checkouts if not inside(path, [trace(spec.workspace).real])]
        views = [spec, *(replace(spec, workspace=path) for path in outside)]
        hidden = {path for view in views for path in FileSearch(view).run().hidden}
        spec = replace(spec, hide=(*spec.hide, *sorted(glob.escape(str(p)) for p in hidden)))
        self.sandbox = prepare(spec)
        if any(each.common in self.sandbox.confinement.fixed_folders for each in writable):
            # Without mounts, Landlock protects an agent's `.git/config` by allowing no new file
            # beside it, not even git's lock files. A person's sandbox allows them, and the hidden
            # files stay hidden because `hide` now names each one.
            self.sandbox = prepare(replace(spec, for_agent=False))
        plan, fixed = self.sandbox.plan, self.sandbox.confinement.fixed_folders
        self._expiries = [] if plan is None else [Expiry(view, plan, fixed) for view in views]
        protected = [] if plan is None else plan.exceptions()
        self._identities = {path: file_identity(path) for path in protected}
        self._next_check = 0.0

    def is_outdated(self) -> bool:
        """Whether a protected or hidden file has been replaced or added since the start."""
        if any(file_identity(path) != was for path, was in self._identities.items()):
            return True
        if time.monotonic() < self._next_check:
            return False
        started = time.thread_time()
        if any(expiry.find_changed_path() for expiry in self._expiries):
            return True
        seconds = time.thread_time() - started
        if seconds > _SLOW_CHECK_SECONDS:
            self._next_check = time.monotonic() + seconds * _PAUSE_AFTER_A_SLOW_CHECK
        return False
