"""Decides which of a client's direct servers to switch off, and plans the changes.

A switch can hide more than the server for which it is written, such as another project's server
with the same name or command. So the client's files are read twice for every project that we know
of: without any of our switches, and with those that we want. A switch is dropped if it hides a
server that we would not serve. A switch from an earlier run passes the same test, or is taken back.
"""

import json
import os
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hermes_host.config.following import accepted_reads, switches
from hermes_host.config.following.files import Files
from hermes_host.config.following.merging import Following, with_followed
from hermes_host.config.following.readers.table import read_client
from hermes_host.config.following.switches import Switch
from hermes_host.config.following.view import ClientView, FollowedServer
from hermes_host.config.loading import Loader
from hermes_host.config.models import Config, ServerConfig
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.errors import HostError
from hermes_host.frontends.setup import earlier, own_config, registration
from hermes_host.frontends.setup.changes import Change
from hermes_host.frontends.setup.clients import TOOL, ClientApp, Registration
from hermes_host.frontends.setup.journal import Journal
from hermes_host.frontends.setup.plan import FilePlan, Plan, PlannedFiles


@dataclass(frozen=True)
class ProjectServer:
    """A server as the client has it in one folder when none of our switches is written."""

    name: str
    folder: Path
    found: FollowedServer

    @property
    def key(self) -> str:
        """What tells it from its namesakes. A server of the user's has one key in all projects."""
        return " ".join(accepted_reads.identity(self.name, self.found).values())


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
        self._left_direct: dict[str, str] = {}
        """Why a server stays direct although it has a switch, by its key."""
        self._reads: list[dict[str, Any]] = []
        self._views: dict[tuple[frozenset[Switch], Path], ClientView] = {}

        plan = own_config.first_plan(config)
        self.conversion = earlier.convert(client, self.journal, config, plan)
        copies = self._own_config(plan).mcp_servers if self.conversion.released else {}
        self._copies = {name: copies[name] for name in self.conversion.released if name in copies}
        plan = self.conversion.plan
        edits = own_config.following(plan, config, client.name, client.user_file)
        self._plan = plan.with_edits(edits)
        self._own = self._own_config(self._plan)
        self._recorded = self._recorded_switches()
        self._folders = self._known_folders()

        name, entry = registration.own_entry(client, self._plan)
        command = registration.command_for(client, config, entry)
        self.ours = Registration(name, command, [], registration.is_sandboxed(self._own))
        if client.filters_variables:
            variables = self._variables(self._views_without_switches())
            self.ours = replace(self.ours, variables=variables)
        self._plan = registration.register(client, self._plan, self.ours)
        self._views.clear()
        self._bare = self._views_without_switches()
        self._distinct = {self._situation(f): f for f in reversed(self._bare)}.values()
        """One folder for each different set of servers. Most projects have only the user's."""
        self.redactor = Redactor()
        configs = (s.found.config for folder in self._distinct for s in self._servers_in(folder))
        self.redactor.learn_config(Config(mcp_servers={str(n): c for n, c in enumerate(configs)}))

        self.servers = self._servers_in(self.here)
        """This project's servers, and those of the user's that its namesakes hide here."""
        self.servers += [each for each in self._servers_in(self.home) if self._is_shadowed(each)]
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

    def decide(self) -> tuple[frozenset[Switch], dict[str, str]]:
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
        views = [self._view(chosen, folder) for folder in self._distinct]
        names = {n for view in views for n, s in view.servers.items() if s.state == "served"}
        listed = json.loads(switches.record_text({"": chosen}))["clients"][""]
        edits = [
            (self.record, Change("set", ("clients", self.client.name), listed)),
            (self.record, Change("add", (accepted_reads.KEY, self.client.name), self._reads)),
            own_config.exposing(self._plan, self.config, self._own, sorted(names)),
        ]
        plan = self._switched(chosen).with_edits(edits)
        return plan.with_private({s.file for s in chosen - self._recorded if self._has_secret(s)})

    def loaded(self, plan: Plan, folder: Path) -> Config:
        """Return the config that the client's host would have in a folder. Raises ConfigError."""
        following = Following(replace(self.client.start, folder=folder), self.client.name)
        own = self._own_config(plan)
        return with_followed(own, following, PlannedFiles(plan), self.record)[0]

    def carry_out(self, files: list[FilePlan]) -> None:
        notes = self.journal.notes
        notes.projects = list(dict.fromkeys([*notes.projects, str(self.here)]))
        for server in self.servers:
            notes.left_direct.pop(server.key, None)
        notes.left_direct |= self._left_direct
        self.journal.carry_out(files)

    def _is_shadowed(self, server: ProjectServer) -> bool:
        """Whether a namesake with another switch wins here over a server of the user's."""
        winner = self._bare[self.here].servers.get(server.name)
        if winner is None or winner.switch == server.found.switch:
            return False
        return ProjectServer(server.name, self.here, winner).key != server.key

    def _situation(self, folder: Path) -> Hashable:
        """Return all that decides whether a switch would do harm in a folder."""
        servers = tuple(
            (each.key, each.found.switch, each.found.reason, each.found.config.problem)
            for each in self._servers_in(folder)
        )
        return servers, self._obstacle(folder, self._bare[folder])

    def _has_secret(self, switch: Switch) -> bool:
        """Whether writing a switch would add a secret, as in a server's arguments, to a file."""
        text = json.dumps(switch.value, ensure_ascii=False)
        return switch.is_list_item and self.redactor.text(text) != text

    def _harmful(self, chosen: frozenset[Switch]) -> Iterator[tuple[Switch, str]]:
        """Yield each switch that hides a server which we would not serve, with the reason."""
        for folder in self._distinct:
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
        switch = server.found.switch
        if switch and self._has_secret(switch) and Files().repository_root(switch.file.resolve()):
            return (
                f"its switch would put a secret in {switch.file}, which is in a git repository; "
                "give the secret as ${NAME} in the server's entry"
            )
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
        return frozenset(filter(self._may_be_written, moved))

    def _may_be_written(self, switch: Switch) -> bool:
        if switch.file.exists():
            return self.client.has(self._plan, switch)
        # If the whole project is gone, it may have moved, and its file has the switch still.
        folder = switch.file.parent
        return not (folder.parent if folder.name.startswith(".") else folder).exists()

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

    def _own_config(self, plan: Plan) -> Config:
        """Return what our config says by itself, without the followed clients."""
        return Loader(PlannedFiles(plan).read, self.here, set()).load(self.config)


def _is_same_server(one: ServerConfig, other: ServerConfig) -> bool:
    return (one.command_line, one.url) == (other.command_line, other.url)
