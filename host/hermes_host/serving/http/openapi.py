"""The OpenAPI document, made from the table of operations."""

import re
from importlib.metadata import version
from typing import Any

from hermes_host.serving.http.streaming import NDJSON, SSE
from hermes_host.serving.operations.schemas import (
    BOOLEAN,
    OBJECT,
    TEXT,
    Schema,
    arguments,
    array,
    shape,
    text,
    texts,
)
from hermes_host.serving.operations.table import OPERATIONS, PARKING, Operation
from hermes_host.tools.approvals.requests import ANSWERS

_JSON = "application/json"
_EVENT = shape(
    {"type": text("output, display, call, emit, log, artifact, heartbeat, error or end")}
)
_NUMBER = {"type": "number", "exclusiveMinimum": 0}
_APPROVAL_REQUEST = shape(
    texts("id", "server", "tool")
    | {"arguments": OBJECT, "batch": array(OBJECT), "remembers": OBJECT}
)
_HTTP_ONLY = [
    Operation(name, description, fields, output, {}, "", route)
    for name, description, fields, output, route in (
        (
            "health",
            "Whether the host is up.",
            arguments(),
            shape(texts("status", "version")),
            "GET /v1/health",
        ),
        (
            "open_cell",
            "Open a cell for a program that runs elsewhere. It has one budget and one timeout.",
            arguments(timeout=_NUMBER, label=TEXT),
            shape(texts("cell")),
            "POST /v1/cells",
        ),
        (
            "request_in_cell",
            "Call a tool or a helper in such a cell, as hermes_tools.py does.",
            shape(texts("cell", "op")),
            OBJECT,
            "POST /v1/cells/{cell}",
        ),
        (
            "close_cell",
            "End such a cell, or stop a parked one, and get its result.",
            arguments(texts("cell"), error=TEXT),
            OBJECT,
            "DELETE /v1/cells/{cell}",
        ),
        (
            "wait_for_cell",
            "Get a parked cell's output since the last reply, and its end or `running` again.",
            arguments(texts("cell"), yield_after=PARKING["yield_after"]),
            OPERATIONS["execute_code"].output,
            "GET /v1/cells/{cell}",
        ),
        (
            "list_approvals",
            "List the waiting approval requests. Needs the approver's token.",
            arguments(),
            shape({"approvals": array(_APPROVAL_REQUEST)}),
            "GET /v1/approvals",
        ),
        (
            "answer_approval",
            "Answer a request. `always` and `always_any` are on offer only if its `remembers` has "
            "them. A server's `form` takes an object of values. Needs the approver's token.",
            arguments(
                texts("id") | {"answer": {"anyOf": [{**TEXT, "enum": list(ANSWERS)}, OBJECT]}}
            ),
            shape({"answered": BOOLEAN}),
            "POST /v1/approvals/{id}",
        ),
    )
]


def document() -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for operation in (*OPERATIONS.values(), *_HTTP_ONLY):
        method, path = operation.route.split()
        paths.setdefault(path, {})[method.lower()] = _describe(operation, method, path)
    return {
        "openapi": "3.1.0",
        "info": {"title": "hermes-kernel", "version": version("hermes-kernel")},
        "components": {"securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
        "security": [{"bearer": []}],
        "paths": paths,
    }


def _describe(operation: Operation, method: str, path: str) -> dict[str, Any]:
    in_path = re.findall(r"\{(\w+)\}", path)
    fields, required = operation.input["properties"], operation.input["required"]
    others = {name: field for name, field in fields.items() if name not in in_path}
    entry: dict[str, Any] = {
        "operationId": operation.name,
        "description": operation.description,
        "parameters": [_parameter(name, "path", fields[name], True) for name in in_path],
        "responses": {
            "200": {"description": "It was done.", "content": _content(operation)},
            "4XX": {
                "description": "It was refused, and nothing has changed.",
                "content": {_JSON: {"schema": shape(texts("error"))}},
            },
        },
    }
    if method == "POST":
        body = operation.input | {"properties": others, "required": [*filter(others.get, required)]}
        entry["requestBody"] = {"content": {_JSON: {"schema": body}}}
    else:
        entry["parameters"] += [_parameter(n, "query", f, n in required) for n, f in others.items()]
    return entry


def _parameter(name: str, place: str, schema: Schema, required: bool) -> dict[str, Any]:
    return {"name": name, "in": place, "required": required, "schema": schema}


def _content(operation: Operation) -> dict[str, Any]:
    if operation.name == "get_artifact":
        return {"*/*": {}}
    streams = {kind: {"schema": _EVENT} for kind in (NDJSON, SSE) if operation.runs_code}
    return {_JSON: {"schema": operation.output}, **streams}
