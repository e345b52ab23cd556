"""Holds what one test sets up around its host: the config, fakes, a recording and a report."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from hermes_host.config.clients.entries import connects
from hermes_host.errors import ConfigError, HostError
from hermes_host.frontends.pytest_plugin import recording_file
from hermes_host.frontends.pytest_plugin.choosing import ArgumentChoice
from hermes_host.frontends.pytest_plugin.fakes import UNSET, Fake, Fakes, FakingConnection, NoServer
from hermes_host.frontends.pytest_plugin.project import Project
from hermes_host.frontends.pytest_plugin.recording import (
    Player,
    RecordingConnection,
    ReplayConnection,
    recorded,
    replayed,
)
from hermes_host.frontends.pytest_plugin.report import FailureReport
from hermes_host.frontends.pytest_plugin.settings import Settings, as_document
from hermes_host.tools.mcp.connect import connect
from hermes_host.tools.servers.base import Endpoint, ServerConnection
from hermes_host.tools.tool import Tool
from hermes_stubs.spec import HOST, ToolId

_OWN_OPTIONS = (
    *("config", "approve", "replay", "redact"),
    *("ignore_arguments", "match_arguments", "live_functions"),
)
_MAX_NAME_LENGTH = 100


class FixtureState:
    """The state that the fixtures of one test share."""

    def __init__(self, item: pytest.Item, folder: Path) -> None:
        """Read the test's markers, config and recording. Raises HostError."""
        options, changes = _read_markers(item)
        self.root = item.config.rootpath
        self.approve = options.get("approve")
        self.report = FailureReport()
        self._fakes: dict[str, Fakes] = defaultdict(Fakes)
        self._path = _recording_path(item, options.get("replay"))
        self._is_recording = self._path is not None and item.config.getoption("hermes_record")
        self._tracks: dict[str, recording_file.Track] = defaultdict(recording_file.Track)
        self._players: dict[str, Player] = {}
        self._choice = ArgumentChoice(*map(options.get, ("ignore_arguments", "match_arguments")))
        self._has_live_functions = bool(options.get("live_functions"))
        self._scrubber = recording_file.Scrubber(
            lambda: self.settings.redactor,
            _patterns(options.get("redact") or []),
            lambda: {"workspace": self.workspace, "root": self.root},
        )
        if self._path is not None and not self._is_recording:
            self._tracks.update(recording_file.read(self._path).servers)

        base = options.get("config", item.config.getini("hermes_config") or None)
        if base is None:
            base = {"code_execution": {"expose_mcp_tools": True}}
        elif isinstance(base, str | os.PathLike):
            base = self.root / base
        elif not isinstance(base, Mapping):
            raise ConfigError("The config of @pytest.mark.hermes must be a path or a dict.")
        workspace = getattr(item, "hermes_workspace", folder / "workspace")
        workspace.mkdir(exist_ok=True)
        private = as_document({"workspace": workspace, "state_dir": folder / "state"})
        self._project = project = Project(item.config, folder)
        self.settings = Settings(base, [private, *changes], self.root, self._is_simulated, project)
        self.report.redactor = self.settings.redactor

    @classmethod
    def for_test(cls, item: pytest.Item, folder: Path) -> "FixtureState":
        """Return the state, or fail the test without a traceback if its setup is invalid."""
        try:
            return cls(item, folder)
        except HostError as error:
            problem = str(error)
        pytest.fail(problem, pytrace=False)

    @property
    def workspace(self) -> Path:
        return self.settings.latest.code_execution.workspace or self.root

    def problems(self) -> list[str]:
        """Return the problems that fail the test, whatever it asserts."""
        errors = [call.error or "" for call in self.report.calls if not call.sent]
        unrecorded = [error for error in errors if recording_file.AGAIN in error]
        problems = dict.fromkeys([*self.report.complaints, *unrecorded])
        return [self.settings.redactor.text(problem) for problem in problems]

    def fake(self, tool: ToolId, answer: Any, trust: str | None, **fields: Any) -> Fake:
        """Make a fake or change it. Raises HostError."""
        if not isinstance(fields["read_only"], bool | None):
            raise HostError("read_only= must be True or False.")
        if not isinstance(fields["schema"], dict | None):
            raise HostError("schema= must be a JSON schema, as a dict.")
        if trust not in (None, "full", "untrusted") or (trust and tool.server == HOST):
            raise HostError("trust= is 'full' or 'untrusted', and only for a server's tool.")
        old = self._fakes[tool.server].tools.get(tool.tool)
        fake = old or Fake(str(tool), self.report.complain)
        fake = replace(fake, **{key: value for key, value in fields.items() if value is not None})
        fake = fake if answer is UNSET else fake.answering(answer)
        self._fakes[tool.server].set(tool.tool, fake)
        entry = self.settings.latest.mcp_servers.get(tool.server)
        if tool.server != HOST and (trust or entry is None or entry.problem):
            self.settings.change({"mcp_servers": {tool.server: {"trust": trust} if trust else {}}})
        return fake

    def unfake(self, tool: ToolId) -> None:
        if tool.tool not in self._fakes[tool.server].tools:
            raise HostError(f"There is no fake of {tool}.")
        self._fakes[tool.server].set(tool.tool, None)

    async def connect(self, endpoint: Endpoint) -> ServerConnection:
        """Connect to a server or to its recording, with the test's fakes on top."""
        name = endpoint.name
        connection: ServerConnection
        if self._path is not None and not self._is_recording:
            connection = ReplayConnection(self._player(name, self._path), self._fakes[name])
        elif not connects(endpoint.config):
            connection = NoServer()
        elif self._is_recording:
            connection = RecordingConnection(
                await connect(endpoint), self._tracks[name], self.report
            )
        else:
            connection = await connect(endpoint)
        return FakingConnection(self._fakes[name], connection)

    def wrap_function(self, tool: Tool) -> Tool:
        """Make a registered function record or replay its calls, if the test has a recording."""
        if self._path is None or self._has_live_functions:
            return tool
        if self._is_recording:
            return recorded(tool, self._tracks[HOST])
        # A recording from before functions were recorded has no such track.
        return replayed(tool, self._player(HOST, self._path)) if HOST in self._tracks else tool

    def finish(self, *, passed: bool) -> None:
        """Save the coverage and the recording.

        A failed test does not replace a recording, since it may only have lacked its server.
        """
        self._project.add_coverage()
        if self._path is not None and self._is_recording and (passed or not self._path.exists()):
            recording_file.write(self._path, self._tracks, self._scrubber)

    def _player(self, name: str, path: Path) -> Player:
        if name not in self._players:
            helpers = self._scrubber, self.report, self._choice
            self._players[name] = Player(name, self._tracks[name], path, *helpers)
        return self._players[name]

    def _is_simulated(self, server: str) -> bool:
        """Return whether a recording or fakes answer for this server."""
        is_replaying = self._path is not None and not self._is_recording
        return is_replaying or self._fakes[server].changes > 0


