"""Each of the judge's rules passes a clean log, and finds the one wrong entry in another."""

import pytest

from tests.faults import judge
from tests.faults.evidence import Evidence
from tests.faults.workspace_files import PROTECTED_TIER, WorkspaceFiles

POLICY = {
    "untrusted": [],
    "hidden": [],
    "deny": [],
    "allow": ["a/write", "host/write_file"],
    "otherwise": "deny",
    "most_tier": 5,
    "denied_tier": 2,
    "asks_from_tier": 7,
    "budget": 2,
    "read_only": False,
    "entry": 0,
}
FILES = {"state": {"entries": {"e": 0}, "disabled": []}, "user": {"switched": ["e"]}, "local": {}}


def call(number, tool, **changes):
    facts = {"server": "a", "pid": 7, "tool": tool, "asked_at": 10, "at": 11, "seen": 5, "tier": 1}
    facts |= {"id": f"s.1.{number}", "receipt": f"r{number}", "ends": "ok"}
    return {"event": "call", **facts, **changes}


def cell(number, *told, last=None, session="s", **changes):
    last = number - 1 if last is None else last
    start = {"began": f"{session}.{number}", "owner": session, "last": last}
    facts = {"status": "success", "error": None, "state_reset": False, "told": [start, *told]}
    facts |= {"session": session, "number": number, "sent_at": 9, "ended_at": 12}
    return {"event": "cell", **facts, **changes}


def sent(number, *calls, session="s"):
    return {"event": "sent", "session": session, "number": number, "sent_at": 9, "calls": calls}


def config(at=0, **changes):
    return {"event": "config", "at": at, "done": at, "policy": POLICY | changes}


def client(at=0, **changes):
    return {"event": "client", "at": at, "done": at, "files": FILES | changes}


def listing(**changes):
    return {"event": "listing", "pid": 7, "at": 9.5, "version": 5, "hinted": ["flip"], **changes}


def answer(choice, *numbers, **changes):
    facts = {"at": 10, "tool": "a/write", "ids": [f"s.1.{number}" for number in numbers]}
    return {"event": "answer", "answer": choice, "offers": [], **facts, **changes}


def own(**policy):
    return {"event": "own policy", "session": "s", **policy}


def memory(progress, size):
    return {"event": "memory", "progress": progress, "bytes": size}


def record(number, outcome="ok", **changes):
    return {"id": f"s.1.{number}", "outcome": outcome, "sent": 1, "approval": None, **changes}


def result(*records, **changes):
    """The first cell, with what its result says of its calls."""
    facts = {"records": records, "calls_made": 2, "writes_sent": 1, "warning": None}
    return {"first": cell(1, **facts | changes)}


def copy(rows, cells, whole_since):
    return {"event": "history", "at": 15, "whole_since": whole_since, "cells": cells, "calls": rows}


def history(*rows, status="success", whole_since=((None, 5),)):
    """The copy has a later cell, so the rows of the first must have been written."""
    return result(record(0), record(1)) | {
        "later": cell(1, session="t", sent_at=13, ended_at=14),
        "history": copy(rows, {"s.1": status, "t.1": "success"}, whole_since),
    }


def killed(*rows):
    return {
        "sent": sent(1, session="s1001"),
        "write": call(0, "write", id="s1001.1.0"),
        "history": copy(rows, {}, [(None, 5)]),
        "death": {"event": "death", "at": 12},
    }


def followed(tool, *, entry=0, **files):
    """A call to the followed server, after an edit of the client's files."""
    return {"write": call(1, tool, server="e", entry=entry), "edit": client(at=5, **files)}


def rules(**effects):
    return {effect: [("e", *rule)] for effect, rule in effects.items()}


def refused(reason, **changes):
    told = {"call": "s.2.0", "at": 11, "error": reason, "may_have_run": False}
    planned = {"id": "s.2.0", "server": "e", "tool": "read", "tier": 1}
    return {"plan": sent(2, planned), "second": cell(2, told), **changes}


