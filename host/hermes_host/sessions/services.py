"""What all the sessions of one host share."""

from dataclasses import dataclass
from pathlib import Path

from hermes_host.launchers.base import Launcher
from hermes_host.policy.config import CodeExecution
from hermes_host.tools.broker import Broker
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.discovery import Discovery
from hermes_host.workspace.folders import RuntimeFolder, is_too_broad


@dataclass(frozen=True)
class Services:
    catalog: Catalog
    broker: Broker
    discovery: Discovery
    launcher: Launcher
    runtime: RuntimeFolder
    started_in: Path

    def settings(self) -> CodeExecution:
        return self.catalog.usable_config().code_execution

    def workspace(self) -> tuple[Path, str | None]:
        """The folder that cells run in, and a warning if it is not the one a user would expect."""
        if (configured := self.settings().workspace) is not None:
            return configured, None
        if not is_too_broad(self.started_in):
            return self.started_in, None
        scratch = self.runtime.path / "workspace"
        scratch.mkdir(exist_ok=True)
        return scratch, (
            "The host was started in the home folder or above it, so cells run in a temporary "
            "folder. Set code_execution.workspace to keep their files."
        )
