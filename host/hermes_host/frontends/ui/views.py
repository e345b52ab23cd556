"""Turns approval requests, remembered answers and history records into what the page draws.

A call's arguments are sent as text, since a browser would round a large integer. Characters that
could hide or reorder text are escaped.
"""

from dataclasses import asdict
from typing import Any

from hermes_host.config.remembered import RememberedRule
from hermes_host.tools.approvals.forms import Form
from hermes_host.tools.approvals.requests import ApprovalRequest
from hermes_host.tools.approvals.text import as_line, as_text

Json = dict[str, Any]

_LEFT_TO_RIGHT_MARK = "\u200e"


def question_view(row: Json) -> Json:
    request = ApprovalRequest.from_row(row)
    keys = ("id", "description", "session", "identity", "client", "label", "stops_on_refusal")
    return _escaped({key: getattr(request, key) for key in keys}) | {
        "tool": _tool_name(request.server, request.tool),
        "project": as_line(request.project or row["workspace"]),
        "rule": request.rule and shown(without_marks(request.rule)),
        "expires_at": row["expires_at"],
        "layout": asdict(request.layout()),
        "remembers": request.remembers,
        "cautions": request.cautions,
        "form": request.form and _form_view(request.form),
    }


def rule_view(rule: RememberedRule) -> Json:
    keys = ("id", "workspace", "identity", "created_at")
    return _escaped({key: getattr(rule, key) for key in keys}) | {
        "tool": _tool_name(rule.server, rule.tool),
        "words": shown(without_marks(rule.words)),
    }


def cell_view(record: Json) -> Json:
    calls = {"calls": list(map(_call_view, record["calls"]))} if "calls" in record else {}
    return _escaped(record) | calls


def shown(text: str) -> str:
    """Escape a text, and keep its lines."""
    return "\n".join(map(as_line, text.replace("\r\n", "\n").split("\n")))


def without_marks(text: str) -> str:
    """Remove the direction marks that `as_text` and `as_line` have added to a text."""
    return text.replace(_LEFT_TO_RIGHT_MARK, "")


def _tool_name(server: str, tool: str) -> str:
    return as_text(f"{server}/{tool}")[1:-1]


def _form_view(form: Form) -> Json:
    fields = [[name, form.label(name)] for name in form.fields]
    return {"message": shown(form.message), "fields": fields}


def _call_view(call: Json) -> Json:
    arguments, rule = call["arguments"], call["rule"]
    view = _escaped(call | {"rule": rule and without_marks(rule)})
    return view | {"arguments": None if arguments is None else as_text(arguments)}


def _escaped(fields: Json) -> Json:
    return {key: shown(each) if isinstance(each, str) else each for key, each in fields.items()}
