"""Converts a set-up that copied the client's servers to `servers/CLIENT.json` beside the config.

The copies and the rules that were copied with them go, and the direct entries come back, so that
they can be followed like any others. A copy that the user has worked on stays as it is.
"""

import json
import re
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from hermes_host.config.fields import one_or_many
from hermes_host.frontends.setup.changes import Change, value_at
from hermes_host.frontends.setup.clients import CLIENTS, ClientApp
from hermes_host.frontends.setup.journal import Journal, Step, digest
from hermes_host.frontends.setup.plan import Edit, FilePlan, Plan

_SWITCH_LISTS = ("deniedMcpServers", "disabledMcpServers", "disabledMcpjsonServers", "excluded")


@dataclass
class Conversion:
    """The plan that takes the copies away, and what became of each one."""

    plan: Plan
    released: dict[str, list[str]] = field(default_factory=dict)
    """The copies that go, by their names in our config, each with its `read_only_tools`."""
    edited: list[str] = field(default_factory=list)
    """The copies that stay. Their direct entries stay off."""


def copy_path(config: Path, client: str) -> Path:
    return config.parent / "servers" / f"{client}.json"


def config_of(journal: Journal) -> Path | None:
    """Return the config beside which servers were copied, unless that has been converted."""
    for step in journal.steps:
        if step.copies and any(change.keys == ("mcp_config",) for change in step.inverse_changes):
            return Path(step.path)
    return None


def is_copy_of(copy: str, original: str) -> bool:
    """Whether a copy may be of that server. One whose name was taken was given a suffix."""
    return copy == original or copy.startswith(f"{original}-")


def convert(client: ClientApp, journal: Journal, config: Path, plan: Plan) -> Conversion:
    """Plan the conversion. With no such set-up, the plan stays as it is."""
    steps = [step for step in journal.steps if step.copies]
    if not steps:
        return Conversion(plan)
    copy = copy_path(config, client.name)
    copies = plan.document(copy).get(client.section) or {}
    undoing = [(Path(s.path), change) for s in reversed(steps) for change in s.inverse_changes]
    theirs = [(p, change) for p, change in undoing if p not in (config, copy) and p.exists()]
    originals = {name for _, change in theirs for name in _switched_off_by(change)}

    rules = _copied_rules(config, undoing)
    settings = plan.with_edits(rules).document(config)
    is_intact = _is_as_written(plan, journal, [s for s in steps if s.path == str(copy)])
    entries = [] if is_intact else _original_entries(client, plan, journal, steps)
    edited = {
        name
        for name, entry in copies.items()
        if not (is_intact or any(_is_unchanged(entry, each) for each in entries))
        or _config_relies_on(name, settings, is_renamed=name not in originals)
        or not any(is_copy_of(name, original) for original in originals)
    }
    # One switch may hide several servers of a name, so their copies all stay or all go.
    staying = {each for each in originals if any(is_copy_of(name, each) for name in edited)}
    edited |= {name for name in copies if any(is_copy_of(name, each) for each in staying)}
    released = [name for name in copies if name not in edited]
    # A server whose copy the user has deleted stays off.
    freed = {each for each in originals if any(is_copy_of(name, each) for name in released)}

    edits = [(path, part) for path, change in theirs for part in _only_for(freed, change)]
    others = [copy_path(config, name) for name in CLIENTS if name != client.name]
    shared = {name for path in others for each in plan.document(path).values() for name in each}
    reads = {}
    for name in released:
        keys = "mcp_servers", name
        reads[name] = list(one_or_many(value_at(settings, [*keys, "read_only_tools"], [])))
        if name not in shared:
            edits += [(config, Change("remove", keys))]
            edits += [(config, Change("remove_if_empty", keys[:1]))]
            for path, change in rules:
                own = [rule for rule in change.value if rule.startswith(f"{name}/")]
                edits += [(path, replace(change, value=own))]
                edits += [(path, Change("remove_if_empty", change.keys))]
    if edited:
        edits += [(copy, Change("remove", (client.section, name))) for name in released]
        return Conversion(plan.with_edits(edits), reads, sorted(edited))
    edits.append((config, Change("drop", ("mcp_config",), [f"servers/{copy.name}"])))
    return Conversion(plan.with_edits(edits).with_file(FilePlan(copy, is_deleted=True)), reads)


def _switched_off_by(undo: Change) -> list[str]:
    """Return the servers that an inverse change would make direct again."""
    if undo.action == "drop" and undo.keys[-1] in _SWITCH_LISTS:
        return [value_at(item, ["serverName"], item) for item in undo.value]
    if undo.keys[-1] == "enabled" and undo.value is not False:
        return [undo.keys[-2]]
    return [undo.keys[-1]] if undo.action == "set_if_absent" else []


def _only_for(names: set[str], undo: Change) -> list[Change]:
    """Return the part of an inverse change that makes these servers direct again."""
    servers = _switched_off_by(undo)
    if not names.intersection(servers):
        return []
    if undo.action != "drop":
        return [undo]
    items = [item for item, name in zip(undo.value, servers, strict=True) if name in names]
    return [replace(undo, value=items), Change("remove_if_empty", undo.keys)]


def _copied_rules(config: Path, undoing: list[Edit]) -> list[Edit]:
    """Return the edits that take the client's rules out of our config's grants."""
    return [
        (path, change)
        for path, change in undoing
        if (path, change.action, change.keys[:2]) == (config, "drop", ("code_execution", "grants"))
    ]


def _config_relies_on(name: str, settings: dict[str, Any], *, is_renamed: bool) -> bool:
    """Whether the user has written settings that would not hold for the followed server."""
    if set(value_at(settings, ["mcp_servers", name]) or ()) - {"read_only_tools"}:
        return True
    grants = json.dumps(value_at(settings, ["code_execution", "grants"]), default=str)
    return is_renamed and re.search(re.sub(r"\W", ".", name), grants) is not None


def _is_as_written(plan: Plan, journal: Journal, steps: list[Step]) -> bool:
    """Whether nobody but `setup` has ever changed the file that these steps wrote."""
    if not steps or digest(plan.content(Path(steps[-1].path))) != steps[-1].written:
        return False
    return all(
        later.backup and digest(plan.content(journal.folder / later.backup)) == earlier.written
        for earlier, later in pairwise(steps)
    )


def _original_entries(
    client: ClientApp, plan: Plan, journal: Journal, steps: list[Step]
) -> list[Any]:
    """Return the entries in the client's files, both as they are and as they were backed up."""
    written = [Path(step.path) for step in steps if Path(step.path).parent.name != "servers"]
    paths = [*written, *(path.parent.parent / ".mcp.json" for path in written)]
    backed_up = [step.backup for step in steps if step.backup and Path(step.path) in written]
    documents = [plan.document(p) for p in (*paths, *(journal.folder / b for b in backed_up))]
    documents += [each for d in documents for each in (d.get("projects") or {}).values()]
    return [e for d in documents for e in (value_at(d, [client.section]) or {}).values()]


def _is_unchanged(copy: Any, original: Any) -> bool:
    """Whether a copy says what the original does. A project's copy was given a `cwd`."""
    if not (isinstance(copy, dict) and isinstance(original, dict)):
        return False
    added = {"cwd": copy["cwd"]} if "cwd" in copy else {}
    return copy | {"enabled": True} == added | original | {"enabled": True}
