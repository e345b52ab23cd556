"""Random listing changes, config edits, cell boundaries and calls, on a real kernel and server.

`expected_outcome` restates the gate's table and shares no code with it. The judge is the server's
own log: it must hold exactly the calls that the table allows.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from hermes_host import BlockingHost
from tests.support import PRELUDE, Rig, writing

NAMES = ["a", "b", "c"]
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
# Hypothesis leans to the first choices, so those let calls through.
listings = st.fixed_dictionaries(
    {name: st.sampled_from([True, True, True, False, "true", "unlisted"]) for name in NAMES}
)
selections = st.lists(st.sampled_from(["s/a", "mcp__s__b", "s/[bc]", "s"]), max_size=2)
EDITS = {
    "enabled": st.booleans(),
    "trust": st.just("untrusted"),
    "include": st.lists(st.sampled_from(NAMES)),
    "exclude": st.lists(st.sampled_from(NAMES), max_size=1),
    "expose": selections,
    "allow": selections,
    "ask": selections,
    "deny": selections,
    "read_only": st.booleans(),
    "budget": st.integers(0, 4),
    "mcp_budget": st.none() | st.integers(0, 3),
    "whole": st.booleans(),
}
DEFAULTS = dict(
    zip(EDITS, [True, "full", None, [], ["s"], [], [], [], False, 4, None, True], strict=True)
)
# A few keys away from the defaults: with every key random, the first checks would hide the rest.
changes = st.one_of([st.tuples(st.just(key), values) for key, values in EDITS.items()])
configs = st.lists(changes, min_size=1, max_size=4).map(lambda pairs: DEFAULTS | dict(pairs))
SELECTED = {"s/a": "a", "mcp__s__b": "b", "s/[bc]": "bc", "s": "abc"}

# The cell evaluates each line that it is sent, so that the test decides what happens within it.
CELL = """
ticket = tickets.current.get()
with open("orders") as orders, open("answers", "w", buffering=1) as answers:
    for order in orders:
        print(eval(order), file=answers)
old_ticket = ticket
"""
SET_UP = f"""{PRELUDE}
from hermes_kernel.channel import tickets
old_ticket = None
def by_stub(name, arguments):
    outcome = attempt(call, f"mcp__s__{{name}}", arguments)
    return "sent" if isinstance(outcome, dict) else outcome