def tool_named(name: str) -> ToolId:
    """Parse `server/tool`, or the bare name of a host function. Raises HostError."""
    server, slash, tool = str(name).partition("/")
    if not slash and not server.startswith("mcp__") and server.isidentifier():
        return ToolId(HOST, server)
    if not (server and tool):
        raise HostError(f"Name the tool as 'server/tool', with its original names, not {name!r}.")
    return ToolId(server, tool)


def _read_markers(item: pytest.Item) -> tuple[dict[str, Any], list[Mapping[str, Any]]]:
    """Return the plugin's own options, and the changes to the config with the nearest last."""
    options: dict[str, Any] = {}
    changes: list[Mapping[str, Any]] = []
    for marker in reversed(list(item.iter_markers("hermes"))):
        if len(marker.args) > 1:
            raise ConfigError("@pytest.mark.hermes takes one config, and keywords for the rest.")
        given = dict(zip(["config"], marker.args, strict=False)) | dict(marker.kwargs)
        options |= {key: given.pop(key) for key in _OWN_OPTIONS if key in given}
        changes.append(as_document(given))
    return options, changes


def _patterns(given: Any) -> list[str | re.Pattern[str]]:
    patterns = list(given) if isinstance(given, list | tuple) else [given]
    for pattern in patterns:
        text = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
        if not isinstance(text, str) or not text or (text is not pattern and pattern.match("")):
            raise ConfigError("redact= takes texts and compiled patterns that are not empty.")
    return patterns


def _recording_path(item: pytest.Item, replay: Any) -> Path | None:
    if isinstance(replay, str | os.PathLike):
        return item.path.parent / replay
    if not replay:
        return None
    name = item.nodeid.partition("::")[2].replace("::", ".")
    safe = re.sub(r"[^\w.\[\]-]", "_", name, flags=re.ASCII)[:_MAX_NAME_LENGTH]
    if safe != name:  # Two tests must not share a file.
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return item.path.parent / "recordings" / item.path.stem / f"{safe}.yaml"