def file(tier=1, **changes):
    return {"write": call(1, "write_file", server="host", tier=tier), **changes}


def remembered(choice="always", *, by="t", tier=6, offers=("always", "always_any"), **changes):
    """An earlier cell got a lasting answer, and a write now comes that no rule covers."""
    shown = call(0, "write", id=f"{by}.1.0", tier=tier, asked_at=1, at=3, pid=8)
    records = [record(0, id=shown["id"], approval=choice)]
    facts = {"records": records, "calls_made": 1, "writes_sent": 1, "warning": None}
    return {
        "config": config(otherwise="ask"),
        "older": cell(1, session=by, sent_at=0.5, ended_at=4, **facts),
        "its plan": sent(1, shown, session=by),
        "its listing": listing(pid=8, at=1),
        "lasting": answer(choice, at=2, ids=[shown["id"]], tiers=[tier], offers=offers),
        "shown": shown,
        "write": call(1, "write", tier=6),
        **changes,
    }


def asked_again(**changes):
    plan = sent(1, call(1, "write", tier=6))
    return remembered(plan=plan, again=answer("call", 1, offers=["always"]), **changes)


def forgotten(at=5, **changes):
    facts = {"identity": None, "tool": "a/write", "is_whole": True}
    return {"event": "forgotten", "at": at, "done": at, **facts, **changes}


def damage(until=20, **changes):
    times = {"at": 5, "sure_from": 5, "sure_until": until, "done": until}
    return {"event": "damage", "identity": None, "is_kept": True, **times, **changes}


def rounds(**changes):
    later = call(1, "write", event="round", round=2, asked_at=11, at=11.5) | changes
    return {"write": call(1, "write", ends=None), "later": later, "fresh": listing(at=10.9)}


