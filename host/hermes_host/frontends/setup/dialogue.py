"""Leads the user through `setup`: reports what was found, shows the changes and asks to go on."""

import asyncio
import json
import shlex
from pathlib import Path

import click

from hermes_host.config.models import CodeExecution, Config
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.config.source import default_config_path, find_config
from hermes_host.errors import HostError
from hermes_host.frontends.cli_common import printable, warn
from hermes_host.frontends.setup.changes import Change
from hermes_host.frontends.setup.clients import ClientApp, all_clients
from hermes_host.frontends.setup.finding import ClientFiles, FoundServer, config_named_by
from hermes_host.frontends.setup.journal import FilePlan, Journal, read_if_there
from hermes_host.frontends.setup.probing import ServerProbe, probe_servers
from hermes_host.frontends.setup.registration import sandbox_problem
from hermes_host.frontends.setup.takeover import Takeover
from hermes_host.storage.folders import users_workspace
from hermes_stubs.text import aligned, shorten

_SPELLINGS = {
    "claude": "claude-code",
    "gemini-cli": "gemini",
    "vs-code": "vscode",
    "code": "vscode",
}


class Dialogue:
    """One run of `setup`. It prompts only if neither `--yes` nor `--dry-run` was given."""

    def __init__(self, *, yes: bool, dry_run: bool) -> None:
        self._asks = not (yes or dry_run)
        self._yes, self._dry_run = yes, dry_run

    def client(self, name: str | None, *, undo: bool) -> ClientApp:
        """Return the named client, or else the one that is found. Raises HostError."""
        clients = all_clients(Path.cwd())
        if name is not None:
            name = name.strip().lower().replace("_", "-").replace(" ", "-")
            if found := clients.get(_SPELLINGS.get(name, name)):
                return found
            raise HostError(f"There is no client {name!r}. Name one of {', '.join(clients)}.")
        if undo:
            present = [name for name in clients if Journal(name).steps()]
        else:
            present = [n for n, c in clients.items() if any(p.path.exists() for p in c.places)]
        if len(present) > 1 and self._asks:
            return clients[click.prompt("Which client", type=click.Choice(present))]
        if len(present) == 1:
            return clients[present[0]]
        if present:
            raise HostError(f"Several clients were found. Name one of {', '.join(present)}.")
        if undo:
            raise HostError("There is nothing to undo.")
        raise HostError(f"No client's files were found. Name one of {', '.join(clients)}.")

    def set_up(self, client: ClientApp, config: Path | None) -> None:
        """Plan the move of the client's servers, show the plan, and carry it out if agreed."""
        files = ClientFiles(client)
        plan = Takeover(files, _config_for(files, config))
        servers = sorted(files.direct_servers(), key=lambda s: s.place.project is not None)
        servers, unstarted = self._confirm_project_servers(servers)
        names = [plan.take(server) for server in servers]
        config_now = plan.loaded()
        wanted = [n for n in dict.fromkeys([*plan.copied, *names]) if n in config_now.mcp_servers]
        started = [name for name in wanted if plan.taken.get(name) not in unstarted]
        _say(f"{client.title}: {len(servers)} direct, {len(plan.copied)} behind hermes-kernel.")
        if started:
            _say("Starting them, to list their tools. No tool is called.\n")
        probes = asyncio.run(probe_servers(config_now, started, is_for_real=not self._dry_run))
        for name, found in probes.items():
            self._report(name, found, plan, config_now)
        moving = [
            s
            for s, n in zip(servers, names, strict=True)
            if not probes.get(n, ServerProbe()).failure
        ]
        plans = [each for each in plan.files(moving) if _effective_changes(each)]
        warn(*plan.loaded().warnings, client.caveat)
        if config_now.code_execution.launcher.type == "local":
            warn(sandbox_problem(config_now))
        if not plans:
            _say("Nothing needs changing.")
            return
        _say("\nThe changes:")
        for each in plans:
            _show(each, is_copy=each.path == plan.copy)
        if self._agrees("Make them?"):
            journal = Journal(client.name)
            journal.carry_out(plans)
            _conclude(client, plan, journal)

    def undo(self, client: ClientApp) -> None:
        """Show what undoing the setup would change, and do it if agreed."""
        journal = Journal(client.name)
        files = journal.undone()
        if not files:
            _say(f"There is nothing to undo for {client.title}.")
            return
        for path, (content, is_exact) in files.items():
            if is_exact:
                _say(f"{path}: {'remove it' if content is None else 'restore it'}")
            elif content is None:
                _say(f"{path}: it has been deleted since. Its backup is in {journal.folder}")
            else:
                _say(f"{path}: take back what setup changed, and keep the later edits")
        if self._agrees("Undo these?"):
            journal.undo()
            _say(f"Done. Restart {client.title}.")

    def _agrees(self, question: str) -> bool:
        if self._dry_run:
            _say("\nThis was a dry run, so nothing was changed.")
            return False
        if not (self._yes or _prompt(f"\n{question} [y/N]") in ("y", "yes")):
            raise click.ClickException("Nothing was changed. Use --yes to skip the prompts.")
        return True

    def _confirm_project_servers(
        self, servers: list[FoundServer]
    ) -> tuple[list[FoundServer], list[FoundServer]]:
        """Return the servers to take over, and those among them that must not be started.

        A stranger may have written a project's files, so its servers start only if the user agrees.
        """
        in_project = [server for server in servers if server.place.project]
        if not in_project:
            return servers, []
        _say("These belong to this project. Behind hermes-kernel, every project would have them:")
        for server in in_project:
            redactor = Redactor()
            entry = {"command": "-", "args": server.command_line}
            redactor.learn_config(Config.model_validate({"mcp_servers": {"-": entry}}))
            runs = redactor.text(shlex.join(server.command_line)) or "a URL"
            _say(f"  {server.name}: {runs} ({server.place.path})")
        if self._asks and _prompt("Start them, and take them over? [y/N]") not in ("y", "yes"):
            return [server for server in servers if server not in in_project], []
        return servers, in_project if self._dry_run and not self._yes else []

    def _report(self, name: str, found: ServerProbe, plan: Takeover, config: Config) -> None:
        """Print what a server offers, and update the plan with its failure or its chosen reads."""
        server = plan.taken.get(name)
        entry = config.mcp_servers[name]
        title = f"{name} (renamed from {server.name})" if server and server.name != name else name
        if found.failure:
            _say(f"{title}: unavailable: {found.failure}.")
            if server is not None:
                _say("  It stays direct, outside the gate. Fix that, and run setup again.")
                # A server with a URL is still copied, because it may only need `login`.
                if entry.problem or not entry.url:
                    del plan.taken[name]
            return
        counts = {
            "run unasked": found.unasked,
            "ask first": found.asking,
            "are refused": found.refused,
        }
        parts = ", ".join(f"{len(tools)} {words}" for words, tools in counts.items() if tools)
        total = sum(map(len, counts.values()))
        _say(f"{title}: {total} tools: {parts}" if total else f"{title}: no tools")
        if found.likely_reads:
            _say("  These may only read, going by their names:")
            rows = [(tool, shorten(about, 70)) for tool, about in found.likely_reads.items()]
            _say("\n".join(f"    {line}" for line in aligned(rows)))
            plan.reads[name] = self._choose_reads(list(found.likely_reads))

    def _choose_reads(self, tools: list[str]) -> list[str]:
        if not self._asks:
            _say("  To mark them as read-only, run setup with no flags and confirm them.")
            return []
        answer = _prompt("  Let them run unasked? [y] all  [c] choose  [N] none")
        if answer in ("c", "choose"):
            return [tool for tool in tools if _prompt(f"    {tool}? [y/N]") in ("y", "yes")]
        return tools if answer in ("y", "yes") else []


