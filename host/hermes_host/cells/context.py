"""What the sessions of one host share, and what each has of its own.

The host has one `HostContext`. Each session has a `SessionContext` below it, whose catalog adds the
session's identity, policy, functions and servers to its parent's. An application's user has one
too, and that user's sessions lie below it in turn.
"""

import asyncio
from collections.abc import MutableMapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from hermes_host.cells.events import Observers
from hermes_host.cells.history_recorder import HistoryRecorder
from hermes_host.cells.pacing import Pacer
from hermes_host.cells.workspace_files import WorkspaceFiles
from hermes_host.config.models import CodeExecution, Config
from hermes_host.config.scope import SessionScope, own_workspace
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.errors import LaunchError, SessionError
from hermes_host.kernels.slots import EvictionMonitor
from hermes_host.kernels.start import KernelStarter, Spare
from hermes_host.launchers.base import KernelOptions, LaunchContext, Launcher
from hermes_host.launchers.sandbox_spec import opened_by, spec_for
from hermes_host.sandbox.backends.selection import config_in_reach
from hermes_host.sandbox.paths import real_for_any_process
from hermes_host.sandbox.watch import FolderWatch
from hermes_host.storage.artifacts import ArtifactStore
from hermes_host.storage.folders import RuntimeFolder, choose_workspace, make_private
from hermes_host.storage.remembered import RememberedStore
from hermes_host.storage.scripts import ScriptFinder
from hermes_host.storage.snapshots import SnapshotStore
from hermes_host.tools.approvals.pending import PendingApprovals
from hermes_host.tools.approvals.remembering import RememberedAnswers
from hermes_host.tools.approvals.requests import Approver, checked_approver
from hermes_host.tools.broker import Broker
from hermes_host.tools.catalog import Catalog, ScopedCatalog
from hermes_host.tools.discovery import Discovery


@dataclass(frozen=True)
class SharedResources:
    """What all the sessions of one host share."""

    launcher: Launcher
    runtime: RuntimeFolder
    started_in: Path
    history: HistoryRecorder = field(default_factory=HistoryRecorder)
    observers: Observers = field(default_factory=Observers)
    approvals: PendingApprovals = field(default_factory=PendingApprovals)
    evictions: EvictionMonitor = field(default_factory=EvictionMonitor)
    pacer: Pacer = field(default_factory=Pacer)
    watches: MutableMapping[Path, FolderWatch] = field(default_factory=WeakValueDictionary)
    """The watch for protected files in each writable folder."""
    snapshot_stores: MutableMapping[Path, SnapshotStore] = field(
        default_factory=WeakValueDictionary
    )
    """The store of each identity that has a session, by that identity's own folder."""

    @property
    def starter(self) -> KernelStarter:
        return KernelStarter(self.launcher, self.runtime)

    async def close(self) -> None:
        """Close the history. Call this once the sessions have closed."""
        await self.history.close()


class HostContext:
    """The tools and settings of one scope, with the resources that it shares with all others."""

    def __init__(self, shared: SharedResources, catalog: Catalog, approve: Approver | None) -> None:
        self.shared = shared
        self.catalog = catalog
        files = WorkspaceFiles(self.launch_context)
        self._store: tuple[Config, RememberedStore] | None = None
        self.remembered = RememberedAnswers(
            self._store_for, lambda config: self.project_of(config.code_execution), self.redactor
        )
        self.broker = Broker(catalog, real_for_any_process, files.inspect, self.remembered)
        self.discovery = Discovery(catalog)
        self.spare: Spare | None = None
        """The host's spare kernel, unless this scope has its own secrets or workspace."""
        self._approve = approve

    def for_session(
        self, scope: SessionScope, value: object = None, approve: Approver | None = None
    ) -> "SessionContext":
        """Make a context below this one, for a session or a user. Raises HostError."""
        return SessionContext(self, scope, value, approve)

    @property
    def approve(self) -> Approver | None:
        """The function that answers approval requests, unless a cell brings its own."""
        return self._approve

    @property
    def value(self) -> object:
        """The application's object, which registered functions get as `ToolContext.value`."""
        return None

    @property
    def identity(self) -> str | None:
        return self.catalog.source.last_valid.identity

    @property
    def redactor(self) -> Redactor:
        return self.catalog.source.redactor

    def settings(self) -> CodeExecution:
        """The current settings, or the last valid ones while the config is invalid."""
        return self.catalog.usable_config().code_execution

    def launch_context(self, options: KernelOptions | None = None) -> LaunchContext:
        """Return all that a launcher needs to start a kernel for this scope."""
        config, source = self.catalog.usable_config(), self.catalog.source
        workspace, _ = self.workspace()
        return LaunchContext(
            config,
            source.files,
            workspace,
            self.shared.started_in,
            self.shared.runtime.base,
            self.redactor,
            options or KernelOptions(),
            source.current,
        )

    async def scripts(self, options: KernelOptions | None = None) -> ScriptFinder:
        return ScriptFinder(await asyncio.to_thread(spec_for, self.launch_context(options)))

    def artifacts(self) -> ArtifactStore:
        return ArtifactStore(self.catalog.usable_config())

    def snapshots(self) -> SnapshotStore:
        folder = self.catalog.usable_config().own_folder
        return self.shared.snapshot_stores.setdefault(folder, SnapshotStore(folder))

    async def backend(self) -> str:
        """The name of the sandbox backend that the next kernel would get."""
        try:
            return (await self.shared.launcher.confinement(self.launch_context())).backend
        except LaunchError:
            return "none"

    def warnings(self) -> list[str]:
        """The current warnings about the config, the servers, the history and the workspace."""
        warnings = [
            *self.discovery.warnings(on_config=self.identity is None),
            *self.shared.history.warnings(self.identity),
        ]
        # What others do with the kernels is not a user's concern. The operator has it in the log.
        crowding = self.shared.evictions.note() if self.identity is None else None
        return [*warnings, *filter(None, [self.workspace()[1], crowding])]

    def workspace(self) -> tuple[Path, str | None]:
        """The folder that cells run in, and a warning if a user would not expect that one."""
        return choose_workspace(self.settings(), self.shared.started_in, self.shared.runtime)

    def project_of(self, settings: CodeExecution) -> Path:
        """The workspace, or the folder that the host started in if the workspace is temporary."""
        return settings.workspace or self.shared.started_in

    def _store_for(self, config: Config) -> RememberedStore:
        if self._store is None or self._store[0] is not config:
            self._store = config, RememberedStore(config.own_folder)
        return self._store[1]


