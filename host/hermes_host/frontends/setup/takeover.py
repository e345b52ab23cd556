"""Plans the changes that put a client's servers behind the gate."""

import glob
import json
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from hermes_host.config.fields import one_or_many, truth
from hermes_host.config.loading import Loader
from hermes_host.config.models import Config
from hermes_host.config.rules import may_select_from
from hermes_host.errors import HostError
from hermes_host.frontends.setup.changes import Change, read_document, value_at
from hermes_host.frontends.setup.finding import ClientFiles, FoundServer
from hermes_host.frontends.setup.journal import FilePlan, read_if_there
from hermes_host.frontends.setup.registration import register, variables_named_in

_TEMPLATE = """\
# An edit holds from the next call. `hermes-kernel doctor` shows what can be called.
code_execution:
  expose_mcp_tools: true
  max_tool_calls: 1000  # For each cell.
  max_write_calls: 50   # Of those, calls that may write.
  approval_inbox: true  # Requests also wait in `hermes-kernel ui` and `hermes-kernel approvals`.
  history:
    arguments: full     # So that you can see what was sent.
  grants:
    # Rules let some writes run without approval. Try a rule with `hermes-kernel why TOOL JSON`.
    # allow:
    #   - {tool: host/write_file, when: {path: {under: "${workspaceFolder}/src"}}, max_calls: 20}
    # With no rule, these need your approval: a call that may write, an edit to a file of the
    # project, and a URL on a new host.
    otherwise: ask

# These files hold your clients' servers, and may hold secrets.
mcp_config: []
"""


class Takeover:
    """The plan for one client. Nothing is written until a `Journal` carries out its `files`.

    The servers' entries are copied to a file of our own. `mcp_config` cannot name the client's
    file, because the servers are turned off there and so would be off for us too.
    """

    def __init__(self, files: ClientFiles, config: Path) -> None:
        """Read our config, and the entries that were copied before. Raises HostError."""
        self.config = config
        self.copy = config.parent / "servers" / f"{files.client.name}.json"
        self.taken: dict[str, FoundServer] = {}
        """The servers to copy, by the name that each has in our config."""
        self.reads: dict[str, list[str]] = {}
        """The tools of each server that the user has confirmed to be read-only."""
        self._files = files
        self._section = files.client.places[0].keys[-1]
        content = read_if_there(config)
        self.is_new = content is None
        self._written = read_document(content or b"", config)
        copied = read_document(read_if_there(self.copy) or b"", self.copy)
        self.copied: dict[str, Any] = value_at(copied, [self._section]) or {}
        """The entries that an earlier run took."""
        self._before = Config() if self.is_new else self._load([])

    def take(self, server: FoundServer) -> str:
        """Add a server to the plan and return its name, which changes if another server has it."""
        scope = server.place.project.name if server.place.project else self._files.client.name
        names = [server.name, *(f"{server.name}-{scope}{n or ''}" for n in range(100))]
        name = next(name for name in names if self._is_free(name, server))
        twin = self.taken.get(name)
        if twin:  # Another of the client's files has the same entry.
            server.denied, server.asked = twin.denied + server.denied, twin.asked + server.asked
        self.taken[name] = server
        return name

    def loaded(self) -> Config:
        """Return the config as it would be after the changes. Raises ConfigError."""
        return self._load(self._own_files())

    def files(self, turned_off: Collection[FoundServer]) -> list[FilePlan]:
        """Return the plans in writing order: our entry is added before any server is turned off."""
        plans: dict[Path, FilePlan] = {}
        entries = [server.entry for server in self.taken.values()]
        copies = [read_document(p.read_bytes(), p) for p in self.copy.parent.glob("*.json")]
        # Every client's host reads all of the config's files.
        variables = sorted(set(variables_named_in([self._written, copies, entries])))
        ours = register(self._files, self.config, variables, self._before)
        changes = [*ours, *(s.place.turn_off(s.name) for s in turned_off)]
        for path, change in changes:
            plans.setdefault(path, FilePlan(path)).changes.append(change)
        return [*self._own_files(), *plans.values()]

    def _is_free(self, name: str, server: FoundServer) -> bool:
        """Return whether the name is unused, or already stands for this same server."""
        if name in self.taken:
            return self.taken[name].entry == server.entry
        if name in self.copied:  # The user's own entry has been edited and turned on again.
            return self.copied[name] == server.entry or server.place.project is None
        other = self._before.mcp_servers.get(name)
        if other is None or other.problem:
            return name != "host"
        text = json.dumps({self._section: {name: server.entry}}, default=str).encode()
        alone = self._load([FilePlan(self.copy, template=text)], {"mcp_config": [self.copy]}, True)
        return server.place.path in other.taken_from or other.connects_like(alone.mcp_servers[name])

    def _load(
        self, plans: list[FilePlan], config: Mapping[str, Any] | None = None, afresh: bool = False
    ) -> Config:
        """Load a config as if the plans were written. If `afresh`, they start from templates."""
        planned = {
            plan.path: plan.edited(None if afresh else read_if_there(plan.path)).content()
            for plan in plans
        }
        loader = Loader(lambda path: planned.get(path) or path.read_bytes(), Path.cwd(), set())
        return loader.load(config or self.config)

    def _own_files(self) -> list[FilePlan]:
        entries = [Change("set", (self._section, n), s.entry) for n, s in self.taken.items()]
        entries = entries or [Change("set_if_absent", (self._section,), {})]
        config = FilePlan(self.config, list(self._config_changes()), self._template())
        return [FilePlan(self.copy, entries, holds_secrets=True), config]

    def _template(self) -> bytes:
        if self.config.suffix.lower() in (".yaml", ".yml") or not self.is_new:
            return _TEMPLATE.encode()
        raise HostError(f"A new config is written as YAML, so {self.config} needs to end in .yaml.")

    def _config_changes(self) -> Iterator[Change]:
        yield Change("add", ("mcp_config",), [f"servers/{self.copy.name}"])
        theirs = {place.path for place in self._files.client.places}
        named = self._written.get("mcp_config")
        if not isinstance(named, list):
            named = [named] if named else []
        for item in named:
            if self.config.parent / os.path.expanduser(item) in theirs:
                yield Change("drop", ("mcp_config",), [item])
        exposed = self._before.code_execution.expose_mcp_tools
        hidden = [glob.escape(name) for name in self.taken if not may_select_from(exposed, name)]
        if hidden and not self.is_new:
            key = "sandbox" if self._setting("sandbox_mcp_tools") is not None else "expose"
            yield self._adding(("code_execution", f"{key}_mcp_tools"), hidden)
        for name, server in self.taken.items():
            for key, patterns in (("deny", server.denied), ("ask", server.asked)):
                selectors = [
                    f"{glob.escape(name)}/{pattern}" for pattern in dict.fromkeys(patterns)
                ]
                yield self._adding(("code_execution", "grants", key), selectors)
        for name, tools in self.reads.items():
            yield self._adding(("mcp_servers", name, "read_only_tools"), tools)

    def _setting(self, key: str) -> Any:
        return value_at(self._written, ["code_execution", key])

    def _adding(self, keys: tuple[str, ...], items: list[str]) -> Change:
        """Return a change that adds to a list, which may be written as a string or `false`."""
        old = value_at(self._written, keys)
        if items and isinstance(old, str | bool):
            listed = [] if truth(old) is False else [each.strip() for each in one_or_many(old)]
            return Change("set", keys, list(dict.fromkeys([*listed, *items])))
        return Change("add", keys, items)
