"""A cell's result, and its two forms of bounded size: a JSON object and plain text."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from hermes_host.cells.request import ANY_SIZE, ReplyLimit
from hermes_host.storage.artifacts import Artifact
from hermes_host.tools.records import CallRecord
from hermes_kernel.text import clip, encode

Status = Literal["success", "error", "timeout", "interrupted", "running"]
"""Only a caller that asks for it gets `running`."""
ErrorKind = Literal["exception", "timeout", "kernel_died", "not_started", "check"]

MAX_TOOL_ERRORS = 5
_MAX_TOOL_ERROR_BYTES = 600
_SMALLEST_TEXT_BYTES = 40
# The keys that give way when a reply is too large, and how to get the rest of each.
_ELASTIC = {"result": "; the value is in _", "error": "", "hint": "", "warning": ""}
_FIRST_TO_GO = (
    *("logs", "logs_total", "tool_errors", "hint", "warning", "result"),
    *("emits", "emits_spill_path", "artifacts_total", "emits_total", "writes_sent"),
)


@dataclass(frozen=True)
class KernelState:
    reused: bool
    execution_count: int
    state_reset: bool
    sandbox: str
    restored: bool = False
    """Whether this cell's kernel got its variables from a snapshot."""

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value or key != "restored"}


@dataclass(frozen=True)
class Image:
    data: bytes = field(repr=False)
    mime_type: str


@dataclass(frozen=True)
class Log:
    """What the cell passed to `log`."""

    level: str
    message: str
    """The template, with its fields filled in."""
    template: str
    fields: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        plain = {"level": self.level, "message": self.message}
        return {**plain, "template": self.template, "fields": self.fields} if self.fields else plain


@dataclass(frozen=True)
class CellResult:
    status: Status
    output: str
    exit_code: int
    tool_calls_made: int
    duration_seconds: float
    kernel: KernelState
    result: str | None = None
    error: str | None = None
    error_kind: ErrorKind | None = None
    hint: str | None = None
    stdout_truncated: bool = False
    stdout_bytes_total: int = 0
    stdout_spill_path: str | None = None
    session: str | None = None
    label: str | None = None
    warning: str | None = None
    calls: tuple[CallRecord, ...] = ()
    """Every call that the cell attempted, in the order of their arrival."""
    images: tuple[Image, ...] = ()
    logs: tuple[Log, ...] = ()
    """The latest, out of `logs_total`."""
    logs_total: int = 0
    artifacts: tuple[Artifact, ...] = ()
    emits_spill_path: str | None = None
    steps: tuple["CellResult", ...] = ()
    """Of a run in several steps, those that began."""
    id: str | None = None
    """Of its record in the history."""
    max_reply_bytes: int = field(default=100_000, repr=False)
    emits_as_json: tuple[str, ...] = field(default=(), repr=False)
    kernel_errors: tuple[dict[str, str], ...] = field(default=(), repr=False)
    """Failures as the kernel tells them. It alone knows those of helpers."""
    exception: tuple[str, str] | None = field(default=None, repr=False)
    """The type and the message of the one that ended the cell."""
    cell: str | None = None
    """While it is running, the id to wait for."""

    @property
    def emits(self) -> list[Any]:
        return [json.loads(text) for text in self.emits_as_json]

    @property
    def tool_errors(self) -> list[dict[str, str]]:
        """The first few calls that failed or were refused, even if the cell caught them."""
        errors = [
            {"tool": call.name, "reason": call.reason or call.outcome, "error": call.error}
            for call in self.calls
            if call.error is not None
        ]
        recorded = {entry["error"] for entry in errors}
        errors += [entry for entry in self.kernel_errors if entry["error"] not in recorded]
        return [
            entry | {"error": clip(entry["error"], _MAX_TOOL_ERROR_BYTES)}
            for entry in errors[:MAX_TOOL_ERRORS]
        ]

    @property
    def writes_sent(self) -> dict[str, dict[str, int]]:
        """How many calls that may write were sent, by tool and outcome."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for call in (call for part in (self, *self.steps) for call in part.calls):
            if call.sent and call.may_write:
                counts[call.name][call.outcome] += 1
        return {name: dict(outcomes) for name, outcomes in counts.items()}

    def to_dict(self) -> dict[str, Any]:
        """The reply of `execute_code`. As JSON it is smaller than `max_reply_bytes`."""
        optional = {
            "cell": self.cell,
            "result": self.result,
            "error": self.error,
            "error_kind": self.error_kind,
            "hint": self.hint,
            "tool_errors": self.tool_errors,
            "writes_sent": self.status not in ("success", "running") and self.writes_sent,
            "stdout_truncated": self.stdout_truncated,
            "stdout_bytes_total": self.stdout_truncated and self.stdout_bytes_total,
            "stdout_spill_path": self.stdout_spill_path,
            "emits_spill_path": self.emits_spill_path,
            "session": self.session,
            "warning": self.warning,
        }
        reply = {
            "status": self.status,
            "output": self.output,
            "exit_code": self.exit_code,
            "tool_calls_made": self.tool_calls_made,
            "duration_seconds": self.duration_seconds,
            "kernel": self.kernel.to_dict(),
            **{key: value for key, value in optional.items() if value},
        }
        steps = [
            step.to_dict() | ({"label": step.label} if step.label else {}) for step in self.steps
        ]
        return self._fitted(reply) | ({"steps": steps} if steps else {})

    def _fitted(self, whole: dict[str, Any]) -> dict[str, Any]:
        """Shrink all the free texts and lists to one size, the largest at which the reply fits."""
        limit = self.max_reply_bytes
        size = limit // 2
        while True:
            reply = (
                whole
                | self._lists(size)
                | {
                    key: clip(whole[key], size, advice)
                    for key, advice in _ELASTIC.items()
                    if key in whole
                }
            )
            if "tool_errors" in whole:
                kept = whole["tool_errors"][: 1 + size // _MAX_TOOL_ERROR_BYTES]
                reply["tool_errors"] = [
                    {k: clip(v, size) for k, v in call.items()} for call in kept
                ]
            if size <= _SMALLEST_TEXT_BYTES:
                break
            if json_size(reply) < limit:
                return reply
            size = size * 3 // 4
        for key in _FIRST_TO_GO:  # Only under a tiny limit.
            if json_size(reply) >= limit:
                reply.pop(key, None)
        return reply

    def _lists(self, size: int) -> dict[str, Any]:
        """Whole items only. A list that lacks some has its full length beside it."""
        newest_first = (record.to_dict() for record in reversed(self.logs))
        lists = {
            "emits": (_leading(map(json.loads, self.emits_as_json), size), len(self.emits_as_json)),
            "logs": (_leading(newest_first, size)[::-1], self.logs_total),
            "artifacts": (
                _leading(map(Artifact.to_dict, self.artifacts), size),
                len(self.artifacts),
            ),
        }
        shown = {key: items for key, (items, _) in lists.items() if items}
        return shown | {f"{key}_total": n for key, (items, n) in lists.items() if len(items) < n}

    def to_json(self) -> str:
        return to_json(self.to_dict())

    def to_text(self) -> str:
        """The same reply in the form that costs a model the least to read."""

        return plain_text(self)


def writes_in_words(writes_sent: Mapping[str, Mapping[str, int]]) -> str:
    """For a person whose cell has failed."""
    tools = (
        f"{name} ({', '.join(f'{count} {outcome}' for outcome, count in outcomes.items())})"
        for name, outcomes in writes_sent.items()
    )
    return f"These calls may write, and had been sent: {'; '.join(tools)}."


def to_json(value: object) -> str:
    # Escaped, text outside ASCII would swell to three times the size that was budgeted for it.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def json_size(value: object) -> int:
    return len(to_json(value).encode(errors="backslashreplace"))


def _leading(items: Iterable[Any], size: int) -> list[Any]:
    kept = []
    for item in items:
        if (size := size - json_size(item) - 1) < 0:
            break
        kept.append(item)
    return kept


_NOTHING = "(no output)"
# Enough of an error to know it by, although a traceback and a record cut it differently.
_OPENING_LENGTH = 100


def plain_text(
    result: CellResult, reply_limit: ReplyLimit = ANY_SIZE, *, names_session: bool = False
) -> str:
    """A cell's result as plain text: the output as it was printed, then only what needs saying."""
    if result.steps:
        share = ReplyLimit(
            reply_limit.bytes // len(result.steps) - 100, reply_limit.lines // len(result.steps) - 2
        )
        steps = [
            f"--- step {n}{f': {step.label}' if step.label else ''} ---\n{plain_text(step, share)}"
            for n, step in enumerate(result.steps, 1)
        ]
        return _fitted(_joined(*steps, result.error, result.warning), reply_limit)
    output = _fitted(result.output, reply_limit.for_output)
    left = ReplyLimit(
        reply_limit.bytes - len(encode(output)) - 1, reply_limit.lines - output.count("\n") - 1
    )
    most = min(left.bytes, result.max_reply_bytes)
    fields = replace(result, output="", max_reply_bytes=most).to_dict()
    warnings = _joined(*_warnings(fields), f"session: {result.session}" if names_session else None)
    return _joined(output, _fitted(warnings, left)) or _NOTHING


