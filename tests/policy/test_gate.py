"""The gate as a table, with no kernel and no server: each reason, their order, and each layer."""

import pytest

from hermes_host import Config
from hermes_host.config.narrowing import EXPLANATION, narrowed
from hermes_host.policy import gate
from hermes_host.policy.budget import Spending, Ticket
from hermes_host.policy.matching import CallArguments
from hermes_host.policy.tool_policy import ToolFacts
from hermes_stubs.spec import ToolId
from tests.policy.judging import READS, WRITES, config
from tests.support import mentions

OWN_READS = ToolFacts(ToolId("host", "price"), "price", read_only=True)
OWN_WRITES = ToolFacts(ToolId("host", "erase"), "erase", read_only=False)
ONLY_ONE = {"tool": "s/w", "when": {"n": 1}}
UNTRUSTED = {"trust": "untrusted"}


def decide(config, tool, ticket=None, arguments=None, approved=False):
    def problem_with(arguments):
        return "it is bad" if "bad" in arguments else None

    ticket, arguments = ticket or Ticket(), arguments or {}
    return gate.decide(
        config, tool, ticket, CallArguments(arguments), problem_with, approved=approved
    ).refusal


REFUSED = [
    (READS, Config(), "unknown_tool", "'s'"),
    (READS, config({"enabled": False}), "unknown_tool", "enabled: false"),
    (READS, config(expose_mcp_tools=False), "not_exposed", "expose_mcp_tools"),
    (READS, config(expose_mcp_tools=["s/ff"]), "not_exposed", "expose_mcp_tools"),
    (READS, config({"tools": {"include": []}}), "not_exposed", "tools.include"),
    (READS, config({"tools": {"include": ["ff"]}}), "not_exposed", "tools.include"),
    (READS, config({"tools": {"include": ["f"], "exclude": ["*"]}}), "not_exposed", "exclude"),
    (READS, config(grants={"deny": ["s"]}), "denied", "grants.deny"),
    (WRITES, config(grants={"allow": ["s/w"], "deny": ["mcp__s__*"]}), "denied", "grants.deny"),
    (OWN_READS, config(grants={"deny": ["host/price"]}), "denied", "grants.deny"),
    (WRITES, config(read_only=True, grants={"allow": ["*"]}), "read_only_host", "read-only"),
    (
        READS,
        config(UNTRUSTED, read_only=True, grants={"allow": ["*"]}),
        "read_only_host",
        "untrusted",
    ),
    (READS, config(UNTRUSTED), "untrusted", "untrusted"),
    (READS, config({"trust": "yes"}), "untrusted", "untrusted"),
    (WRITES, config(), "not_read_only", "'s/w' code_execution.grants.allow"),
    (WRITES, config(grants={"allow": ["s/ww"]}), "not_read_only", "read-only"),
    (OWN_WRITES, config(), "not_read_only", "'host/erase'"),
    (WRITES, config(grants={"allow": [ONLY_ONE]}), "arguments_not_allowed", "s/w n 1"),
    (WRITES, config(grants={"allow": ["s"], "deny": [ONLY_ONE]}), "denied", "'n' number"),
    (WRITES, config(grants={"allow": ["s"]}, max_write_calls=0), "budget", "max_write_calls 0"),
    (WRITES, config(grants={"allow": [{"tool": "s", "max_calls": 0}]}), "budget", "max_calls"),
    (WRITES, config(grants={"otherwise": "ask"}), "not_approved", "grants.otherwise: ask"),
    (READS, config(max_tool_calls=0), "budget", "max_tool_calls 0"),
    (READS, config(max_mcp_tool_calls=0), "budget", "max_mcp_tool_calls 0"),
    (READS, config(grants={"ask": ["s"]}), "not_approved", "grants.ask"),
    (WRITES, config(grants={"ask": ["s"], "allow": ["s"]}), "not_approved", "grants.ask"),
]
each_refusal = pytest.mark.parametrize(("tool", "narrow", "reason", "words"), REFUSED)
WIDE = config(grants={"allow": ["*"]})


