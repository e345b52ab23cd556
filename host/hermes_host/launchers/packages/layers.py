"""The folders of packages that a kernel gets in addition to its interpreter's own.

The interpreter's installation is never changed. There are up to four folders:

- `session` holds what `%pip` has installed.
- `script` holds the dependencies in a script's PEP 723 header.
- `lent` holds links to the packages that the kernel needs and the interpreter lacks.
- `fetched` holds the targets of those links, if the host's own are for another ABI.
"""

import hashlib
import os
import sys
from pathlib import Path

from hermes_host.launchers.local_launch import LocalLaunch

_FORMAT = 1


class Packages:
    """The package folders of one kernel. Cells can read them, and only the host writes them."""

    def __init__(self, launch: LocalLaunch) -> None:
        self.launch = launch
        self.lent = launch.packages_folder / "kernel"
        # The name holds the ABI, since a session's next kernel may be on another Python.
        self.session = launch.packages_folder / f"pip-{launch.facts.abi}"
        self._is_kept = launch.context.keeps_packages and self._keep_in_the_state_folder()
        self.session.mkdir(exist_ok=True)
        self.script: Path | None = None
        self.fetched: Path | None = None

    def _keep_in_the_state_folder(self) -> bool:
        context = self.launch.context
        key = hashlib.sha256(os.fsencode(context.workspace)).hexdigest()[:16]
        state = context.config.state_folder
        folder = state / "notebook-packages" / f"{_FORMAT}-{key}-{self.session.name}"
        try:
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:  # The packages then go into the session's own folder.
            return False
        self.session = folder
        return True

    @property
    def are_needed_at_the_start(self) -> bool:
        return (
            self.launch.context.options.metadata is not None or not self.launch.interpreter.is_hosts
        )

    @property
    def command(self) -> list[str]:
        """The command that starts the kernel."""
        # -P keeps the workspace's files from shadowing the kernel's own imports.
        if self.launch.interpreter.is_hosts:
            return [sys.executable, "-P", "-m", "hermes_kernel"]
        start = "import sys; sys.path.insert(0, sys.argv.pop()); import hermes_kernel.__main__ as k"
        # -B keeps Python from writing bytecode into the project's venv.
        python = str(self.launch.interpreter.path)
        return [python, "-B", "-P", "-c", f"{start}; k.main()", str(self.lent)]

    @property
    def layers(self) -> list[Path]:
        """The folders that go ahead of the interpreter's own packages, in `sys.path` order."""
        return [self.session, *filter(None, [self.script])]

    @property
    def shared(self) -> list[Path]:
        """The folders inside the state folder that the sandbox must show."""
        kept = self.session if self._is_kept else None
        return [folder for folder in (self.script, self.fetched, kept) if folder is not None]
