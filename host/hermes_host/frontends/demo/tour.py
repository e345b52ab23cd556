"""The cells that `hermes-kernel demo` runs, and how it prints them."""

import json
import sys
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.syntax import Syntax

from hermes_host.cells.result import CellResult
from hermes_host.host import Host

CONFIG: dict[str, Any] = {
    "mcp_servers": {
        "shop": {"command": sys.executable, "args": ["-P", "-m", f"{__package__}.shop"]}
    },
    "code_execution": {"expose_mcp_tools": True, "max_tool_calls": 30},
}


@dataclass(frozen=True)
class Step:
    """One cell of the tour, with its heading."""

    title: str
    code: str
    refusal: str | None = None
    """The reason for which the gate should refuse a call of this cell."""

    def went_as_expected(self, result: CellResult) -> bool:
        reasons = [call.reason for call in result.calls if call.outcome != "ok"]
        if self.refusal is None:
            return result.status == "success" and not reasons
        return reasons == [self.refusal]


STEPS = [
    Step(
        "Many calls, one short answer",
        """\
from collections import Counter
from hermes_tools import tools

def fetch_all(tool):
    first = tool(page=1)
    rest = tool.map([{"page": n} for n in range(2, first["pages"] + 1)])
    return [row for page in [first, *rest] for row in page["rows"]]

orders = fetch_all(tools.shop.list_orders)
region = {c["id"]: c["region"] for c in fetch_all(tools.shop.list_customers)}
late = [o for o in orders if o["status"] == "late"]
print(f"{len(late)} of {len(orders)} orders are late")
Counter(region[o["customer"]] for o in late).most_common()""",
    ),
    Step(
        "Variables persist, so this needs no call",
        'worst = max(late, key=lambda order: order["total"])\nworst',
    ),
    Step(
        "Authority does not: the host refuses a write",
        'tools.shop.refund_order(id=worst["id"])',
        refusal="not_read_only",
    ),
    Step(
        "Each cell has a budget",
        'for order in late:\n    tools.shop.get_order(id=order["id"])',
        refusal="budget",
    ),
]


async def run(host: Host, *, as_json: bool) -> bool:
    """Run and print the tour. Return whether every cell did what it is meant to show."""
    session = await host.session()
    console = Console(highlight=False, markup=False, emoji=False, quiet=as_json)
    results = []
    for number, step in enumerate(STEPS, 1):
        console.print(f"{number}. {step.title}", style="bold")
        code = Syntax(step.code, "python", theme="ansi_dark", word_wrap=True)
        console.print(Padding(code, (1, 0, 1, 3), expand=False))
        result = await session.execute(step.code, label=step.title)
        results.append(result)
        _show(console, result)
    if as_json:
        print(json.dumps([result.to_dict() for result in results], indent=2))
    return all(step.went_as_expected(result) for step, result in zip(STEPS, results, strict=True))


def _show(console: Console, result: CellResult) -> None:
    error = (result.error or "").rpartition("\n")[2]
    for text, style in ((result.output.rstrip(), ""), (result.result, ""), (error, "red")):
        if text:
            console.print(Padding(text, (0, 0, 0, 3), expand=False), style=style)
    size = len(result.to_json().encode())
    summary = f"{result.status}; {result.tool_calls_made} tool calls; a reply of {size} bytes"
    console.print(f"   [{summary}]\n", style="dim")
