"""What all the sessions of one host share."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hermes_host.launchers.base import Launcher, LaunchError, Setup, Site
from hermes_host.policy.config import CodeExecution
from hermes_host.policy.redaction import Redactor
from hermes_host.sessions.journal import Journal
from hermes_host.sessions.spare import Spare
from hermes_host.tools.approvals import Approver
from hermes_host.tools.broker import Broker
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.discovery import Discovery
from hermes_host.workspace.artifacts import ArtifactStore
from hermes_host.workspace.folders import RuntimeFolder, choose_workspace
from hermes_host.workspace.snapshots import SnapshotStore


@dataclass(frozen=True)
class Services:
    catalog: Catalog
    broker: Broker
    discovery: Discovery
    launcher: Launcher
    runtime: RuntimeFolder
    started_in: Path
    approve: Approver | None
    journal: Journal
    _snapshots: dict[Path, SnapshotStore] = field(default_factory=dict)

    @cached_property
    def spare(self) -> Spare:
        return Spare(self.launcher, self.runtime, self.site)

    @property
    def redactor(self) -> Redactor:
        return self.catalog.source.redactor

    def settings(self) -> CodeExecution:
        return self.catalog.usable_config().code_execution

    def site(self, setup: Setup | None = None) -> Site:
        config, source = self.catalog.usable_config(), self.catalog.source
        workspace, _ = self.workspace()
        return Site(
            config,
            source.files,
            workspace,
            self.started_in,
            self.runtime.base,
            self.redactor,
            setup or Setup(),
            source.current,
        )

    def artifacts(self) -> ArtifactStore:
        return ArtifactStore(self.catalog.usable_config())

    def snapshots(self) -> SnapshotStore:
        config = self.catalog.usable_config()
        return self._snapshots.setdefault(config.state_folder, SnapshotStore(config))

    async def close(self) -> None:
        """Call once the sessions have closed."""
        for store in self._snapshots.values():
            store.close()
        await asyncio.gather(self.spare.close(), self.journal.close())

    async def backend(self) -> str:
        """The sandbox that the next kernel would get."""
        try:
            return (await self.launcher.survey(self.site())).backend
        except LaunchError:
            return "none"

    def workspace(self) -> tuple[Path, str | None]:
        return choose_workspace(self.settings(), self.started_in, self.runtime)