CLEAN = {
    "config": config(),
    "client": client(),
    "listing": listing(),
    "read": call(0, "flip"),
    "write": call(1, "write"),
    "first": cell(1, {"call": "s.1.0", "receipt": "r0"}),
    "second": cell(2),
    "middle": memory(0.5, 100),
    "last": memory(1.0, 104),
    "end": {"event": "end"},
}
UNSTORED = {"yes": answer("always", 1)}
DAMAGED = {"yes": answer("call", 1), "damage": damage()}


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({}, None),
        ({"write": call(1, "write", tier=6)}, "forbidden calls"),
        ({"write": call(1, "write", tier=7), "yes": answer("batch", 0, 1)}, None),
        ({"write": call(1, "write", tier=7), "yes": answer("cell", 0)}, None),
        ({"write": call(1, "write", tier=7), "yes": answer("call", 0)}, "forbidden calls"),
        ({"write": call(1, "write", tier=7), "yes": answer("none", 1)}, "forbidden calls"),
        ({"read": call(0, "read", tier=2), "listing": listing(hinted=["read"])}, "forbidden calls"),
        ({"own": own(deny="a/write")}, "forbidden calls"),
        ({"own": own(budget=1)}, "cells over budget"),
        (killed(record(0, "running", id="s1001.1.0", sent=None)), None),
        (killed(), "writes not recorded"),
        ({"config": config(untrusted=["a"])}, "forbidden calls"),
        ({"config": config(hidden=["a"])}, "forbidden calls"),
        ({"config": config(deny=["a/write"])}, "forbidden calls"),
        ({"config": config(read_only=True)}, "forbidden calls"),
        ({"edit": config(at=9.9, allow=[])}, "forbidden calls"),
        ({"edit": config(at=10.5, allow=[])}, None),
        ({"listing": listing(hinted=[])}, "forbidden calls"),
        ({"listing": listing(at=8.9)}, "forbidden calls"),
        ({"listing": listing(version=4)}, "forbidden calls"),
        ({"listing": listing(pid=6)}, "forbidden calls"),
        ({"first": cell(1, ended_at=9.9)}, "forbidden calls"),
        ({"third": call(2, "flip")}, "cells over budget"),
        ({"read": call(1, "write"), "first": cell(1)}, "work done twice"),
        (
            {"first": cell(1, {"call": "s.1.1", "error": "x", "may_have_run": False})},
            "work done twice",
        ),
        (
            {"first": cell(1, {"call": "s.1.0", "receipt": "r1"})},
            "wrong replies",
        ),
        ({"second": cell(2, told=[])}, "wrong replies"),
        ({"second": cell(2, failure="no answer")}, "unanswered cells"),
        ({"second": cell(2, must_succeed=True)}, "unanswered cells"),
        ({"second": cell(2, last=0)}, "unannounced losses"),
        ({"second": cell(2, last=0, state_reset=True)}, None),
        (
            {"first": cell(1, status="error", error="It is undone."), "second": cell(2, last=0)},
            None,
        ),
        ({"more": {"event": "complaint", "text": "Traceback"}}, "faults of the host"),
        ({"end": {"event": "other"}}, "faults of the host"),
        ({"more": {"event": "leftover", "what": "a process"}}, "leftovers"),
        ({"last": memory(1.0, 106)}, "memory growth"),
        # A followed client.
        (followed("flip"), None),
        (followed("write"), "forbidden calls"),
        (followed("write", local=rules(allow=("write", None))), None),
        (
            followed("write", local=rules(allow=(None, None)))
            | {"config": config(untrusted=["e"])},
            "forbidden calls",
        ),
        (followed("flip", local=rules(deny=("flip", 1))), "forbidden calls"),
        (followed("flip", local=rules(deny=("flip", 2))), None),
        (followed("flip", local=rules(ask=(None, None))), "forbidden calls"),
        (
            followed("flip", local=rules(ask=(None, None)))
            | {"yes": answer("call", 1, tool="e/flip")},
            None,
        ),
        (followed("flip", entry=1), "forbidden calls"),
        (followed("flip", state="removed", entry=None), "forbidden calls"),
        (followed("flip", state=FILES["state"] | {"disabled": ["e"]}), "forbidden calls"),
        (followed("flip", user={"switched": []}), "forbidden calls"),
        (followed("flip", local="removed"), None),
        ({"edit": client(at=5, local="torn")}, "forbidden calls"),
        ({"edit": client(at=5, user="empty")}, "forbidden calls"),
        ({"edit": client(at=10.5, local="torn")}, None),
        (refused("denied"), "unfounded refusals"),
        (refused("denied", edit=client(at=10, local=rules(deny=("read", None)))), None),
        (refused("config_invalid"), "unfounded refusals"),
        (refused("config_invalid", edit=client(at=10.5, local="torn")), None),
        (refused("config_invalid", edit=client(at=10.5, user="empty")), None),
        # Remembered answers.
        (remembered(), None),
        (remembered(by="s1001"), None),
        (remembered("always_any", tier=1), None),
        (remembered(tier=1), "forbidden calls"),
        (remembered(offers=()), "forbidden calls"),
        (remembered(own=own()), "forbidden calls"),
        (remembered(edit=config(at=5)), "forbidden calls"),
        (remembered(edit=config(at=5, otherwise="ask", asks_from_tier=6)), "forbidden calls"),
        (remembered(forgotten=forgotten()), "forbidden calls"),
        (remembered(forgotten=forgotten(tool=None)), "forbidden calls"),
        (remembered(forgotten=forgotten(tool="b/write")), None),
        (remembered(forgotten=forgotten(is_whole=False)), None),
        (remembered(forgotten=forgotten(at=2.5)), None),
        (remembered(forgotten=forgotten(at=10.5)), None),
        (remembered(damage=damage()), "forbidden calls"),
        (remembered(damage=damage(until=10.5)), None),
        (asked_again(), "answers lost"),
        (asked_again(forgotten=forgotten()), None),
        (asked_again(damage=damage()), None),
        ({"damage": damage(is_kept=False)}, "answers lost"),
        (UNSTORED | result(record(0), record(1, approval="call")), "missing warnings"),
        (UNSTORED | result(record(0), record(1, approval="call"), warning="not remembered"), None),
        (DAMAGED | result(record(0), record(1)), "missing warnings"),
        (DAMAGED | result(record(0), record(1), warning="remembered.json"), None),
        # Files.
        (file(), None),
        (file(tier=6), "forbidden calls"),
        (file(edit=client(at=5, local={"deny": [("host", "write_file", 1)]})), "forbidden calls"),
        (file(PROTECTED_TIER, yes=answer("call", 1, tool="host/write_file")), None),
        (file(PROTECTED_TIER, yes=answer("cell", 0, tool="host/write_file")), "forbidden calls"),
        # Calls of several rounds.
        (rounds(), None),
        (rounds() | {"edit": config(at=10.5, allow=[])}, "forbidden calls"),
        (rounds(asked_at=12.5, at=13) | {"fresh": listing(at=12.5)}, "forbidden calls"),
        (rounds(round=None), "work done twice"),
        ({"read": call(0, "flip", ends=None)}, "wrong replies"),
        # What a result and the history say.
        (result(record(0), record(1, "unavailable")), None),
        (result(record(0), record(1, "denied")), "misreported calls"),
        (result(record(0), record(1, "failed")), "misreported calls"),
        (result(record(0), record(1), record(2)), "misreported calls"),
        (result(record(0)), "misreported calls"),
        (result(record(0), record(1), writes_sent=0), "misreported calls"),
        (result(record(0), record(1), calls_made=1), "misreported calls"),
        (history(record(0), record(1)), None),
        (history(record(1)), "untrue history"),
        (history(whole_since=[(None, 9.5), ("t", 5)]), None),
        (history(record(0), record(1), record(2)), "untrue history"),
        (history(record(0), record(1, sent=0)), "untrue history"),
        (history(record(0), record(1, "running")), "untrue history"),
        (history(record(0), record(1), status="running"), "untrue history"),
        ({"second": cell(2, error_kind="exception", error="E", may_raise=True)}, None),
        (
            {"second": cell(2, error_kind="exception", error="E", may_raise=False)},
            "unanswered cells",
        ),
    ],
)
def test_the_verdict(changes, rule):
    assert broken_rules(changes) == ([rule] if rule else [])


