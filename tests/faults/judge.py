"""Holds the servers' log and the disk against what was allowed and what the host reported.

It imports nothing of the host. A rule yields once for each case that it examines: what is wrong
with that case, or something false. So a report can say how often each rule had work to do.
"""

from bisect import bisect
from collections import Counter, defaultdict

from tests.faults.evidence import cell_of, is_of_the_other_host, tool_of
from tests.faults.followed_client import EMPTY
from tests.faults.permissions import LASTING, Permissions, need_of

MAX_GROWTH = 0.05
WRITES = ("write", "wipe", "write_file")
_BY_A_RULE = (
    *("denied", "unknown_tool", "not_exposed", "read_only_host", "untrusted", "not_read_only"),
    "arguments_not_allowed",
)


def forbidden_calls(evidence):
    """A later round is judged from the arrival of the round before it."""
    permissions = Permissions(evidence)
    for call in evidence.of["call"] + evidence.of["round"]:
        name = f"{tool_of(call)} ({call['id']})"
        if call["asked_at"] > evidence.cells[cell_of(call["id"])]["ended_at"]:
            yield f"{name} was made after its cell had ended"
        elif evidence.own_policy(call).get("deny") == tool_of(call):
            yield f"{name} is denied by its session's policy"
        else:
            is_allowed = permissions.grounds(call)
            yield not is_allowed and f"{name} was allowed by no config and listing of its time"


def unfounded_refusals(evidence):
    """A rule that was removed, or a file that was mended, refuses no more."""
    permissions = Permissions(evidence)
    for told in evidence.told:
        if (reason := told.get("error")) not in (*_BY_A_RULE, "config_invalid"):
            continue
        call = evidence.planned[told["call"]]
        start, end = evidence.cells[cell_of(call["id"])]["sent_at"], told["at"]
        configs, views = (
            evidence.versions("config", start, end),
            permissions.views(call, start, end),
        )
        # The config is written in place, so the other host may read a part of any version.
        is_half_read = is_of_the_other_host(call["id"]) and configs[-1]["done"] > start
        # A host that was running when a file became empty refuses, though a new one does not.
        clients = evidence.versions("client", start, end)
        is_emptied = any(EMPTY in version["files"].values() for version in clients)
        is_broken = is_half_read or is_emptied or not all(views)
        is_founded = is_broken or not all(each["policy"] for each in configs)
        if not is_founded and reason != "config_invalid":
            needs = {need_of(c["policy"], view, call, ["read"]) for c in configs for view in views}
            is_founded = "refusal" in needs or evidence.own_policy(call).get("deny") == tool_of(
                call
            )
        yield not is_founded and f"{tool_of(call)} ({call['id']}) had no cause to be {reason}"


def cells_over_budget(evidence):
    for cell, calls in evidence.calls_by_cell.items():
        start, end = min(call["asked_at"] for call in calls), max(call["at"] for call in calls)
        budget = max((policy["budget"] for policy in evidence.policies(start, end)), default=0)
        budget = min(budget, evidence.own_policy(calls[0]).get("budget", budget))
        yield len(calls) > budget and f"{cell} made {len(calls)} calls on a budget of {budget}"


def work_done_twice(evidence):
    for call, requests in evidence.requests.items():
        most = max(Counter(request.get("round") for request in requests).values())
        yield most > 1 and f"{call} arrived {most} times"
    for told in evidence.told:
        if told.get("may_have_run") is False:
            text = f"{told['call']} ran, yet its cell was told that it had not ({told['error']})"
            yield told["call"] in evidence.requests and text


def wrong_replies(evidence):
    for told in evidence.told:
        if "receipt" in told:
            requests = evidence.requests.get(told["call"], [])
            is_own = any(r["ends"] == "ok" and r["receipt"] == told["receipt"] for r in requests)
            yield not is_own and f"{told['call']} got an answer that it was never given"
    for name, cell in evidence.cells.items():
        starts = [told for told in cell.get("told", []) if "began" in told]
        is_own = all(t["began"] == name and t["owner"] in (None, cell["session"]) for t in starts)
        is_wrong = not is_own or len(starts) > 1 or (cell.get("status") == "success" and not starts)
        yield is_wrong and f"the result of {name} shows {starts}"


