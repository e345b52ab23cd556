"""Decides which of a client's direct servers to switch off, and plans the changes.

A switch can hide more than the server for which it is written, such as another project's server
with the same name or command. So the client's files are read twice for every project that we know
of: without any of our switches, and with those that we want. A switch is dropped if it hides a
server that we would not serve. A switch from an earlier run passes the same test, or is taken back.
"""

import glob
import json
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hermes_host.config.fields import one_or_many, truth
from hermes_host.config.following import accepted_reads, switches
from hermes_host.config.following.merging import Following, with_followed
from hermes_host.config.following.readers import read_client
from hermes_host.config.following.switches import Switch
from hermes_host.config.following.view import ClientView, FollowedServer
from hermes_host.config.loading import Loader
from hermes_host.config.models import Config, ServerConfig
from hermes_host.config.rules import may_select_from
from hermes_host.errors import HostError
from hermes_host.frontends.setup import earlier, registration
from hermes_host.frontends.setup.changes import Change, value_at
from hermes_host.frontends.setup.clients import TOOL, ClientApp, Registration
from hermes_host.frontends.setup.journal import Journal
from hermes_host.frontends.setup.plan import Edit, FilePlan, Plan, PlannedFiles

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

# The servers and rules of these clients are read from their own files, for each project.
follow: []
"""


@dataclass(frozen=True)
class ProjectServer:
    """A server as the client has it in one folder when none of our switches is written."""

    name: str
    folder: Path
    found: FollowedServer

    @property
    def key(self) -> tuple[str, ...]:
        """What tells it from its namesakes. A server of the user's has one key in all projects."""
        return tuple(accepted_reads.identity(self.name, self.found).values())