class SessionContext(HostContext):
    """The context of one session, or of one user's sessions."""

    catalog: ScopedCatalog

    def __init__(
        self, parent: HostContext, scope: SessionScope, value: object, approve: Approver | None
    ) -> None:
        super().__init__(parent.shared, ScopedCatalog(parent.catalog, scope), approve)
        self._parent = parent
        self._is_closed = False
        self.assign(value, approve)
        # A scope shares its parent's redactor only if it has no identity, workspace or server of
        # its own. Only then does the parent's spare kernel suit it.
        if self.redactor is parent.redactor:
            self.spare = parent.spare
        if self.identity or scope.workspace:
            self._prepare_workspace()

    def for_session(
        self, scope: SessionScope, value: object = None, approve: Approver | None = None
    ) -> "SessionContext":
        if self._is_closed:
            raise SessionError("This user's sessions were ended meanwhile. Try again.")
        return super().for_session(scope, value, approve)

    @property
    def scope(self) -> SessionScope:
        return self.catalog.source.scope

    @property
    def approve(self) -> Approver | None:
        return self._approve or self._parent.approve

    @property
    def value(self) -> object:
        return self._parent.value if self._value is None else self._value

    def change(
        self, policy: Any, mcp_servers: Any, value: object, approve: Approver | None
    ) -> None:
        """Replace each part that is not None. If this raises HostError, nothing has changed."""
        checked_approver(approve)
        self.rescope(self.scope.having(policy, mcp_servers))
        self.assign(self._value if value is None else value, approve or self._approve)

    def assign(self, value: object, approve: Approver | None) -> None:
        """Set the application's object and the approver. None means that the parent's is used."""
        self._value, self._approve = value, checked_approver(approve)
        self.catalog.has_private_results |= value is not None

    def rescope(self, scope: SessionScope) -> None:
        if scope != self.scope:
            self.catalog.source.change(scope)
            self.catalog.usable_config()

    def copy(self) -> "SessionContext":
        """Return a context with the same parent, scope and functions, for a forked session."""
        copied = SessionContext(self._parent, self.scope, self._value, self._approve)
        for tool in self.catalog.own_functions.values():
            copied.catalog.register(tool)
        return copied

    def sandbox_policy(self) -> object:
        """Return the policy settings that take effect only in a new kernel, for comparison."""
        above = self._parent.sandbox_policy() if isinstance(self._parent, SessionContext) else None
        settings = (item for policy in self.scope.policies for item in policy.items())
        return above, {(k, v) for k, v in settings if k.startswith(("sandbox.", "read_only"))}

    async def close(self) -> None:
        self._is_closed = True
        await self.catalog.close()

    def _prepare_workspace(self) -> None:
        workspace, source = self.workspace()[0], self.catalog.source
        try:
            if workspace == own_workspace(source.last_valid):
                make_private(workspace)
        except OSError as error:
            raise SessionError(
                f"The session's workspace cannot be made: {error}. Pass one as workspace=, or set "
                "code_execution.state_dir to a writable folder."
            ) from None
        if not workspace.is_dir():
            raise SessionError(f"The workspace {workspace} is not a folder. Create it first.")
        spec = opened_by(source.last_valid, workspace)
        source.distrust(config_in_reach(replace(spec, config_files=tuple(source.watched))))


class NewWarnings:
    """Reports a lasting warning once, and again only if it goes away and comes back."""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def fresh(self, warnings: list[str]) -> list[str]:
        """Return those of the current warnings that were not there at the previous call."""
        told, self._told = self._told, set(warnings)
        return [warning for warning in warnings if warning not in told]