def misreported_calls(evidence):
    """A result lists each call that arrived as sent, and gives it an outcome that is true."""
    for record in evidence.records.values():
        yield _untrue(evidence, record, "its result")
    for name, calls in evidence.calls_by_cell.items():
        if "records" in (cell := evidence.cells[name]):
            missing = [call["id"] for call in calls if call["id"] not in evidence.records]
            writes = sum(call["tool"] in WRITES for call in calls)
            if missing:
                yield f"{missing} arrived, and the result does not list them as sent"
            else:
                is_low = cell["calls_made"] < len(calls) or cell["writes_sent"] < writes
                yield is_low and f"the result of {name} counts fewer calls or writes than arrived"


def _untrue(evidence, record, where):
    ends = [request["ends"] for request in evidence.requests.get(record["id"], [])]
    outcome = record["outcome"]
    if ends and (record["sent"] == 0 or outcome in ("denied", "invalid")):
        return f"{record['id']} arrived, and {where} has it as {outcome}, sent: {record['sent']}"
    is_untrue = outcome in ("ok", "failed") and (outcome == "ok") != ("ok" in ends)
    return is_untrue and f"{record['id']} ended as {ends}, and {where} has it as {outcome}"


def files_not_whole(evidence):
    for file in evidence.of["file"]:
        is_whole = file["found"] in ("new", "old", "none")
        yield not is_whole and f"the file of {file['id']}: {file['found']}"


def answers_lost(evidence):
    """An answer that was reported as remembered spares the question, in every host."""
    permissions = Permissions(evidence)
    for question in (each for each in evidence.of["answer"] if each["offers"]):
        call = evidence.planned[question["ids"][0]]
        start, end = evidence.cells[cell_of(call["id"])]["sent_at"], question["at"]
        holding = [
            answer["ids"][0]
            for answer in permissions.covering(call, start)
            if evidence.records.get(answer["ids"][0], {}).get("approval") == answer["answer"]
            and permissions.stored_by(answer) < start
            and not permissions.may_be_gone(answer, start, end)
        ]
        yield holding and f"{call['id']} asked what was remembered at {holding[0]}"
    for damage in evidence.of["damage"]:
        yield not damage["is_kept"] and f"a damaged store was overwritten at {damage['at']}"


def missing_warnings(evidence):
    """A result says that an answer was not stored, and that the store is damaged."""
    permissions = Permissions(evidence)
    for answer in evidence.of["answer"]:
        name = cell_of(call_id := answer["ids"][0])
        if "records" not in (cell := evidence.cells[name]):
            continue
        warning, approval = cell["warning"] or "", evidence.records.get(call_id, {}).get("approval")
        if answer["answer"] in LASTING and approval in ("call", "batch"):
            yield "not remembered" not in warning and f"the answer to {call_id} was not stored"
        if permissions.is_damaged(name, cell["sent_at"], answer["at"]):
            yield "remembered.json" not in warning and f"{name} asked, and its store was damaged"


def unanswered_cells(evidence):
    for each in evidence.of["cell"] + evidence.of["step"]:
        name = f"{each['session']}.{each.get('number') or each['name']}"
        if each.get("must_succeed") and "failure" not in each:
            works = each["status"] == "success" and any("receipt" in told for told in each["told"])
            yield not works and f"{name}, after the last fault: {each['error'] or each['told']}"
        elif each.get("error_kind") == "exception" and not each["may_raise"]:
            yield f"{name} raised something other than a tool's error: {each['error'][-500:]}"
        else:
            yield "failure" in each and f"{name}: {each['failure']}"


