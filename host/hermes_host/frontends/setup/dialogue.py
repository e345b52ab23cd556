"""Leads the user through `setup`: reports what was found, shows the changes and asks to go on."""

import asyncio
import json
import shlex
from collections.abc import Collection
from pathlib import Path

import click

from hermes_host.config.following.start import Start
from hermes_host.config.models import CodeExecution
from hermes_host.config.source import default_config_path, find_config
from hermes_host.errors import HostError
from hermes_host.frontends.cli_common import printable, warn
from hermes_host.frontends.setup.clients import CLIENTS, ClientApp
from hermes_host.frontends.setup.earlier import config_of, copy_path
from hermes_host.frontends.setup.journal import Journal
from hermes_host.frontends.setup.plan import FilePlan, Plan
from hermes_host.frontends.setup.probing import Listing, count_tools, likely_reads, probe_servers
from hermes_host.frontends.setup.registration import (
    check_program,
    config_named_by,
    own_entry,
    sandbox_problem,
)
from hermes_host.frontends.setup.takeover import ProjectServer, Takeover
from hermes_host.frontends.setup.writing import read_if_there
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
        clients = {name: app(Start.here()) for name, app in CLIENTS.items()}
        if name is not None:
            name = name.strip().lower().replace("_", "-").replace(" ", "-")
            if found := clients.get(_SPELLINGS.get(name, name)):
                return found
            raise HostError(f"There is no client {name!r}. Name one of {', '.join(clients)}.")
        if undo:
            present = [name for name in clients if Journal(name).steps]
        else:
            present = [n for n, c in clients.items() if c.user_file.exists()]
        if len(present) > 1 and self._asks:
            return clients[click.prompt("Which client", type=click.Choice(present))]
        if len(present) == 1:
            return clients[present[0]]
        if present:
            raise HostError(f"Several clients were found. Name one of {', '.join(present)}.")
        if undo:
            raise HostError("There is nothing to undo.")
        raise HostError(f"No client's files were found. Name one of {', '.join(clients)}.")

    def set_up(self, client: ClientApp, config: Path | None, keep: Collection[str]) -> None:
        """Plan the move of the client's servers, show the plan, and carry it out if agreed."""
        check_program()
        takeover = Takeover(client, _config_for(client, config))
        takeover.keep(keep)
        _say(f"Servers that {client.title} has in {takeover.here}: {len(takeover.servers)}.")
        listings = self._try_servers(takeover)
        plan = takeover.planned()
        loaded = takeover.loaded(plan, takeover.here)
        _summarize(takeover, plan, listings)
        warn(*loaded.warnings, *takeover.warnings, client.caveat)
        if loaded.code_execution.launcher.type == "local":
            warn(sandbox_problem(loaded))
        _say_what_is_not_asked(loaded.code_execution)
        files = list(plan.effective())
        if not files:
            _say("Nothing needs changing.")
            if not self._dry_run:
                takeover.carry_out([])
            return
        _say("\nThe changes:")
        for file in files:
            _show(file, takeover)
        if self._agrees("Make them?"):
            takeover.carry_out(files)
            _conclude(takeover)

    def undo(self, client: ClientApp) -> None:
        """Show what undoing the setup would change, and do it if agreed."""
        journal = Journal(client.name)
        if not journal.steps:
            _say(f"There is nothing to undo for {client.title}.")
            return
        journal.follow_moves(client.start.folder)
        heirs = journal.leave_shared_settings(Journal(n) for n in CLIENTS if n != client.name)
        for path in journal.paths:
            content, is_exact = journal.undone(path, read_if_there(path))
            if is_exact:
                _say(f"{path}: {'remove it' if content is None else 'restore it'}")
            elif content is None:
                _say(f"{path}: it has been deleted or moved. Its backup is in {journal.folder}")
            else:
                _say(f"{path}: take back what setup changed, and keep the later edits")
        if self._agrees("Undo these?"):
            journal.undo(heirs)
            _say(f"Done. Restart {client.title}. The backups stay in {journal.folder}")

    def _agrees(self, question: str) -> bool:
        if self._dry_run:
            _say("\nThis was a dry run, so nothing was changed.")
            return False
        if not (self._yes or _prompt(f"\n{question} [y/N]") in ("y", "yes")):
            raise click.ClickException("Nothing was changed. Use --yes to skip the prompts.")
        return True

    def _try_servers(self, takeover: Takeover) -> dict[str, Listing]:
        """Start the servers that could go behind the gate, and return their tools by their keys.

        One that fails stays direct. Of the others, the user may accept tools as read-only.
        """
        unstarted = self._confirm_project_servers(takeover)
        plan, (_, reasons) = takeover.planned(), takeover.decide()
        servers = [s for s in takeover.servers if s.key not in reasons and s not in unstarted]
        if servers:
            _say("Starting them, to list their tools. No tool is called.")
        listings = {}
        for folder in dict.fromkeys(server.folder for server in servers):
            config = takeover.loaded(plan, folder)
            named = {server.name: server for server in servers if server.folder == folder}
            probes = asyncio.run(probe_servers(config, named, is_for_real=not self._dry_run))
            for name, found in probes.items():
                if isinstance(found, str):
                    takeover.leave_direct(named[name], f"it did not start: {found}")
                    continue
                listings[named[name].key] = found
                if reads := likely_reads(config, name, found):
                    _say(f"\nThese tools of {name} may only read, going by their names:")
                    rows = [(tool, shorten(about, 70)) for tool, about in reads.items()]
                    _say("\n".join(f"    {line}" for line in aligned(rows)))
                    takeover.accept_reads(named[name], self._choose_reads(list(reads)))
        return listings

    def _confirm_project_servers(self, takeover: Takeover) -> list[ProjectServer]:
        """Return the servers that must not be started.

        A stranger may have written a project's files. If the client does not record which projects
        the user trusts, their servers start only after a yes.
        """
        if takeover.client.records_trust:
            return []
        _, reasons = takeover.decide()
        servers = [
            each
            for each in takeover.servers
            if takeover.is_the_projects(each)
            and not (takeover.is_behind_us(each) or each.key in reasons)
        ]
        if not servers:
            return []
        _say("These come from this project's files:")
        for each in servers:
            runs = takeover.redactor.text(shlex.join(each.found.config.command_line)) or "a URL"
            _say(f"  {each.name}: {runs} ({each.found.file})")
        if self._asks and _prompt("Start them, and take them over? [y/N]") not in ("y", "yes"):
            for each in servers:
                takeover.leave_direct(each, "you did not let it start")
        return [] if self._yes or self._asks else servers

    def _choose_reads(self, tools: list[str]) -> list[str]:
        if not self._asks:
            _say("  To mark them as read-only, run setup in a terminal without --yes.")
            return []
        answer = _prompt("  Let them run unasked? [y] all  [c] choose  [N] none")
        if answer in ("c", "choose"):
            return [tool for tool in tools if _prompt(f"    {tool}? [y/N]") in ("y", "yes")]
        return tools if answer in ("y", "yes") else []