def _warnings(fields: dict[str, Any]) -> Iterator[str | None]:
    status, error, kernel = fields["status"], fields.get("error", ""), fields["kernel"]
    yield fields.get("result")
    yield from (f"emit: {to_json(value)}" for value in fields.get("emits", ()))
    yield from (f"{record['level']}: {record['message']}" for record in fields.get("logs", ()))
    for stored in fields.get("artifacts", ()):
        yield "artifact: {name}, {size} bytes, {uri}".format_map(stored)
    for key in ("emits", "logs", "artifacts"):
        if total := fields.get(f"{key}_total"):
            yield f"Only {len(fields.get(key, ()))} of {total} {key} are shown."
    yield from (f"{key}: {fields[key]}" for key in fields if key.endswith("_spill_path"))
    yield error
    for text, count in Counter(each["error"] for each in fields.get("tool_errors", ())).items():
        if text[:_OPENING_LENGTH] not in error:
            yield f"tool error{f' ({count} times)' if count > 1 else ''}: {text}"
    if status == "running":
        yield f"status: running, cell: {fields['cell']}"
    if "writes_sent" in fields:
        yield writes_in_words(fields["writes_sent"])
    if "hint" in fields:
        yield f"hint: {fields['hint']}"
    yield from (f"warning: {fields[key]}" for key in ("warning",) if key in fields)
    if kernel.get("restored"):
        yield "(variables restored)"
    elif kernel["state_reset"]:
        yield "(variables reset)"


def _joined(*parts: str | None) -> str:
    text = ""
    for part in filter(None, parts):
        text += part if not text or text.endswith("\n") else f"\n{part}"
    return text


def _fitted(text: str, reply_limit: ReplyLimit) -> str:
    size = min(reply_limit.bytes, len(encode(text)))
    while (fitted := clip(text, size)).count("\n") > max(reply_limit.lines, 0):
        size = size * 9 // 10
    return fitted