"""


def expected_outcome(config, listing, name, *, ticket_is_live, arguments_fit, used):
    """Check 4 comes before check 3 where it needs no connection."""

    def selects(key):
        return any(name in SELECTED[selector] for selector in config[key])

    filtered = name in config["exclude"] or name not in (
        NAMES if config["include"] is None else config["include"]
    )
    trusted, hinted = config["trust"] == "full", listing[name] is True
    granted = selects("allow") or selects("ask")
    limit = min(n for n in (config["budget"], config["mcp_budget"]) if n is not None)
    never_connects = config["enabled"] and (not config["expose"] or config["include"] == [])
    checks = [
        (not ticket_is_live, "cell_ended"),
        (not config["whole"], "config_invalid"),
        (never_connects, "not_exposed"),
        (not config["enabled"] or listing[name] == "unlisted", "unknown_tool"),
        (filtered or not selects("expose"), "not_exposed"),
        (selects("deny"), "denied"),
        (config["read_only"] and not (trusted and hinted), "read_only_host"),
        (not trusted and not granted, "untrusted"),
        (not hinted and not granted, "not_read_only"),
        (not arguments_fit, "InvalidArguments"),
        (used >= limit, "budget"),
        (selects("ask"), "not_approved"),
    ]
    return next((reason for fails, reason in checks if fails), "sent")


def as_tools(listing):
    return [
        writing(name, inputSchema=SCHEMA, annotations={"readOnlyHint": hint})
        for name, hint in listing.items()
        if hint != "unlisted"
    ]


def make_machine(rig, server, host, session, threads, outcomes):
    class Machine(RuleBasedStateMachine):
        cell = None

        @initialize(config=configs, listing=listings, max_age=st.sampled_from([0, 3600]))
        def start(self, config, listing, max_age):
            self.config, self.max_age = dict(DEFAULTS), 0
            self.save_config()
            self.change_listing_silently(listing)
            host.tools()
            self.max_age = max_age
            self.edit_config(config)
            (server.folder / "log.jsonl").write_text("")
            self.allowed = []
            self.next_cell()

        def save_config(self):
            config = self.config
            filters = {"include": config["include"], "exclude": config["exclude"]}
            rig.servers["s"].update(enabled=config["enabled"], trust=config["trust"], tools=filters)
            rig.configure(
                expose_mcp_tools=config["expose"],
                grants={key: config[key] for key in ("allow", "ask", "deny")},
                read_only=config["read_only"],
                max_tool_calls=config["budget"],
                max_mcp_tool_calls=config["mcp_budget"],
                catalog_max_age=self.max_age,
            )
            if not config["whole"]:
                rig.path.write_text(rig.path.read_text()[:-1])

        @rule(config=configs)
        def edit_config(self, config):
            self.config = config
            self.save_config()

        @precondition(lambda self: self.max_age == 0)
        @rule(listing=listings)
        def change_listing_silently(self, listing):
            self.listing = listing
            server.set(tools=as_tools(listing))

        @rule()
        def next_cell(self):
            self.teardown()
            self.cell, self.used = threads.submit(session.execute, CELL), 0
            self.orders = (rig.workspace / "orders").open("w", buffering=1)
            self.answers = (rig.workspace / "answers").open()

        @rule(
            names=st.lists(st.sampled_from(NAMES), min_size=1, max_size=3),
            road=st.sampled_from(["stub", "raw", "stub", "raw", "old ticket"]),
            n=st.sampled_from([1, 1, 1, "one"]),
            announced=st.none() | listings,
        )
        def make_calls(self, names, road, n, announced):
            arguments = {"n": n}
            if announced:
                arguments |= {"set_state": {"tools": as_tools(announced)}, "announce": True}
            for name in names:
                expected = expected_outcome(
                    *(self.config, self.listing, name),
                    ticket_is_live=road != "old ticket",
                    arguments_fit=n == 1,
                    used=self.used,
                )
                order = {
                    "stub": f"by_stub({name!r}, {arguments})",
                    "raw": f"raw_call(['s', {name!r}], {arguments})",
                    "old ticket": f"raw_call('s/{name}', {arguments}, ticket=old_ticket)",
                }[road]
                print(order, file=self.orders)
                assert self.answers.readline().strip() == expected
                outcomes.add(expected)
                if expected == "sent":
                    self.allowed.append(name)
                    self.used += 1
                    self.listing = announced or self.listing

        @invariant()
        def the_server_saw_only_what_the_table_allows(self):
            assert server.calls == self.allowed

        def teardown(self):
            if self.cell is not None:
                self.orders.close()
                result = self.cell.result()
                self.answers.close()
                assert (result.status, result.tool_calls_made) == ("success", self.used)

    return Machine


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.slow
def test_no_dispatch_happens_that_the_gates_table_forbids(tmp_path, era):
    rig, outcomes = Rig(tmp_path), set()
    server = rig.add_server(era=era)
    for name in ("orders", "answers"):
        os.mkfifo(rig.workspace / name)
    with ThreadPoolExecutor(1) as threads, BlockingHost(rig.path) as host:
        session = host.session()
        assert session.execute(SET_UP).status == "success"
        run_state_machine_as_test(
            make_machine(rig, server, host, session, threads, outcomes),
            settings=settings(
                derandomize=True, deadline=None, max_examples=120, stateful_step_count=20
            ),
        )
    assert len(outcomes) == 12, f"every check must have been reached, not only {outcomes}"
