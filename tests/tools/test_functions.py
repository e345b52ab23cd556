"""Python functions, registered on the host."""

import asyncio
import contextvars
import datetime
import os
import socket
from functools import partial

import pydantic
import pytest

from hermes_host import Host, HostError
from tests.frontends.plugin.support import last_value
from tests.support import PRELUDE


@pytest.fixture
def value_of(hermes_session):
    return lambda code: last_value(hermes_session.execute(f"exec({PRELUDE!r})\n{code}"))


class Item(pydantic.BaseModel):
    sku: str
    count: int = 1


def test_a_function_is_called_on_the_host_with_converted_arguments(hermes_host, value_of):
    seen = []

    @hermes_host.tool(read_only=True)
    def quote(item: Item, day: datetime.date, schema: str = "x", **more) -> dict:
        """What an item costs."""
        seen.append((item, day, schema, more, os.getpid()))
        return {"until": day, "text": "[1]"}

    code = """
import datetime
from hermes_tools import quote
quote(item={"sku": "a"}, day=datetime.date(2026, 1, 2), rush=True), quote is tools.host.quote"""
    assert value_of(code) == ({"until": "2026-01-02", "text": "[1]"}, True)
    assert seen == [(Item(sku="a"), datetime.date(2026, 1, 2), "x", {"rush": True}, os.getpid())]
    assert "What an item costs." in value_of("hermes_tools.describe('quote')")

    code = "attempt(quote, item={'sku': 'a'}, day='soon'), hermes_tools.budget()['used']"
    assert value_of(code) == ("InvalidArguments", 0)


def test_a_functions_value_comes_back_as_it_is(hermes_host, value_of):
    @hermes_host.tool(read_only=True)
    async def same(value):
        return value

    values = [None, "[1]", {"result": 1}, [], 0.5]
    assert value_of(f"[tools.host.same(value=value) for value in {values}]") == values


@pytest.mark.hermes(expose_mcp_tools=False)
def test_a_function_that_may_write_needs_a_grant_but_no_exposure(hermes_host, value_of):
    calls = []

    @hermes_host.tool
    def erase():
        calls.append("erase")

    assert value_of("attempt(call, 'erase')") == "not_read_only"
    assert calls == []
    hermes_host.configure(grants={"allow": ["host/erase"]})
    value_of("call('erase')")
    assert calls == ["erase"]


def test_a_functions_exception_is_a_tool_failure(hermes_host, hermes_session, value_of):
    @hermes_host.tool(read_only=True)
    def fail(how: str):
        raise {"key": KeyError("sku"), "exit": SystemExit(1), "stop": StopIteration()}[how]

    code = "[attempt(tools.host.fail, how=how) for how in ('key', 'exit', 'stop')]"
    assert value_of(code) == ["ToolFailed"] * 3
    assert (
        "fail failed: KeyError: 'sku'" in hermes_session.execute("tools.host.fail(how='key')").error
    )


def needs_a_socket(connection: socket.socket): ...


@pytest.mark.parametrize(
    ("function", "options", "complaint"),
    [
        (lambda: 1, {}, "<lambda>"),
        (lambda: 1, {"name": "call"}, "'call'"),
        (lambda: 1, {"name": "mcp__s__f"}, "mcp__s__f"),
        (lambda: 1, {"name": "f", "read_only": "no"}, "read_only"),
        (lambda *rest: 1, {"name": "f"}, "keyword"),
        (needs_a_socket, {}, "schema"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_rejected_at_once(function, options, complaint):
    with pytest.raises(HostError, match=complaint):
        Host().tool(function, **options)


USER = contextvars.ContextVar("user", default="nobody")
WHO = "from hermes_tools import *\nprint(awaited(), plain(), *plain.map([{}]))"


def register_who(host):
    @host.tool(read_only=True)
    async def awaited():
        user = USER.get()
        USER.set("changed by a function")
        return user

    host.tool(lambda: USER.get(), name="plain", read_only=True)


async def test_functions_and_approvers_run_in_the_context_of_whoever_asked_for_the_cell(rig):
    rig.configure(grants={"ask": ["host/plain"]})
    register_who(host := await rig.host())
    shared, asked = await host.session(), set()

    async def run_as(user, execute):
        if user != "nobody":
            USER.set(user)
        result = await execute(WHO, approve=lambda _: not asked.add((user, USER.get())))
        assert result.output.split() == [user] * 3

    await asyncio.gather(*(run_as(user, shared.execute) for user in ("ann", "bob", "nobody")))
    await asyncio.create_task(run_as("cy", host.run_python))
    assert asked == {(user, user) for user in ("ann", "bob", "nobody", "cy")}


def test_so_do_they_under_the_blocking_form(hermes_host, hermes_session):
    def run_as(user):
        USER.set(user)
        *_, end = hermes_session.stream(WHO)
        return {*hermes_session.execute(WHO).output.split(), *end.result.output.split()}

    register_who(hermes_host)
    assert [contextvars.Context().run(run_as, user) for user in ("ann", "bob")] == [
        {"ann"},
        {"bob"},
    ]


@pytest.mark.shared_kernel
async def test_a_cell_cannot_see_or_override_what_a_partial_has_bound(rig):
    def rows(table: str, tenant: str, database: socket.socket, **more):
        """Reads a table."""
        return [table, tenant]

    host = await rig.host()
    host.tool(partial(partial(rows, database=None), tenant="acme"), read_only=True)
    described = await host.describe("rows")
    assert ("Reads a table." in described, "tenant" in described) == (True, False)
    code = "f = hermes_tools.rows; f(table='t'), attempt(f, table='t', tenant='other')"
    assert await rig.value(code) == (["t", "acme"], "InvalidArguments")
