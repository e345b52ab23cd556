"""Counts what a run did, so that a fault or a path that it never reached shows as missing."""

from collections import Counter

from tests.faults.evidence import cell_of
from tests.faults.judge import WRITES
from tests.faults.permissions import FOLLOWED, LASTING, Permissions


def figures_of(evidence):
    of, cells = evidence.of, evidence.of["cell"]
    (middle, end), blocks = evidence.memory(), evidence.memory("blocks")
    waits = [cell["ended_at"] - cell["sent_at"] for cell in cells]
    return {
        "run": {
            "seconds": round(sum(end["seconds"] for end in of["end"])),
            "sessions": len({cell["session"] for cell in cells}),
            "cells": len(cells),
            "of those, parked": sum(bool(cell.get("parks")) for cell in cells),
            "sessions with a policy": len(evidence.own_policies),
            "seconds of the longest wait for one": round(max(waits, default=0)),
            "calls that reached a server": len(of["call"]),
            "of those, over HTTP": sum(call["server"] == "d" for call in of["call"]),
            "of those, writes": sum(call["tool"] in WRITES for call in of["call"]),
        },
        "faults": Counter(e["name"] for e in of["fault"] + of["step"]) | _flips(of),
        "cells": Counter(cell.get("error_kind") or cell.get("status", "none") for cell in cells),
        "calls": Counter(told.get("error", "answered") for told in evidence.told),
        "answers": Counter(answer["answer"] for answer in of["answer"]),
        "calls allowed only by": _grounds(evidence),
        "the followed client": _followed_client(evidence),
        "remembered answers": _remembered(evidence),
        "write_file": _files(evidence),
        "calls of several rounds": _rounds(evidence),
        "variables": {
            "restored": sum(bool(cell.get("restored")) for cell in cells),
            "announced as lost": sum(bool(cell.get("state_reset")) for cell in cells),
            "results that told of the full disk": sum(map(_tells_of_the_disk, cells)),
        },
        "host": {
            "MB at the middle": round(middle / 1e6, 1),
            "MB at the end": round(end / 1e6, 1),
            "Python's blocks at the middle": round(blocks[0]),
            "Python's blocks at the end": round(blocks[1]),
        },
    }


def _flips(of):
    return Counter({"flip a listing": len(of["flip"])})


def _tells_of_the_disk(cell):
    text = f"{cell.get('warning')} {cell.get('error')}".lower()
    return "no space" in text or "is full" in text


def _grounds(evidence):
    """Of the calls that only one thing can have allowed."""
    found = map(Permissions(evidence).grounds, evidence.of["call"])
    return Counter(grounds.pop() for grounds in found if len(grounds) == 1)


def _followed_client(evidence):
    permissions, counts = Permissions(evidence), Counter()
    for told in evidence.told:
        call = evidence.planned[told["call"]]
        views = permissions.views(call, evidence.cells[cell_of(call["id"])]["sent_at"], told["at"])
        if not all(views):
            counts["calls refused for a broken file"] += told.get("error") == "config_invalid"
        else:
            for effect in set.intersection(*(view["effects"] for view in views)):
                counts[f"calls that fit its {effect} rules"] += 1
            if call["server"] in FOLLOWED and not any(call["server"] in v["served"] for v in views):
                counts["calls to a server that was gone"] += 1
    entries = {(c["server"], c["entry"]) for c in evidence.of["call"] if c["server"] in FOLLOWED}
    return counts | Counter({"entries that got a call": len(entries)})


def _remembered(evidence):
    permissions, of, counts = Permissions(evidence), evidence.of, Counter()
    for question in of["answer"]:
        call, at = evidence.planned[question["ids"][0]], question["at"]
        approval = evidence.records.get(call["id"], {}).get("approval")
        counts["reported as stored"] += approval in LASTING
        if question["answer"] in question["offers"] and approval in ("call", "batch"):
            counts["on offer, but could not be stored"] += 1
        counts["questions after a forget"] += bool(question["offers"]) and any(
            permissions.is_revoked(answer, at) for answer in permissions.covering(call, at)
        )
        counts["questions with a damaged store"] += permissions.is_damaged(call["id"], at, at)
    counts["stores damaged"] = len(of["damage"])
    for each in of["forgotten"]:
        what = "tools forgotten" if each["is_whole"] else "forgets that failed"
        counts[what if each["tool"] else "stores deleted"] += 1
    return counts


def _files(evidence):
    counts = Counter(f"found afterwards: {file['found']}" for file in evidence.of["file"])
    counts["failed on a full disk"] = sum(told.get("is_full", False) for told in evidence.told)
    return counts


def _rounds(evidence):
    begun = {call["id"]: call for call in evidence.of["call"] if call["ends"] is None}
    counts = Counter({"later rounds": len(evidence.of["round"])})
    for told in (told for told in evidence.told if told["call"] in begun):
        what = "its server died" if begun[told["call"]].get("dies") else "its server went on"
        counts[f"{what}: {told.get('error', 'answered')}"] += 1
    return counts