def _config_for(files: ClientFiles, given: Path | None) -> Path:
    """Return the config file to use. Raises HostError if the choice is unsafe or conflicts."""
    own = files.own_entry()
    in_use = own and config_named_by(own[1])
    config = (given or in_use or find_config() or default_config_path()).expanduser().absolute()
    if in_use and in_use != config:
        raise HostError(f"{files.client.title} runs hermes-kernel on {in_use}. Leave out --config.")
    workspace = users_workspace(CodeExecution(), Path.cwd())
    if workspace and config.resolve().is_relative_to(workspace.resolve()):
        raise HostError(
            f"{config} lies in this folder, where cells could write it. Give a --config outside "
            "it, or run setup in your project's folder."
        )
    if config in files.documents:
        raise HostError(f"{config} is the client's own file. Give another --config.")
    return config


def _effective_changes(plan: FilePlan) -> list[Change]:
    file = plan.edited(read_if_there(plan.path))
    file.content()  # An unsafe edit raises here, before anything is shown.
    return file.made


def _show(plan: FilePlan, *, is_copy: bool) -> None:
    """Print a file's changes. A server's entry is shown only by name, since it may hold secrets."""
    is_new = not plan.path.exists()
    new_mark = " (new)" if is_new else ""
    private_mark = ", readable only by you" if is_copy else ""
    _say(f"\n{plan.path}{new_mark}{private_mark}")
    if is_new and plan.template:
        lines = plan.edited(None).content().decode().splitlines()
        _say("\n".join(f"  | {line}".rstrip() for line in lines))
        return
    for change in _effective_changes(plan):
        key = ".".join(change.keys)
        value = json.dumps(change.value, ensure_ascii=False)
        words = {"add": f"add {value[1:-1]} to {key}", "drop": f"take {value[1:-1]} out of {key}"}
        words["remove"] = f"remove {key}, which has no switch to turn it off"
        if is_copy and len(change.keys) > 1:
            _say(f"  copy {key}")
        else:
            _say("  " + words.get(change.action, f"set {key} to {value}"))


def _conclude(client: ClientApp, plan: Takeover, journal: Journal) -> None:
    flag = (
        "" if plan.config == default_config_path() else f" --config {shlex.quote(str(plan.config))}"
    )
    _say(f"\nDone. Restart {client.title}, which then has the tool execute_code.")
    settings = plan.loaded().code_execution
    if settings.grants.otherwise != "ask" or not settings.approval_inbox:
        _say(
            "Your config's policy was kept. To be asked about writes, set grants.otherwise: ask "
            "and approval_inbox: true under code_execution."
        )
    if settings.workspace is not None and not settings.read_only:
        _say(
            f"Your config names a workspace, so cells change files in {settings.workspace} without "
            "asking. To be asked, remove code_execution.workspace."
        )
    rows = [
        (f"  hermes-kernel ui{flag}", "answer questions, and see what ran"),
        (f"  hermes-kernel doctor{flag}", "see what can be called"),
        (
            f"  hermes-kernel setup {client.name} --undo",
            f"go back; backups are in {journal.folder}",
        ),
    ]
    _say("\n".join(aligned(rows)))


def _prompt(question: str) -> str:
    return str(click.prompt(question, default="", show_default=False)).strip().lower()


def _say(text: str) -> None:
    click.echo(printable(text))
