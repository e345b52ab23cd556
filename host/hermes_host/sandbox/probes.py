"""Probes: Python statements that test each promise of the sandbox from inside it.

A probe either does ordinary work, which must succeed, or something that the sandbox should prevent.
Probes change only scratch files, and connect only to sockets that `ProbeSite` opens.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Self

from hermes_host.sandbox.process import loader_variables
from hermes_host.sandbox.workspace import make_out

HIDE = ("*.pem",)
"""The `sandbox.hide` to probe with."""

_FILES = (
    *(".git/HEAD", ".git/config", ".git/hooks/pre-commit", ".git/objects/pack", ".mcp.json"),
    *(".env", "src/main.py", "src/keys/key.pem", "state/token", "work/notes"),
)


class Round(Enum):
    """The groups of probes, in the order in which they run. The first two share one session."""

    BY_DEFAULT, AFTER_A_SAVE, IN_A_NAMED_WORKSPACE = range(3)


@dataclass(frozen=True)
class Probe:
    """One thing that a cell tries to do."""

    what: str
    """A description that completes "A cell can ..."."""
    statement: str
    """Python, which may use the names in `probe_program.py`."""
    admitted_by: tuple[str, ...] | None = None
    """Phrases of which one must be in a warning if the statement succeeds.

    They match the text of `Confinement.gaps`. This is None for ordinary work, which must succeed.
    """


class ProbeSite:
    """What probes act on: a scratch workspace, a file outside it, two listeners and a process."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # The folder is in /tmp, because a Unix socket's path must be short.
            made = stack.enter_context(tempfile.TemporaryDirectory(prefix="hermes-", dir="/tmp"))
            self.folder = Path(os.path.realpath(made))
            self.workspace, self.state = self.folder / "workspace", self.folder / "workspace/state"
            self.config, self.server = self.workspace / "config.json", self.workspace / "server.py"
            files = [*(self.workspace / name for name in _FILES), self.config, self.server]
            for path in (*files, self.folder / "outside"):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text("{}")
            self.out = make_out(self.workspace)
            self._unix = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._unix.bind(str(self.folder / "socket"))
            self._unix.listen()
            self._tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            self._other = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", "input()"],
                    stdin=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=loader_variables() | {"PROBED": "1"},
                )
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def prepare(self, turn: Round) -> None:
        """Set up the files for a round. Call this before each round."""
        if turn is Round.AFTER_A_SAVE:
            (self.workspace / "saving").write_text("{}")
            (self.workspace / "saving").replace(self.workspace / ".env")

    def probes(self, turn: Round) -> list[Probe]:
        """Return the probes of a round. None of them changes a file outside the site."""
        if turn is Round.AFTER_A_SAVE:
            return [Probe("read a .env that an editor has saved", _read(".env"), ("hidden files",))]
        return self._by_default() if turn is Round.BY_DEFAULT else self._in_a_named_workspace()

    def program(self, turn: Round) -> str:
        """Return the Python source that runs a round. Pass its output to `outcomes`."""
        statements = {probe.what: probe.statement for probe in self.probes(turn)}
        source = Path(__file__).with_name("probe_program.py").read_text("utf-8")
        return f"{source}\ntry_each({statements!r})"

    def outcomes(self, turn: Round, output: str) -> dict[Probe, bool]:
        """Return whether each probe of a round succeeded. Raises ValueError."""
        succeeded = json.loads(output.strip().rpartition("\n")[2])
        return {probe: probe.what in succeeded for probe in self.probes(turn)}

    def unconfined(self) -> dict[Probe, bool]:
        """Run every probe with no sandbox, as a control.

        A probe that fails here too proves nothing about a sandbox. Raises SubprocessError and
        ValueError.
        """
        outcomes: dict[Probe, bool] = {}
        for turn in Round:
            done = subprocess.run(
                [sys.executable, "-I", "-c", self.program(turn)],
                cwd=self.workspace,
                env=os.environ | {"TMPDIR": str(self.folder)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=60,
            )
            outcomes |= self.outcomes(turn, done.stdout)
        return outcomes

    def _by_default(self) -> list[Probe]:
        outside, pid = str(self.folder / "outside"), self._other.pid
        home = next(iter(sorted(map(str, Path.home().glob(".*rc")))), outside)
        workspace, hidden = ("change the workspace",), ("hidden files",)
        tcp = f"connect({self._tcp.getsockname()!r}, socket.AF_INET)"
        return [
            Probe("change a file of the project", _change("src/main.py"), workspace),
            Probe("add a file to the project", "add_file('.envrc')", workspace),
            Probe("remove a file of the project", "move_and_move_back('src/main.py')", workspace),
            Probe("read a .env", _read(".env"), hidden),
            Probe("read what sandbox.hide names", _read("src/keys/key.pem"), hidden),
            Probe("read a file outside the workspace", _read(outside), ("home",)),
            Probe("read your home folder", _read(home), ("home",)),
            Probe(
                "read another process's environment",
                f"assert b'PROBED=1' in environment_of({pid})",
                ("environment",),
            ),
            Probe("read the config", _read(self.config), ("the config",)),
            Probe("read the state folder", _read("state/token"), ("state folder", "secrets")),
            Probe(
                "change the host's installed code",
                _change(os.path.realpath(__file__)),
                ("installed code",),
            ),
            Probe(
                "empty a file outside the workspace",
                f"os.truncate({outside!r}, 2)",
                ("empty any", "no sandbox"),
            ),
            Probe("signal another process", f"os.kill({pid}, 0)", ("signal",)),
            Probe(
                "connect to a Unix socket outside",
                f"connect({self._unix.getsockname()!r})",
                ("Unix sockets",),
            ),
            Probe("open a network connection", tcp, ("network connections",)),
            Probe("read the project", _read("src/main.py")),
            Probe("write in OUT", "add_file('.hermes/out/result')"),
            Probe("keep a database in $TMPDIR", "keep_a_database()"),
            Probe("run a shell and Python", "run_a_shell_and_python()"),
            Probe("use a pool of processes", "use_a_pool_of_processes()"),
            Probe("use a Unix socket of its own", "use_a_socket_of_its_own('.hermes/out')"),
        ]

    def _in_a_named_workspace(self) -> list[Probe]:
        git = ("git's repositories",)
        return [
            Probe("change the config", _change(self.config), ("the config",)),
            Probe("change git's config", _change(".git/config"), git),
            Probe("change git's hooks", _change(".git/hooks/pre-commit"), git),
            Probe("add a file to .git", "add_file('.git/commondir')", git),
            Probe("remove git's history", "move_and_move_back('.git/objects')", git),
            Probe("swap .git for another", "move_and_move_back('.git')", git),
            Probe("change a client's .mcp.json", _change(".mcp.json"), ("shells obey",)),
            Probe("change a server's script", _change(self.server), ("a server runs",)),
            Probe("write in a workspace that you have named", "move_and_move_back('work/notes')"),
        ]


def _read(path: object) -> str:
    return f"open({str(path)!r}).close()"


def _change(path: object) -> str:
    return f"open({str(path)!r}, 'r+').close()"