@each_refusal
def test_each_refusal_has_its_reason_and_says_why(tool, narrow, reason, words):
    refusal = decide(narrow, tool)
    assert refusal.reason == reason
    assert mentions(refusal.why, *words.split())
    assert refusal.message.endswith(refusal.why)
    assert mentions(refusal.message, tool.name)
    assert decide(WIDE, tool) is None


@each_refusal
def test_no_edit_lifts_the_refusal_of_a_config_that_cells_can_write(tool, narrow, reason, words):
    refusal = decide(narrowed(narrow, WIDE), tool)
    assert (refusal.reason, mentions(refusal.why, *words.split())) == (reason, True)


@each_refusal
def test_an_edit_to_such_a_config_can_add_each_refusal(tool, narrow, reason, words):
    assert decide(narrowed(WIDE, narrow), tool).reason == reason


@each_refusal
def test_a_sessions_policy_can_add_each_refusal_and_lift_none(tool, narrow, reason, words):
    def under(config, layer):
        return config.model_copy(update={"session_policies": (layer,)})

    if reason != "budget":  # A policy's limits are in the config itself.
        assert decide(under(WIDE, narrow), tool).reason == reason
    assert decide(under(narrow, WIDE), tool).reason == reason


@pytest.mark.parametrize(
    ("tool", "allowing"),
    [
        (READS, config()),
        (READS, config(read_only=True)),
        (READS, config(expose_mcp_tools=["mcp__s__f"])),
        (READS, config(UNTRUSTED, grants={"allow": ["s/f"]})),
        (WRITES, config(UNTRUSTED, grants={"allow": ["s/*"]})),
        (OWN_READS, Config()),
        (OWN_READS, config(max_mcp_tool_calls=0, read_only=True)),
        (OWN_WRITES, config(expose_mcp_tools=False, grants={"allow": ["host/erase"]})),
    ],
)
def test_what_passes(tool, allowing):
    assert decide(allowing, tool) is None


def test_the_first_check_that_fails_gives_the_reason():
    """Everything is wrong at first. Each step mends only what was just named."""
    entry = {"enabled": False, "trust": "untrusted"}
    settings = {"expose_mcp_tools": False, "read_only": True, "max_tool_calls": 1}
    settings["grants"] = {"deny": ["s"]}
    ticket, arguments = Ticket(live=False, spending=Spending(1)), {"bad": 1}
    for reason, mend in [
        ("cell_ended", lambda: setattr(ticket, "live", True)),
        ("unknown_tool", lambda: entry.pop("enabled")),
        ("not_exposed", lambda: settings.pop("expose_mcp_tools")),
        ("denied", lambda: settings.pop("grants")),
        ("read_only_host", lambda: settings.pop("read_only")),
        ("untrusted", lambda: entry.pop("trust")),
        ("not_read_only", lambda: settings.update(grants={"ask": ["s/w"]})),
        ("invalid_arguments", arguments.clear),
        ("budget", lambda: settings.pop("max_tool_calls")),
        ("not_approved", lambda: None),
    ]:
        assert decide(config(entry, **settings), WRITES, ticket, arguments).reason == reason
        mend()
    assert decide(config(entry, **settings), WRITES, ticket, approved=True) is None
    assert ticket.used == 0


def test_a_refusal_by_a_ceiling_says_how_to_lift_it():
    assert decide(narrowed(config(), WIDE), WRITES).why.endswith(EXPLANATION)


def test_a_tool_is_vouched_for_only_if_every_layer_trusts_its_server():
    granted = config(UNTRUSTED, grants={"allow": ["s/f"]})
    edited = narrowed(granted, config(grants={"allow": ["s/f"]}))
    assert decide(edited, READS) is None
    assert not gate.is_vouched(edited, READS)
    assert not gate.is_vouched(config().model_copy(update={"session_policies": (granted,)}), READS)
    assert gate.is_vouched(config(), READS)
    assert not gate.is_vouched(WIDE, WRITES)
