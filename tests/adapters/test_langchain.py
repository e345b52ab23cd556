import asyncio

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from hermes_host.adapters.langchain import HermesCode
from tests.adapters.story import CELLS, check, marks, open_sessions
from tests.support import mentions

pytestmark = marks
GO = {"messages": [("user", "go")]}


class Scripted(FakeMessagesListChatModel):
    offered: list = []  # noqa: RUF012

    def bind_tools(self, tools, **_):
        self.offered = [each.name for each in tools]
        return self


def scripted(*turns):
    """A turn is a cell, a list of calls by name, or None for the final answer."""

    def message(number, turn):
        calls = [("execute_code", {"code": turn})] if isinstance(turn, str) else turn or []
        made = [{"name": n, "args": a, "id": f"{number}-{n}"} for n, a in calls]
        return AIMessage("" if calls else "done", tool_calls=made)

    return Scripted(responses=[message(*each) for each in enumerate([*turns, None])])


def replies(state):
    return [each.text for each in state["messages"] if isinstance(each, ToolMessage)]


@pytest.mark.parametrize("is_async", [False, True])
def test_the_story(host, is_async):
    refunds = []

    @tool
    def price(sku: str, runtime: ToolRuntime) -> float:
        """The price of an item."""
        return runtime.context[sku]

    @tool
    def refund(sku: str) -> None:
        """Refund an item."""
        refunds.append(sku)

    @tool("get-code")
    def code() -> str:
        """Text that looks like a number."""
        return "123"

    model = scripted(*CELLS, [("refund", {"sku": "a"})], "call('get_code')")
    middleware = [HermesCode(host, read_only=["price", "get-*"])]
    agent, context = create_agent(model, [price, refund, code], middleware=middleware), {"a": 9.5}
    if is_async:
        state = asyncio.run(agent.ainvoke(GO, context=context))
    else:
        state = agent.invoke(GO, context=context)
    check(seen := replies(state), refunds, host)
    assert mentions(seen[5], "refund", "execute_code")
    assert seen[6:] == ["'123'"]
    assert (state["messages"][-1].text, model.offered) == ("done", ["execute_code"])
    assert open_sessions(host) == []


def test_a_thread_keeps_its_variables_and_no_interrupt_runs_a_cell_twice(host):
    @tool
    def inside() -> str:
        """Pauses."""
        return interrupt("inside?")

    @tool
    def beside() -> str:
        """Pauses."""
        return interrupt("beside?")

    count = "n = globals().get('n', 0) + 1\nimport hermes_tools\nhermes_tools.inside()"
    model = scripted([("execute_code", {"code": count}), ("beside", {})], "n", None, "n", None, "n")
    middleware = [HermesCode(host, read_only=True, keep=["beside"])]
    agent = create_agent(
        model, [inside, beside], middleware=middleware, checkpointer=InMemorySaver()
    )
    one, other = ({"configurable": {"thread_id": id}} for id in (1, 2))
    assert [each.value for each in agent.invoke(GO, one)["__interrupt__"]] == ["beside?"]
    seen = replies(agent.invoke(Command(resume="yes"), one))
    assert mentions(seen[0], "ToolFailed", "keep")
    assert seen[1:] == ["yes", "1"]
    assert replies(agent.invoke(GO, one))[-1] == "1"
    assert "NameError" in replies(agent.invoke(GO, other))[-1]
