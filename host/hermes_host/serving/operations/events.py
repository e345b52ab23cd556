"""A cell's events as JSON."""

from typing import Any

from hermes_host.cells.events import Call, Display, Emit, Event, Output
from hermes_host.cells.result import Log
from hermes_host.storage.artifacts import Artifact
from hermes_host.tools.arguments import json_problem

_CALL_FIELDS = ("name", "server", "tool", "outcome", "reason", "approval", "duration_seconds")


def as_json(event: Event) -> dict[str, Any]:
    match event:
        case Output():
            return {"type": "output", "stream": event.stream, "text": event.text}
        case Display():
            data = {kind: value for kind, value in event.data.items() if _is_json(value)}
            return {"type": "display", "data": data, "is_result": event.is_result}
        case Call():
            return {"type": "call", **{key: getattr(event.record, key) for key in _CALL_FIELDS}}
        case Emit():
            return {"type": "emit", "value": event.value}
        case Log():
            return {"type": "log", **event.to_dict()}
        case Artifact():
            return {"type": "artifact", **event.to_dict()}
    return {"type": "end", "result": event.result.to_dict()}


def _is_json(value: Any) -> bool:
    return isinstance(value, str) or json_problem({"value": value}) is None
