"""Tells `doctor` which servers of each client are direct, and whether `setup` should run again."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from hermes_host.config.following.start import Start
from hermes_host.errors import HostError
from hermes_host.frontends.setup import registration
from hermes_host.frontends.setup.clients import CLIENTS, ClientApp
from hermes_host.frontends.setup.earlier import config_of
from hermes_host.frontends.setup.journal import Journal
from hermes_host.frontends.setup.plan import Plan
from hermes_host.frontends.setup.takeover import Takeover
from hermes_stubs.text import one_line

_ADVICE = {
    "copies": "It was set up by an earlier version, which copied its servers for every project.",
    "unregistered": "It has no entry for hermes-kernel, so its agent has none of the served tools.",
    "stale_command": "Its entry for hermes-kernel does not run this installation.",
    "variables": "Its entry for hermes-kernel does not pass on a variable that a server needs.",
    "moved": "This project has moved since it was set up.",
    "hand_back": "A server can no longer be followed, and should be direct again.",
    "new_server": "A server is direct, and may be able to go behind the gate.",
}
"""Each reason for which `setup` should be run again."""


def check_clients(config: Path, followed: Collection[str]) -> list[dict[str, Any]]:
    """Return the facts of each client that has been set up with this config, for this project."""
    rows = []
    for name in CLIENTS:
        row: dict[str, Any] = {"name": name, "direct": {}, "off": {}, "hand_back": {}}
        row["run_setup"] = []
        try:
            if config_of(Journal(name)) == config:
                rows.append(row | {"run_setup": ["copies"]})
            elif name in followed:
                rows.append(row | _check(CLIENTS[name](Start.here()), config))
        except HostError as error:
            rows.append(row | {"error": str(error)})
    return rows


def client_lines(row: dict[str, Any]) -> Iterator[str]:
    """Yield one client's facts as text for a person."""
    name = row["name"]
    yield f"{name}: {row.get('error', 'set up')}"
    for key, words in (("direct", "is direct"), ("off", "is off"), ("hand_back", "is not usable")):
        yield from (f"  {one_line(server)} {words}: {why}." for server, why in row[key].items())
    yield from (f"  {_ADVICE[reason]}" for reason in row["run_setup"])
    if row["run_setup"]:
        yield f"  Run `hermes-kernel setup {name}`."


def _check(client: ClientApp, config: Path) -> dict[str, Any]:
    takeover = Takeover(client, config)
    _, reasons = takeover.decide()
    _, entry = registration.own_entry(client, Plan())
    wanted = client.entry(takeover.ours)
    here = [server for server in takeover.servers if server.folder == takeover.here]
    served = [server for server in here if takeover.is_behind_us(server)]
    tried = takeover.journal.notes.left_direct
    reasons_before = {key: f"when setup last ran, {why}" for key, why in tried.items()}
    new = "setup has not switched it off"
    direct = {s.name: (reasons_before | reasons).get(s.key, new) for s in here if s not in served}
    found = {
        "unregistered": not entry,
        "stale_command": entry and any(entry.get(k) != wanted.get(k) for k in ("command", "args")),
        "variables": entry
        and any(set(wanted.get(k, ())) - set(entry.get(k, ())) for k in ("env", "env_vars")),
        "moved": takeover.moves,
        "hand_back": any(server.key in reasons for server in served),
        "new_server": new in direct.values(),
    }
    return {
        "direct": direct,
        "off": takeover.servers_that_are_off(),
        "hand_back": {s.name: reasons[s.key] for s in served if s.key in reasons},
        "run_setup": [reason for reason, applies in found.items() if applies],
    }
