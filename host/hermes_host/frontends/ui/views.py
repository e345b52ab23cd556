"""Questions and records as the page shows them.

Arguments go as text, since a browser would round a large integer. Whatever could hide or reorder
text is spelt out.
"""

from typing import Any

from hermes_host.tools.approvals.requests import ApprovalRequest, as_text, tabulate
from hermes_stubs.text import printable

Json = dict[str, Any]


def question(row: Json) -> Json:
    request = ApprovalRequest.from_row(row)
    # A diff stands for the content of a file.
    calls = request.batch if request.diff is None else [{"path": request.arguments["path"]}]
    common, table = tabulate(calls)
    facts = {key: row[key] for key in ("id", "expires_at", "rule", "description", "session")}
    return _visible(facts | {"workspace": row["workspace"]}) | {
        "tool": as_text(f"{row['server']}/{row['tool']}")[1:-1],
        "count": len(row["batch"]),
        "common": [[as_text(key)[1:-1], as_text(value, indent=2)] for key, value in common.items()],
        "table": table,
        "cautions": request.cautions,
        "diff": request.diff,
    }


def cell(record: Json) -> Json:
    calls = {"calls": list(map(_call, record["calls"]))} if "calls" in record else {}
    return _visible(record) | calls


def _call(call: Json) -> Json:
    arguments = call["arguments"]
    return _visible(call) | {"arguments": None if arguments is None else as_text(arguments)}


def _visible(fields: Json) -> Json:
    return {key: printable(each) if isinstance(each, str) else each for key, each in fields.items()}
