"""One call before the pure gate."""

from hermes_host import Config
from hermes_host.policy import gate
from hermes_host.policy.budget import Ticket
from hermes_host.policy.matching import CallArguments
from hermes_host.policy.tool_policy import ToolFacts
from hermes_host.policy.urls import has_url_formats
from hermes_host.sandbox.paths import real_for_any_process
from hermes_stubs.spec import ToolId

READS = ToolFacts(ToolId("s", "f"), "mcp__s__f", read_only=True)
WRITES = ToolFacts(ToolId("s", "w"), "mcp__s__w", read_only=False)


def config(entry=None, **settings):
    servers = {"s": {"command": "x", **(entry or {})}}
    return Config(mcp_servers=servers, code_execution={"expose_mcp_tools": True, **settings})


def decision(config, arguments, schema=None, tool=WRITES, ticket=None):
    schema = schema or {}
    call = CallArguments(arguments, schema, real_for_any_process, None, has_url_formats(schema))
    return gate.decide(config, tool, ticket or Ticket(), call, lambda _: None)


def verdict(*call, **more):
    """allow, ask, or the reason for the refusal."""
    refusal = decision(*call, **more).refusal
    return {"not_approved": "ask"}.get(refusal.reason, refusal.reason) if refusal else "allow"