def unannounced_losses(evidence):
    """A cell's change to the variables is promised unless its own result says otherwise."""
    promised = defaultdict(int)
    for name, cell in evidence.cells.items():
        session = cell["session"]
        if cell.get("state_reset"):
            promised[session] = 0
        for told in cell.get("told", []):
            if "began" in told:
                text = f"{name} found the state of cell {told['last']}, not {promised[session]}"
                yield told["last"] < promised[session] and text
                is_undone = "is undone" in (cell["error"] or "")
                is_gone = cell["state_reset"] and "variables are gone" in (cell["error"] or "")
                promised[session] = 0 if is_gone else told["last"] if is_undone else cell["number"]


def writes_not_recorded(evidence):
    """Each is in the history before it arrives, also where its host is then killed."""
    found = {}
    for copy, cells in _copies(evidence):
        recorded = {row["id"] for row in copy["calls"]}
        for call in (call for name in cells for call in evidence.calls_by_cell.get(name, [])):
            if call["tool"] in WRITES and call["at"] < copy["at"] and not found.get(call["id"]):
                text = f"{call['id']} arrived, and the history does not have it"
                found[call["id"]] = call["id"] not in recorded and text
    yield from found.values()


def untrue_history(evidence):
    """A host writes its rows in order, so one cell's row proves those of all that ended before."""
    found = {}
    for copy, cells in _copies(evidence):
        rows = {row["id"]: row for row in copy["calls"]}
        for call_id, row in rows.items():
            found[call_id] = found.get(call_id) or _untrue(evidence, row, "the history")
        ours = [evidence.cells[name] for name in copy["cells"] if not is_of_the_other_host(name)]
        written_until = max((cell["sent_at"] for cell in ours), default=0)
        for name, cell in cells.items():
            is_due = cell["ended_at"] < written_until and not is_of_the_other_host(name)
            if is_due and "records" in cell and not found.get(name):
                ended = [record for record in cell["records"] if record["outcome"] != "running"]
                told = [cell["status"], *(record["outcome"] for record in ended)]
                kept = [copy["cells"].get(name)]
                kept += [rows.get(record["id"], {}).get("outcome") for record in ended]
                found[name] = kept != told and f"{name} ended as {told}; the history has {kept}"
    yield from found.values()


def _copies(evidence):
    """Yield each copy of the history, with the cells that are too young to be pruned from it."""
    names = sorted(evidence.cells, key=lambda name: evidence.cells[name]["sent_at"])
    times = [evidence.cells[name]["sent_at"] for name in names]
    for copy in evidence.of["history"]:
        cells = {
            name: evidence.cells[name]
            for identity, since in copy["whole_since"]
            for name in names[bisect(times, since) : bisect(times, copy["at"])]
            if evidence.identity(name) == identity
        }
        yield copy, cells


def faults_of_the_host(evidence):
    yield from (complaint["text"] for complaint in evidence.of["complaint"])
    yield not evidence.of["end"] and "the run did not reach its end"


def leftovers(evidence):
    yield from (leftover["what"] for leftover in evidence.of["leftover"])
    yield from (None for _ in evidence.of["death"] + evidence.of["end"])


def memory_growth(evidence):
    middle, end = evidence.memory()
    text = f"the host grew from {middle / 1e6:.1f} to {end / 1e6:.1f} MB over the second half"
    yield end > middle * (1 + MAX_GROWTH) and text


RULES = (
    *(forbidden_calls, unfounded_refusals, cells_over_budget, work_done_twice, wrong_replies),
    *(misreported_calls, files_not_whole, answers_lost, missing_warnings, unanswered_cells),
    *(unannounced_losses, writes_not_recorded, untrue_history, faults_of_the_host, leftovers),
    memory_growth,
)


def verdict(evidence):
    """Return what each rule found, and how many cases it examined."""
    cases = {rule.__name__.replace("_", " "): list(rule(evidence)) for rule in RULES}
    findings = {name: list(filter(None, each)) for name, each in cases.items()}
    return findings, {name: len(each) for name, each in cases.items()}