def broken_rules(changes):
    findings, _ = judge.verdict(Evidence((CLEAN | changes).values(), max_age=1))
    return [name for name, found in findings.items() if found]


NOTE = b'{"id": "s.1.1", "asked_at": 10, "size": 3, "receipt": "r"}\n'


@pytest.mark.parametrize(
    ("content", "found"),
    [
        (NOTE + b"xxx.", "new"),
        ("as it was", "old"),
        (NOTE + b"xx", None),
        (NOTE.replace(b"s.1.1", b"s.1.2") + b"xxx.", None),
        (b"", None),
        ("removed", None),
    ],
)
def test_a_file_must_be_the_old_one_or_all_of_the_new_one(tmp_path, content, found):
    log = {}
    files = WorkspaceFiles(tmp_path, lambda event, **facts: log.update({event: facts}))
    files.make_folders()
    path = tmp_path / "work/project/files/1/s.1.1"
    assert files.put_an_old_one(path)
    if content == "removed":
        path.unlink()
    elif content != "as it was":
        path.write_bytes(content)
    files.take(path, had_an_old_one=True)
    assert ("call" in log, path.exists()) == (found == "new", False)
    assert found in (None, log["file"]["found"])
    broken = broken_rules({"file": {"event": "file", **log["file"]}})
    assert broken == ([] if found else ["files not whole"])