def _config_for(client: ClientApp, given: Path | None) -> Path:
    """Return the config file to use. Raises HostError if the choice is unsafe or conflicts."""
    in_use = config_named_by(own_entry(client, Plan())[1]) or config_of(Journal(client.name))
    config = (given or in_use or find_config() or default_config_path()).expanduser().absolute()
    if in_use and in_use != config:
        raise HostError(f"{client.title} runs hermes-kernel on {in_use}. Leave out --config.")
    workspace = users_workspace(CodeExecution(), Path.cwd())
    if workspace and config.resolve().is_relative_to(workspace.resolve()):
        raise HostError(
            f"{config} lies in this folder, where cells could write it. Give a --config outside "
            "it, or run setup in your project's folder."
        )
    if config == client.user_file:
        raise HostError(f"{config} is the client's own file. Give another --config.")
    return config


def _summarize(takeover: Takeover, plan: Plan, listings: dict[str, Listing]) -> None:
    """Print what becomes of each server, with its tools counted under the final config."""
    _, reasons = takeover.decide()
    _say("")
    for old, new in takeover.moves.items():
        _say(f"{old} has moved to {new}.")
    for server in takeover.servers:
        title = server.name if server.folder == takeover.here else f"{server.name} (elsewhere)"
        if server.key in reasons:
            verb = "is handed back and is" if takeover.is_behind_us(server) else "stays"
            _say(f"{title}: {verb} direct, outside the gate: {reasons[server.key]}.")
        elif server.key in listings:
            config = takeover.loaded(plan, server.folder)
            counts = count_tools(config, server.name, listings[server.key])
            parts = ", ".join(f"{count} {words}" for words, count in counts.items() if count)
            _say(
                f"{title}: {sum(counts.values())} tools: {parts}" if parts else f"{title}: no tools"
            )
        else:
            _say(f"{title}: goes behind the gate. It was not started.")
    for name, why in takeover.servers_that_are_off().items():
        _say(f"{name}: is off, and stays so: {why}.")
    for name in takeover.conversion.edited:
        copy = copy_path(takeover.config, takeover.client.name)
        _say(
            f"{name}: stays a copy in {copy}, which every project has, because you have edited it "
            "or its settings. To have it followed, move your edits to the client's entry, turn "
            "that on, delete the copy and run setup again."
        )


def _show(file: FilePlan, takeover: Takeover) -> None:
    """Print a file's changes. A server's entry is shown only by name, since it may hold secrets."""
    before = read_if_there(file.path)
    after, made, _ = file.applied_to(before)
    private = (
        ", made readable only by you, since a switch holds a secret" if file.is_private else ""
    )
    _say(f"\n{file.path}{' (new)' if before is None else ''}{private}")
    if file.path == takeover.record:
        _say("  note which servers are off for hermes-kernel, and the reads that you accept")
    elif after is None:
        _say("  delete it")
    elif before is None and file.template:
        _say("\n".join(f"  | {line}".rstrip() for line in after.decode().splitlines()))
    else:
        for change in made:
            key = ".".join(change.keys)
            value = takeover.redactor.text(json.dumps(change.value, ensure_ascii=False))
            if change.action in ("add", "drop"):
                words = "add {} to {}" if change.action == "add" else "take {} out of {}"
                _say("  " + words.format(value[1:-1], key))
            elif change.action.startswith("remove"):
                _say(f"  remove {key}")
            elif isinstance(change.value, dict) and takeover.ours.name not in change.keys:
                _say(f"  set {key}")
            else:
                _say(f"  set {key} to {value}")


def _say_what_is_not_asked(settings: CodeExecution) -> None:
    """Say where a config that the user already had differs from the one that setup writes."""
    if settings.grants.otherwise != "ask" or not settings.approval_inbox:
        _say(
            "Your config's policy is kept. To be asked about writes, set grants.otherwise: ask "
            "and approval_inbox: true under code_execution."
        )
    if settings.workspace is not None and not settings.read_only:
        _say(
            f"Your config names a workspace, so cells change files in {settings.workspace} without "
            "asking. To be asked, remove code_execution.workspace."
        )


def _conclude(takeover: Takeover) -> None:
    client, journal, config = takeover.client, takeover.journal, takeover.config
    flag = "" if config == default_config_path() else f" --config {shlex.quote(str(config))}"
    _say(f"\nDone. Restart {client.title}, which then has the tool execute_code.")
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
