"""Plans the changes to our own config, which all clients share."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from hermes_host.config.fields import one_or_many, truth
from hermes_host.config.following.switches import record_path, record_text
from hermes_host.config.models import Config
from hermes_host.config.rules import may_select_from
from hermes_host.errors import HostError
from hermes_host.frontends.setup.changes import Change, value_at
from hermes_host.frontends.setup.plan import Edit, FilePlan, Plan

CONFIG_TEMPLATE = """\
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


def first_plan(config: Path) -> Plan:
    """Return a plan that makes the config and its record of switches, unless they exist."""
    if config.suffix.lower() not in (".yaml", ".yml") and not config.exists():
        raise HostError(f"A new config is written as YAML, so {config} needs to end in .yaml.")
    plan = Plan().with_file(FilePlan(record_path(config), template=record_text({}).encode()))
    return plan.with_file(FilePlan(config, template=CONFIG_TEMPLATE.encode()))


def following(plan: Plan, config: Path, client: str, clients_file: Path) -> Iterator[Edit]:
    """Yield the edits that follow a client, and that stop importing its file by `mcp_config`."""
    yield _adding(plan, config, ("follow",), [client])
    named = plan.document(config).get("mcp_config") or []
    is_list = isinstance(named, list)
    for item in named if is_list else [named]:
        if config.parent / os.path.expanduser(str(item)) == clients_file:
            yield config, Change("drop" if is_list else "remove", ("mcp_config",), [item])


def exposing(plan: Plan, config: Path, loaded: Config, servers: Iterable[str]) -> Edit:
    """Return the edit that exposes those of the servers that the config does not select yet."""
    exposed = loaded.code_execution.expose_mcp_tools
    hidden = [glob.escape(name) for name in servers if not may_select_from(exposed, name)]
    keys = "code_execution", "sandbox_mcp_tools"
    if value_at(plan.document(config), keys) is None:
        keys = "code_execution", "expose_mcp_tools"
    return _adding(plan, config, keys, hidden)


def _adding(plan: Plan, config: Path, keys: tuple[str, ...], items: list[str]) -> Edit:
    """Return an edit that adds to a list, which may be written as a string or `false`."""
    old = value_at(plan.document(config), keys)
    if items and isinstance(old, str | bool):
        listed = [] if truth(old) is False else [each.strip() for each in one_or_many(old)]
        return config, Change("set", keys, list(dict.fromkeys([*listed, *items])))
    return config, Change("add", keys, items)
