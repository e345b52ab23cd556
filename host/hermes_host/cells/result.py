"""A cell's result, and its two forms of bounded size: a JSON object and plain text."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from hermes_host.cells.request import ANY_SIZE, ReplyLimit
from hermes_host.storage.artifacts import Artifact
from hermes_host.tools.records import CallRecord
from hermes_host.tools.records import Image as Image
from hermes_kernel.text import clip, encode

Status = Literal["success", "error", "timeout", "interrupted", "running"]
"""How a cell ended. Only a caller that passes `yield_after` ever gets `running`."""
ErrorKind = Literal["exception", "timeout", "kernel_died", "not_started", "check"]

MAX_TOOL_ERRORS = 5
_MAX_TOOL_ERROR_BYTES = 600
_SMALLEST_TEXT_BYTES = 40
# These texts are shortened when a reply is too large. Each maps to what its cut marker adds.
_SHORTENED_KEYS = {"result": "; the value is in _", "error": "", "hint": "", "warning": ""}
_NOTHING = "(no output)"
# A traceback and a call's record cut an error differently, so only its start is compared.
_OPENING_LENGTH = 100
# These keys are dropped, in order, if the reply is still too large with the shortest texts.
_DROPPED_KEYS = (
    *("logs", "logs_total", "tool_errors", "hint", "warning", "result"),
    *("emits", "emits_spill_path", "artifacts_total", "emits_total", "writes_sent"),
)


@dataclass(frozen=True)
class KernelState:
    """Describes the kernel that ran a cell, and what became of the session's variables."""

    reused: bool
    """Whether the kernel had already run an earlier cell."""
    execution_count: int
    state_reset: bool
    """Whether variables were lost or reset since the previous result."""
    sandbox: str
    """The name of the sandbox backend, or `none`."""
    restored: bool = False
    """Whether this cell's kernel got its variables from a snapshot."""

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value or key != "restored"}


@dataclass(frozen=True)
class Log:
    """A record that the cell made with `log`."""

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
    """All that a cell produced, and how it ended, with secrets redacted.

    A cell that fails raises nothing in the caller, so check `status`. To pass the result to a
    model, use `to_text` or `to_dict`, which keep within a size limit.
    """

    status: Status
    output: str
    """What the cell printed: stdout, then stderr. Long output loses its middle."""
    exit_code: int
    tool_calls_made: int
    duration_seconds: float
    kernel: KernelState
    result: str | None = None
    """The value of the cell's last expression, as text."""
    error: str | None = None
    """The traceback, or another account of why the cell did not succeed."""
    error_kind: ErrorKind | None = None
    hint: str | None = None
    """Advice on what to do next."""
    stdout_truncated: bool = False
    stdout_bytes_total: int = 0
    stdout_spill_path: str | None = None
    """If `output` was cut, a file from which the session's next cell can read all of it."""
    session: str | None = None
    label: str | None = None
    warning: str | None = None
    """The warnings that come with this result, joined by newlines."""
    calls: tuple[CallRecord, ...] = ()
    """Every call that the cell attempted, in the order of their arrival."""
    images: tuple[Image, ...] = ()
    logs: tuple[Log, ...] = ()
    """The latest log records. `logs_total` says how many the cell made."""
    logs_total: int = 0
    artifacts: tuple[Artifact, ...] = ()
    emits_spill_path: str | None = None
    """If the emitted values do not fit in a reply, a file with one of them on each line."""
    steps: tuple["CellResult", ...] = ()
    """For a run with several steps, the results of the steps that began."""
    id: str | None = None
    """The id of the cell's record in the history, if it has one."""
    max_reply_bytes: int = field(default=100_000, repr=False)
    emits_as_json: tuple[str, ...] = field(default=(), repr=False)
    kernel_errors: tuple[dict[str, str], ...] = field(default=(), repr=False)
    """The tool failures that the kernel reported. Only the kernel sees a helper fail."""
    exception: tuple[str, str] | None = field(default=None, repr=False)
    """The type and the message of the exception that ended the cell."""
    cell: str | None = None
    """The id of the cell to wait for. Unlike `id`, it is set only while the status is `running`."""

    @property
    def emits(self) -> list[Any]:
        """The values that the cell passed to `emit`, in order."""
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
        """Return the reply of `execute_code`. As JSON it is smaller than `max_reply_bytes`."""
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
                    for key, advice in _SHORTENED_KEYS.items()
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
        for key in _DROPPED_KEYS:  # Only a very small limit gets this far.
            if json_size(reply) >= limit:
                reply.pop(key, None)
        return reply

    def _lists(self, size: int) -> dict[str, Any]:
        """Return as many whole emits, logs and artifacts as fit in `size` bytes for each list.

        A list that had to be shortened gets a `*_total` key with its full length.
        """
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
        """Return `to_dict()` as compact JSON."""
        return to_json(self.to_dict())

    def to_text(self) -> str:
        """Return the reply as plain text, which takes a model the fewest tokens to read."""
        return plain_text(self)


def writes_in_words(writes_sent: Mapping[str, Mapping[str, int]]) -> str:
    """Describe `CellResult.writes_sent` in a sentence, for the reader of a failed cell."""
    tools = (
        f"{name} ({', '.join(f'{count} {outcome}' for outcome, count in outcomes.items())})"
        for name, outcomes in writes_sent.items()
    )
    return f"These calls may write, and had been sent: {'; '.join(tools)}."


def to_json(value: object) -> str:
    # Escaping would make text outside ASCII up to three times the size that was allowed for it.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def json_size(value: object) -> int:
    return len(to_json(value).encode(errors="backslashreplace"))


def _leading(items: Iterable[Any], size: int) -> list[Any]:
    """Return as many of the first items as fit in `size` bytes of JSON."""
    kept = []
    for item in items:
        size -= json_size(item) + 1
        if size < 0:
            break
        kept.append(item)
    return kept


def plain_text(
    result: CellResult, reply_limit: ReplyLimit = ANY_SIZE, *, names_session: bool = False
) -> str:
    """Return a result as plain text: the output as printed, then the fields that say something."""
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
    rest = _joined(
        *_lines_after_output(fields), f"session: {result.session}" if names_session else None
    )
    return _joined(output, _fitted(rest, left)) or _NOTHING


def _lines_after_output(fields: dict[str, Any]) -> Iterator[str | None]:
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
    if "warning" in fields:
        yield f"warning: {fields['warning']}"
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
