"""Builds the tables that `%tools` and `%calls` show. Text from a server or a cell is escaped."""

from collections.abc import Callable, Sequence
from html import escape
from weakref import WeakSet

from hermes_host.cells.cell import Cell
from hermes_host.cells.context import HostContext
from hermes_host.cells.output import printable
from hermes_host.config.models import CodeExecution
from hermes_host.errors import ConfigError
from hermes_host.policy.budget import Ticket
from hermes_host.tasks import run_cpu_bound
from hermes_host.tools.inventory import Finder
from hermes_host.tools.records import CallRecord, ToolStatus, preview
from hermes_kernel.channel.wire import MAX_QUERY_LENGTH
from hermes_stubs.names import bare_name, identifier
from hermes_stubs.search import summary
from hermes_stubs.spec import HOST, ToolId
from hermes_stubs.text import aligned

Bundle = dict[str, str]
Reword = Callable[[str], str]
"""Fits the host's own refusals to their reader. It is never given a tool's description or error."""

NO_MATH = "mathjax_ignore tex2jax_ignore"
"""The classes that keep a frontend from reading text as TeX, which can hold links."""

_SEARCH_BOX = (
    '<input type="search" placeholder="Filter" aria-label="Filter the tools" oninput="'
    "const words = this.value.toLowerCase().split(' ');"
    "for (const row of this.parentNode.querySelectorAll('tbody tr'))"
    ' row.hidden = !words.every(word => row.textContent.toLowerCase().includes(word));">'
)


class Tables:
    """Makes the tables for one session, and remembers the calls of its last cell."""

    def __init__(self, context: HostContext) -> None:
        self.reword: Reword = str
        self._context = context
        self._last: tuple[str, list[CallRecord], Ticket] | None = None
        self._showed_calls: WeakSet[Cell] = WeakSet()

    def remember(self, cell: Cell, title: str = "The last cell") -> None:
        """Keep an ended cell's calls for `%calls`, unless it made none and only showed `%calls`."""
        if cell.calls or cell not in self._showed_calls:
            self._last = title, cell.calls, cell.ticket

    async def make(self, kind: str, query: str, cell: Cell | None) -> Bundle:
        """Return the `tools` or the `calls` table by MIME type. `cell` is the cell that asks."""
        if kind == "tools":
            return await tools_table(self._context, query, self.reword)
        shown = self._last
        if cell is not None:
            self._showed_calls.add(cell)
            shown = ("This cell", cell.calls, cell.ticket) if cell.calls else shown
        if shown is None:
            return {"text/plain": "No cell has run yet."}
        return calls_table(*shown, self._context.settings(), self.reword)


async def tools_table(context: HostContext, query: str, reword: Reword) -> Bundle:
    try:
        every = await context.discovery.visible()
    except ConfigError as error:
        return {"text/plain": f"Tool calls are refused until the config is mended. {error}"}
    query = query.strip()[:MAX_QUERY_LENGTH]
    if query:
        found = await run_cpu_bound(lambda: Finder(every).search(query))
    else:
        found = sorted(every, key=lambda row: not row.callable)
    tools = [row for row in every if row.tool is not None]
    caption = f"{sum(row.callable for row in tools)} of {len(tools)} tools can be called."
    if query:
        caption += f" Matches for {query!r}: {len(found)}."
    elif not every:
        caption = "No server is configured. Add one under mcp_servers in the config."
    rows = [context.redactor.value(_tool_row(row, reword)) for row in found]
    return _table(caption, ("Tool", "Status", "About", "Also"), rows, _SEARCH_BOX)


def calls_table(
    title: str,
    calls: Sequence[CallRecord],
    ticket: Ticket,
    settings: CodeExecution,
    reword: Reword,
) -> Bundle:
    left = ticket.remaining(settings, mcp=False)
    caption = (
        f"{title}: {ticket.spending.calls} of {settings.max_tool_calls} calls used, {left} left"
    )
    if (for_mcp := ticket.remaining(settings, mcp=True)) < left:
        caption += f", {for_mcp} of them for MCP tools"
    rows = [
        [
            str(number),
            _as_called(call),
            _arguments(call),
            _outcome(call),
            _time(call),
            (call.error or "") if call.outcome == "failed" else reword(call.error or ""),
        ]
        for number, call in enumerate(calls, 1)
    ]
    return _table(f"{caption}.", ("#", "Tool", "Arguments", "Outcome", "Time", "Error"), rows)


def _tool_row(row: ToolStatus, reword: Reword) -> list[str]:
    name = _as_called(row)
    other = "" if name == row.name else row.name
    if not row.callable:
        return [name, f"refused: {row.reason}", reword(row.detail or ""), other]
    status = "asks first" if row.needs_approval else "callable"
    return [name, status, summary(row.description), other]


def _as_called(row: ToolStatus | CallRecord) -> str:
    """Return a name like `tools.shop.get_order`, or the stub's name if that would be ambiguous."""
    if row.server in (None, HOST) or row.tool is None:
        return row.name
    tool = ToolId(str(row.server), row.tool)
    if row.name != bare_name(tool):
        return row.name
    return f"tools.{identifier(tool.server)}.{identifier(tool.tool)}"


def _arguments(call: CallRecord) -> str:
    return call.unsent_preview if call.arguments is None else preview(call.arguments)


def _time(call: CallRecord) -> str:
    return f"{(call.duration_seconds - call.waited_seconds) * 1000:,.1f} ms"


def _outcome(call: CallRecord) -> str:
    if call.reason:
        return f"refused: {call.reason}"
    return f"{call.outcome}, approved" if call.approval else call.outcome


def _table(
    caption: str, titles: Sequence[str], rows: Sequence[Sequence[str]], extra: str = ""
) -> Bundle:
    if not rows:
        return {"text/plain": printable(caption)}
    rows = [[" ".join(printable(text).split()) for text in row] for row in rows]
    head, body = _html_row("th", titles), "".join(_html_row("td", row) for row in rows)
    return {
        "text/plain": "\n".join([printable(caption), *aligned([titles, *rows])]),
        "text/html": (
            f'<div class="{NO_MATH}"><p>{escape(caption)}</p>{extra}'
            f'<table style="margin-left: 0"><thead>{head}</thead>'
            f"<tbody>{body}</tbody></table></div>"
        ),
    }


def _html_row(tag: str, texts: Sequence[str]) -> str:
    cells = (f'<{tag} style="text-align: left">{escape(text)}</{tag}>' for text in texts)
    return f"<tr>{' '.join(cells)}</tr>"
