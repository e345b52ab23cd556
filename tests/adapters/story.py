"""One story for every framework: the model's cells, and what must come of them."""

import asyncio

import pytest

from tests.support import mentions, until

marks = [pytest.mark.slow, pytest.mark.adapters, pytest.mark.filterwarnings("ignore")]

CELLS = [
    "from hermes_tools import call, price as cost\ntotal = cost(sku='a') * 2\nprint(total)",
    "print('so far'); totl + 1",
    "totl + 2",
    "total += call('s/f', n=1)['arguments']['n']\nprint(total)",
    "call('refund', sku='a')",
]


def check(seen, refunds, host):
    """`seen` is what the model read after each cell."""
    assert "19.0" in seen[0]
    assert "so far" in seen[1]
    assert "NameError" in seen[1]
    assert "NameError" in seen[2]
    assert "20.0" in seen[3]
    assert mentions(seen[4], "ToolDenied", "host/refund", "code_execution.grants.allow")
    assert refunds == []
    assert [cell["calls_refused"] for cell in host.history(tool="host/refund")] == [1]


def open_sessions(host):
    return [session.name for session in host.async_host.pool.sessions]


def wait_until(condition):
    asyncio.run(until(condition))
