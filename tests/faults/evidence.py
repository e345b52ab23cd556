"""The logs of a run, with the lookups that the judge needs. All times are of one clock."""

import bisect
import json
import statistics
from collections import defaultdict

OTHER_HOSTS_SESSIONS = ("s1001", "s1003")


def cell_of(call_id):
    return call_id.rpartition(".")[0]


def session_of(name):
    return name.partition(".")[0]


def is_of_the_other_host(name):
    return session_of(name) in OTHER_HOSTS_SESSIONS


def tool_of(call):
    return f"{call['server']}/{call['tool']}"


def grouped(entries, key):
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


class Evidence:
    """A `call` is a first request that reached a server or the disk, and a `round` a later one."""

    def __init__(self, entries, max_age):
        self.max_age = max_age
        self.of = of = grouped(entries, lambda entry: entry["event"])
        self.cells = {f"{cell['session']}.{cell['number']}": cell for cell in of["cell"]}
        for sent in of["sent"]:  # Those whose host was killed before it answered.
            death = next((d["at"] for d in of["death"] if d["at"] > sent["sent_at"]), 0)
            self.cells.setdefault(f"{sent['session']}.{sent['number']}", sent | {"ended_at": death})
        self.planned = {call["id"]: call for sent in of["sent"] for call in sent["calls"]}
        self.own_policies = {own["session"]: own for own in of["own policy"]}
        self.requests = grouped(of["call"] + of["round"], lambda request: request["id"])
        self.calls_by_cell = grouped(of["call"], lambda call: cell_of(call["id"]))
        self.answers_by_cell = grouped(of["answer"], lambda answer: cell_of(answer["ids"][0]))
        self.records = {r["id"]: r for cell in of["cell"] for r in cell.get("records", [])}
        self.told = [t for cell in of["cell"] for t in cell.get("told", []) if "call" in t]
        self._listings = grouped(of["listing"], lambda listing: listing["pid"])

    @classmethod
    def read(cls, folder, max_age):
        lines = [
            (folder / name).read_text().splitlines() for name in ("run.jsonl", "servers.jsonl")
        ]
        return cls(map(json.loads, lines[0] + lines[1]), max_age)

    def versions(self, event, start, end):
        """Those of the `config` or of the `client` that a host could see from `start` to `end`."""
        versions = self.of[event]
        first = bisect.bisect(versions, start, key=lambda version: version["done"])
        last = bisect.bisect(versions, end, key=lambda version: version["at"])
        return versions[max(first - 1, 0) : last]

    def policies(self, start, end):
        """Those in force at any moment from `start` to `end`. A torn config has none."""
        return [each["policy"] for each in self.versions("config", start, end) if each["policy"]]

    def listings(self, call):
        """Those that the host could rightly have gone by: young enough, and not outdated."""
        own = self._listings[call["pid"]]
        first = bisect.bisect_left(own, call["asked_at"] - self.max_age, key=lambda e: e["at"])
        last = bisect.bisect(own, call["at"], key=lambda e: e["at"])
        return [listing for listing in own[first:last] if listing["version"] >= call["seen"]]

    def own_policy(self, call):
        return self.own_policies.get(session_of(call["id"]), {})

    def identity(self, name):
        """Of a cell or a call. Each session that has a policy has an identity too."""
        return session_of(name) if session_of(name) in self.own_policies else None

    def memory(self, key="bytes"):
        """The medians just past the middle of the run, and at its end."""
        windows = [
            [sample[key] for sample in self.of["memory"] if start <= sample["progress"] <= end]
            for start, end in ((0.5, 0.6), (0.9, 1.0))
        ]
        return [statistics.median(window) if window else 0 for window in windows]