class Takeover:
    """The plan for one client. Nothing is written until the journal carries out `planned()`."""

    def __init__(self, client: ClientApp, config: Path) -> None:
        """Read our config and the client's files. Raises HostError."""
        self.client, self.config = client, config
        self.here, self.home = client.start.folder, client.start.home.resolve()
        self.record = switches.record_path(config)
        self.journal = Journal(client.name)
        self.moves = self.journal.follow_moves(self.here)
        self.warnings: list[str] = []
        self._left_direct: dict[tuple[str, ...], str] = {}
        """Why a server stays direct although it has a switch, by its key."""
        self._reads: list[dict[str, Any]] = []
        self._views: dict[tuple[frozenset[Switch], Path], ClientView] = {}

        plan = self._with_own_files(Plan())
        self.conversion = earlier.convert(client, self.journal, config, plan)
        copies = self._own_config(plan).mcp_servers if self.conversion.released else {}
        self._copies = {name: copies[name] for name in self.conversion.released if name in copies}
        self._plan = self.conversion.plan
        self._plan = self._plan.with_edits(self._dropping_the_clients_file())
        self._own = self._own_config(self._plan)
        self._recorded = self._recorded_switches()
        self._folders = self._known_folders()

        name, entry = registration.own_entry(client, self._plan)
        command = registration.command_for(client, config, entry)
        self.ours = Registration(name, command, [], registration.is_sandboxed(self._own))
        self.ours = replace(self.ours, variables=self._variables(self._views_without_switches()))
        self._plan = registration.register(client, self._plan, self.ours)
        self._views.clear()
        self._bare = self._views_without_switches()

        self.servers = self._servers_in(self.here)
        """This project's servers, and those of the user's that its namesakes hide here."""
        taken = {each.found.switch for each in self.servers}
        for each in self._servers_in(self.home):
            if each.found.switch not in taken and each.name in self._bare[self.here].servers:
                self.servers += [each] if each.key not in [s.key for s in self.servers] else []
        self._wanted = self._recorded | {s.found.switch for s in self.servers if s.found.switch}
        self._adopt_copies()

    def is_the_projects(self, server: ProjectServer) -> bool:
        """Whether a server belongs to its project, and is not one that the user has everywhere."""
        found = self._bare.get(self.home, ClientView()).servers.get(server.name)
        return found is None or ProjectServer(server.name, self.home, found).key != server.key

    def is_behind_us(self, server: ProjectServer) -> bool:
        """Whether an earlier run has switched the server off."""
        now = self._view(self._recorded, server.folder).servers.get(server.name)
        return now is not None and now.state == "served"

    def keep(self, names: Collection[str]) -> None:
        """Leave these servers direct, in later runs too. Raises HostError for an unknown name."""
        known = self._bare[self.here].servers
        for name in names:
            if name not in known:
                listed = ", ".join(known) or "none"
                raise HostError(f"--keep: there is no server {name!r} here. Servers: {listed}.")
            item = [name, str(known[name].file)]
            self.journal.notes.kept += [] if item in self.journal.notes.kept else [item]

    def leave_direct(self, server: ProjectServer, why: str) -> None:
        self._left_direct[server.key] = why

    def accept_reads(self, server: ProjectServer, tools: list[str]) -> None:
        """Mark tools as read-only for this server, and not for a namesake in another project."""
        root = PlannedFiles(self._plan).repository_root(server.folder) or server.folder
        project = root if self.is_the_projects(server) else None
        if tools:
            self._reads.append(accepted_reads.acceptance(server.name, server.found, project, tools))

    def decide(self) -> tuple[frozenset[Switch], dict[tuple[str, ...], str]]:
        """Return the switches to have, and why each of `servers` stays direct, by its key."""
        chosen = frozenset(self._wanted)
        dropped: dict[Switch | None, str] = {}
        while harmful := dict(self._harmful(chosen)):
            dropped.update(harmful.items())
            chosen = chosen.difference(harmful)
        reasons = {}
        views = {folder: self._view(chosen, folder) for folder in {s.folder for s in self.servers}}
        for each in self.servers:
            now = views[each.folder].servers.get(each.name, each.found)
            if now.state != "served":
                why = self._objection(each, each.found.reason if not each.found.switch else "")
                reasons[each.key] = why or dropped.get(each.found.switch, now.reason)
        return chosen, reasons

    def planned(self) -> Plan:
        """Return all the changes. Our entry is added before any server is switched off."""
        chosen, _ = self.decide()
        views = [self._view(chosen, folder) for folder in self._bare]
        names = {n for view in views for n, s in view.servers.items() if s.state == "served"}
        listed = json.loads(switches.record_text({"": chosen}))["clients"][""]
        edits = [
            (self.record, Change("set", ("clients", self.client.name), listed)),
            (self.record, Change("add", (accepted_reads.KEY, self.client.name), self._reads)),
            (self.config, self._adding(("follow",), [self.client.name])),
            *self._exposing(sorted(names)),
        ]
        return self._switched(chosen).with_edits(edits)

    def loaded(self, plan: Plan, folder: Path) -> Config:
        """Return the config that the client's host would have in a folder. Raises ConfigError."""
        following = Following(replace(self.client.start, folder=folder), self.client.name)
        own = self._own_config(plan)
        return with_followed(own, following, PlannedFiles(plan), self.record)[0]

    def carry_out(self, files: list[FilePlan]) -> None:
        notes = self.journal.notes
        notes.projects = list(dict.fromkeys([*notes.projects, str(self.here)]))
        self.journal.carry_out(files)

    def _harmful(self, chosen: frozenset[Switch]) -> Iterator[tuple[Switch, str]]:
        """Yield each switch that hides a server which we would not serve, with the reason."""
        for folder in self._bare:
            view = self._view(chosen, folder)
            for server in self._servers_in(folder):
                now = view.servers.get(server.name)
                if now and now.state == "direct":
                    continue
                unserved = "hermes-kernel could not serve it"
                fault = unserved if now is None else now.reason
                fault = fault or (unserved if now and now.state == "off" else "")
                why = self._objection(server, fault) or self._obstacle(folder, view)
                if not why:
                    continue
                if folder != self.here or server.found.switch not in chosen:
                    why = f"its switch would also hide {server.name} in {folder}, where {why}"
                elif sum(s.found.switch == server.found.switch for s in self.servers) > 1:
                    why = f"it shares its switch with {server.name}, and {why}"
                yield from ((switch, why) for switch in self._hiding(server, chosen))

    def _hiding(self, server: ProjectServer, chosen: frozenset[Switch]) -> Iterator[Switch]:
        for switch in chosen:
            now = self._view(frozenset([switch]), server.folder).servers.get(server.name)
            if now is None or now.state != "direct":
                yield switch

    def _objection(self, server: ProjectServer, readers_reason: str) -> str | None:
        """Return a clause that says why we would not serve this server, or None."""
        if [server.name, str(server.found.file)] in self.journal.notes.kept:
            return "you chose to keep it direct"
        own = self._own.mcp_servers.get(server.name)
        if own and (own.command or own.url) and not _is_same_server(own, server.found.config):
            return f"{self.config} has another server of that name"
        return readers_reason or server.found.config.problem or self._left_direct.get(server.key)

    def _obstacle(self, folder: Path, view: ClientView) -> str | None:
        """Return a clause that says why the agent would not have our tool in a folder, or None."""
        for effect, rule in view.rules.select(self.ours.name, TOOL) if view.rules else ():
            # A rule with advice stands for something that we cannot follow, and denies us nothing.
            if effect == "deny" and not rule.when and rule.origin and not rule.origin.advice:
                return f"{rule.origin} denies {TOOL}"
        client = type(self.client)(replace(self.client.start, folder=folder))
        return client.obstacle(self._plan, self.ours)

    def _switched(self, chosen: frozenset[Switch]) -> Plan:
        """Return the plan with exactly these switches of ours in the client's files."""
        client = self.client
        back = sorted(self._recorded - chosen, key=repr)
        new = sorted(chosen - self._recorded, key=repr)
        edits = [(each.file, change) for each in back for change in client.taking_back(each)]
        edits += [(each.file, change) for each in new for change in client.writing(each)]
        return self._plan.with_edits(edits)

    def _view(self, chosen: frozenset[Switch], folder: Path) -> ClientView:
        if (chosen, folder) not in self._views:
            start = replace(self.client.start, folder=folder)
            files = PlannedFiles(self._switched(chosen))
            self._views[chosen, folder] = read_client(self.client.name, start, files, chosen)
        return self._views[chosen, folder]

    def _views_without_switches(self) -> dict[Path, ClientView]:
        views = {}
        for folder in list(self._folders):
            try:
                views[folder] = self._view(frozenset(), folder)
            except HostError as error:
                if folder == self.here:
                    raise
                self._folders.remove(folder)
                self.warnings.append(f"No server is served in {folder}, because {error}")
        return views

    def _servers_in(self, folder: Path) -> list[ProjectServer]:
        servers = self._bare.get(folder, ClientView()).servers
        return [ProjectServer(n, folder, s) for n, s in servers.items() if s.state == "direct"]

    def servers_that_are_off(self) -> dict[str, str]:
        """Return why the client does not offer each of its other servers here."""
        return {n: s.reason for n, s in self._bare[self.here].servers.items() if s.state == "off"}

    def _known_folders(self) -> list[Path]:
        named = [*self.journal.notes.projects, *self.client.projects(self._plan)]
        named += [str(copy.cwd) for copy in self._copies.values() if copy.cwd]
        others = [Path(name).resolve() for name in named if os.path.isdir(name)]
        return list(dict.fromkeys([self.here, self.home, *others]))

    def _recorded_switches(self) -> frozenset[Switch]:
        """Return the switches of earlier runs that are still in the client's files."""
        record = switches.read_record(self.record, PlannedFiles(self._plan))
        moved = (
            replace(each, file=self.moves.get(each.file, each.file))
            for each in record.get(self.client.name, ())
        )
        # The file of a project that has moved elsewhere still has its switch, so that one is kept.
        return frozenset(
            each for each in moved if not each.file.exists() or self.client.has(self._plan, each)
        )

    def _adopt_copies(self) -> None:
        """Take over each server whose copy goes, in its own project, with its read-only tools."""
        for name, copy in self._copies.items():
            folder = copy.cwd.resolve() if copy.cwd else self.home
            for each in (*self._servers_in(folder), *self.servers):
                if earlier.is_copy_of(name, each.name) and _is_same_server(copy, each.found.config):
                    self._wanted |= {each.found.switch} if each.found.switch else set()
                    self.accept_reads(each, self.conversion.released[name])
                    break

    def _variables(self, views: dict[Path, ClientView]) -> list[str]:
        """Return the variables that our config and the servers of all known projects refer to."""
        paths = {server.file for view in views.values() for server in view.servers.values()}
        paths |= {self.client.user_file}
        paths |= {path for server in self._own.mcp_servers.values() for path in server.taken_from}
        sections = [self._plan.document(self.config)]
        for document in map(self._plan.document, paths):
            for key in ("mcpServers", "mcp_servers", "servers", "mcp"):
                listed = document.get(key)
                if isinstance(listed, dict):
                    sections.append({n: e for n, e in listed.items() if n != self.ours.name})
        return sorted(set(registration.variables_named_in(sections)))

    def _with_own_files(self, plan: Plan) -> Plan:
        if self.config.suffix.lower() not in (".yaml", ".yml") and not self.config.exists():
            raise HostError(f"A new config is YAML, so {self.config} needs to end in .yaml.")
        plan = plan.with_file(FilePlan(self.record, template=switches.record_text({}).encode()))
        return plan.with_file(FilePlan(self.config, template=_TEMPLATE.encode()))

    def _own_config(self, plan: Plan) -> Config:
        """Return what our config says by itself, with no client followed."""
        return Loader(PlannedFiles(plan).read, self.here, set()).load(self.config)

    def _dropping_the_clients_file(self) -> Iterator[Edit]:
        """Stop importing the client's file through `mcp_config`, now that it is followed."""
        named = self._plan.document(self.config).get("mcp_config") or []
        for item in named if isinstance(named, list) else [named]:
            if self.config.parent / os.path.expanduser(str(item)) == self.client.user_file:
                is_alone = not isinstance(named, list)
                yield self.config, Change("remove" if is_alone else "drop", ("mcp_config",), [item])

    def _exposing(self, names: Iterable[str]) -> Iterator[Edit]:
        exposed = self._own.code_execution.expose_mcp_tools
        hidden = [glob.escape(name) for name in names if not may_select_from(exposed, name)]
        keys = "code_execution", "sandbox_mcp_tools"
        if value_at(self._plan.document(self.config), keys) is None:
            keys = "code_execution", "expose_mcp_tools"
        yield self.config, self._adding(keys, hidden)

    def _adding(self, keys: tuple[str, ...], items: list[str]) -> Change:
        """Return a change that adds to a list, which may be written as a string or `false`."""
        old = value_at(self._plan.document(self.config), keys)
        if items and isinstance(old, str | bool):
            listed = [] if truth(old) is False else [each.strip() for each in one_or_many(old)]
            return Change("set", keys, list(dict.fromkeys([*listed, *items])))
        return Change("add", keys, items)


def _is_same_server(one: ServerConfig, other: ServerConfig) -> bool:
    return (one.command_line, one.url) == (other.command_line, other.url)
