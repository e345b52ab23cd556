"""Records spans and metrics, following OpenTelemetry's conventions for GenAI and for MCP."""

from importlib.metadata import version
from typing import Any

from opentelemetry import baggage, context, metrics, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from hermes_host.cells.events import Start
from hermes_host.cells.result import CellResult
from hermes_host.telemetry.logs import as_shown, name_of
from hermes_host.tools import definition
from hermes_host.tools.records import CallRecord
from hermes_host.tools.servers.base import trace_fields
from hermes_host.tools.targets import possible_servers
from hermes_stubs.spec import HOST

_tracer = trace.get_tracer("hermes_host", version("hermes-kernel"))
_meter = metrics.get_meter("hermes_host", version("hermes-kernel"))
_BUCKETS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_tool_seconds, _mcp_seconds = (
    _meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=_BUCKETS)
    for name in ("gen_ai.execute_tool.duration", "mcp.client.operation.duration")
)
_cells = _meter.create_counter("hermes.cells", "{cell}", "Cells that have ended.")
_calls = _meter.create_counter("hermes.calls", "{call}", "Calls that have met the gate.")
_OPERATION = {"gen_ai.operation.name": "execute_tool"}


def has_provider() -> bool:
    """Whether the program has installed a provider. The API's default ones record nothing."""
    providers = trace.get_tracer_provider(), metrics.get_meter_provider()
    api_modules = ("opentelemetry.trace", "opentelemetry.metrics")
    return not all(type(provider).__module__.startswith(api_modules) for provider in providers)


class CellSpans:
    """Records a span for one cell, a child span for each of its calls, and their metrics."""

    def __init__(self, cell_id: str, start: Start) -> None:
        self._start = start
        self._calls: dict[CallRecord, trace.Span] = {}
        self._named = _OPERATION | {"gen_ai.tool.name": definition.NAME}
        facts = {"hermes.cell.id": cell_id, "hermes.session.id": start.owner.id}
        more = {
            "gen_ai.tool.type": "function",
            "user.id": start.config.identity,
            "gen_ai.tool.call.arguments": as_shown({"code": start.request.code}, start),
        }
        # A framework that has a span for this cell also has one for each call to its tools. Ours
        # then get other names and no operation, so that no call is counted twice.
        outer = getattr(trace.get_current_span(), "attributes", None) or {}
        self._is_repeat = all(outer.get(key) == value for key, value in self._named.items())
        name = "hermes.cell" if self._is_repeat else f"execute_tool {definition.NAME}"
        attributes = self._named | facts | _present(more)
        self._span = _tracer.start_span(name, attributes=_for_span(attributes, self._is_repeat))

    def begin_call(self, record: CallRecord) -> None:
        """Start the call's span. Its context needs no detaching: the task ends with the call."""
        name = record.name
        is_mcp = name.startswith("mcp__") or ("/" in name and not name.startswith(f"{HOST}/"))
        # Over HTTP the MCP SDK opens a CLIENT span for the request, under this one.
        servers = self._start.config.mcp_servers
        likeliest = possible_servers(name, servers)[:1] if is_mcp else []
        is_client = is_mcp and not any(servers[server].url for server in likeliest)
        kind = trace.SpanKind.CLIENT if is_client else trace.SpanKind.INTERNAL
        span = self._calls[record] = _tracer.start_span(
            "tools/call" if is_mcp else "execute_tool", trace.set_span_in_context(self._span), kind
        )
        # Baggage is cleared, because the MCP SDK would otherwise pass it on to any server.
        context.attach(trace.set_span_in_context(span, baggage.clear() if is_mcp else None))
        fields: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(fields)
        trace_fields.set(fields)

    def end_call(self, record: CallRecord) -> None:
        span = self._calls.pop(record)
        is_mcp = record.server not in (HOST, None)
        failure = {"ok": None, "failed": "tool_error"}.get(record.outcome, record.outcome)
        # Metrics carry only names that a server lists. Otherwise a cell could create any number of
        # series by making names up.
        facts = _OPERATION | _present(
            {
                "gen_ai.tool.name": record.tool,
                "mcp.method.name": "tools/call" if is_mcp else None,
                "hermes.server": record.server,
                "error.type": record.reason or failure,
            }
        )
        entry = self._start.config.mcp_servers.get(record.server or "")
        more = {
            "gen_ai.tool.name": record.tool or name_of(record, self._start),
            "gen_ai.tool.type": "extension" if is_mcp else "function",
            "gen_ai.tool.call.arguments": as_shown(record.arguments, self._start),
            "network.transport": entry and ("tcp" if entry.url else "pipe"),
            **{f"hermes.call.{k}": getattr(record, k) for k in ("outcome", "rule", "approval")},
            "hermes.call.sent": record.sent,
        }
        is_repeat = self._is_repeat and record.server == HOST
        if record.tool is not None:
            verb = "tools/call" if is_mcp else "hermes.call" if is_repeat else "execute_tool"
            span.update_name(f"{verb} {record.tool}")
        _end(span, _for_span(facts | _present(more), is_repeat))
        _calls.add(1, facts | {"hermes.call.outcome": record.outcome})
        if record.sent:
            seconds = record.duration_seconds - record.waited_seconds
            (_mcp_seconds if is_mcp else _tool_seconds).record(seconds, facts)

    def end(self, result: CellResult) -> None:
        failure = None if result.status == "success" else result.error_kind or result.status
        facts = _present({"error.type": failure})
        status = {"hermes.cell.status": result.status}
        _end(self._span, facts | status | {"hermes.cell.calls": result.tool_calls_made})
        _cells.add(1, facts | status)
        _tool_seconds.record(result.duration_seconds, self._named | facts)


def _end(span: trace.Span, attributes: dict[str, Any]) -> None:
    """End the span. An error's text is left out, since it may quote arguments."""
    span.set_attributes(attributes)
    if "error.type" in attributes:
        span.set_status(trace.StatusCode.ERROR)
    span.end()


def _for_span(attributes: dict[str, Any], is_repeat: bool) -> dict[str, Any]:
    return {k: value for k, value in attributes.items() if not (is_repeat and k in _OPERATION)}


def _present(attributes: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if value is not None}
