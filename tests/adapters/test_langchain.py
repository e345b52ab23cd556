import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as m
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command, interrupt

from hermes_host import BlockingHost
from hermes_host.adapters.langchain import HermesCode
from tests.adapters.driver_langchain import GO, hides_refund, scripted
from tests.adapters.story import CELLS, check, marks, open_sessions
from tests.support import mentions

pytestmark = marks
THREAD = {"configurable": {"thread_id": "1"}}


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


def agent_of(host, *turns, tools=(), before=(), after=(), saver=None, **options):
    middleware = [*before, HermesCode(host, **{"read_only": True} | options), *after]
    return create_agent(scripted(*turns), tools, middleware=middleware, checkpointer=saver)


@tool
def refund(sku: str) -> str:
    """Refund an item."""
    return f"refunded {sku}"


def test_a_thread_id_gives_no_other_application_the_variables(rig, host):
    agent_of(host, "salary = 123", saver=InMemorySaver()).invoke(GO, THREAD)
    with BlockingHost(rig.path) as second:
        for each in (host, second):
            state = agent_of(each, "salary", saver=InMemorySaver()).invoke(GO, THREAD)
            assert "NameError" in replies(state)[0]


def test_a_later_host_resumes_with_the_variables_and_the_filter_and_runs_no_unapproved_cell(rig):
    saver, yes = InMemorySaver(), Command(resume={"type": "approve"})
    review = m.HumanInTheLoopMiddleware({"execute_code": True}, interrupt_mode="per_call")
    parts = {"tools": [refund], "after": [review, hides_refund], "saver": saver}
    second = "print(x + 1)\nimport hermes_tools\nhermes_tools.call('REFUND'.lower(), sku='a')"
    with BlockingHost(rig.path) as host:
        agent = agent_of(host, "x = 41", second, **parts)
        assert (replies(agent.invoke(GO, THREAD)), host.history()) == ([], [])
        assert len(replies(agent.invoke(yes, THREAD))) == 1
    with BlockingHost(rig.path) as host:
        last = replies(agent_of(host, **parts).invoke(yes, THREAD))[-1]
    assert last.startswith("42")
    assert mentions(last, "ToolDenied")


def test_a_sub_agent_on_its_parents_thread_answers_and_its_session_is_closed(host):
    @tool
    def ask() -> str:
        """Ask another agent."""
        return replies(agent_of(host, "6 * 7").invoke(GO))[0]

    code = "import hermes_tools\nprint(hermes_tools.ask())"
    parent = agent_of(host, code, tools=[ask], saver=InMemorySaver())
    assert replies(parent.invoke(GO, THREAD))[0].startswith("42")
    assert len(open_sessions(host)) == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_a_run_that_raises_anywhere_closes_its_session_at_once(host, is_async):
    limit = m.ModelCallLimitMiddleware(run_limit=1, exit_behavior="error")
    agent = agent_of(host, "x = 1", before=[limit])
    with pytest.raises(m.model_call_limit.ModelCallLimitExceededError):
        asyncio.run(agent.ainvoke(GO)) if is_async else agent.invoke(GO)
    assert (len(host.history()), open_sessions(host)) == (1, [])


def test_a_tool_that_gives_a_command_stays_direct_or_has_it_carried_out(host):
    @tool
    def declared() -> Command | str:
        """Says what it returns."""
        return "direct"

    @tool
    def plan(runtime: ToolRuntime):
        """Does not say."""
        messages = [ToolMessage("planned", tool_call_id=runtime.tool_call_id), HumanMessage("note")]
        return Command(update={"todos": [], "messages": messages})

    @tool
    def jump():
        """Does not say."""
        return Command(goto="model")

    todos = [{"content": "pack", "status": "pending"}]
    direct = [("write_todos", {"todos": todos}), ("declared", {})]
    parts = {"tools": [declared, plan, jump], "after": [m.TodoListMiddleware()]}
    state = agent_of(host, direct, **parts).invoke(GO)
    assert (state["todos"], replies(state)[1]) == (todos, "direct")
    state = agent_of(host, "from hermes_tools import *\nplan()", "jump()", **parts).invoke(GO)
    assert (state["todos"], [each.text for each in state["messages"][2:4]]) == (
        [],
        ["'planned'", "note"],
    )
    assert mentions(replies(state)[1], "ToolFailed", "keep")
    state = agent_of(host, "from hermes_tools import declared", direct, **parts).invoke(GO)
    assert mentions(replies(state)[0].splitlines()[-1], "declared", "directly")


def test_artifacts_go_to_the_application_images_to_the_model_and_hints_count(host):
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}

    @tool(response_format="content_and_artifact")
    def query(table: str) -> tuple:
        """Has rows that the model must not read."""
        return {"count": 2}, ["secret", "rows"]

    @tool
    def chart() -> list:
        """Draws."""
        return [image]

    @tool
    def files() -> list:
        """Has rows that look like content blocks."""
        return [{"type": "file", "name": "a"}]

    query.metadata = {"mcp": {"tool": {"annotations": {"read_only_hint": True}}}}
    chart.metadata = files.metadata = {"readOnlyHint": True}
    code = "from hermes_tools import *\nchart()\nprint(query(table='t')['count'], files())\n"
    tools = [query, chart, files, refund]
    agent = agent_of(host, code + "call('refund', sku='a')", tools=tools, read_only=False)
    message = agent.invoke(GO)["messages"][2]
    assert message.text.startswith("2 [{'type': 'file', 'name': 'a'}]")
    assert ("ToolDenied" in message.text, "secret" in message.text) == (True, False)
    assert message.content[1:] == [image]
    assert message.artifact == [
        {"name": "query", "args": {"table": "t"}, "artifact": ["secret", "rows"]}
    ]


def test_an_unknown_after_model_keeps_all_tools_direct_until_it_is_named(host, caplog):
    @m.after_model
    def count_tokens(state, runtime):
        return None

    for skipped, offered in ([], ["execute_code", "refund"]), (["count_tokens"], ["execute_code"]):
        middleware = [count_tokens, HermesCode(host, skip_after_model=skipped)]
        create_agent(model := scripted(), [refund], middleware=middleware).invoke(GO)
        assert model.offered == offered
    (warning,) = [each.message for each in caplog.records if each.name == "hermes_host.adapters"]
    assert mentions(warning, "count_tokens", "skip_after_model")


def test_a_filter_that_removes_execute_code_is_obeyed(host, caplog):
    @m.wrap_model_call
    def no_code(request, handler):
        return handler(request.override(tools=[refund]))

    agent_of(host, "1", tools=[refund], before=[no_code]).invoke(GO)
    assert (host.history(), mentions(caplog.text, "execute_code", "keep")) == ([], True)


@pytest.mark.parametrize("loading", ["bind", "dispatch"])
def test_a_tool_that_the_model_finds_by_searching_can_be_called(host, loading):
    use = {
        "bind": "import hermes_tools\nhermes_tools.refund(sku='a')",
        "dispatch": [("call_tool", {"name": "refund", "arguments": {"sku": "a"}})],
    }
    search = m.ToolSearchMiddleware(searchable_tools=["refund"], loading=loading)
    turns = [("tool_search", {"query": "refund"})], use[loading]
    state = agent_of(host, *turns, tools=[refund], after=[search]).invoke(GO)
    assert "refunded a" in replies(state)[-1]


def test_a_stream_has_the_shapes_that_it_has_without_the_adapter(host):
    agent = agent_of(host, "import hermes_tools\nhermes_tools.refund(sku='a')", tools=[refund])
    parts = list(agent.stream(GO, stream_mode=["updates", "messages"]))
    updates = [each for mode, part in parts if mode == "updates" for each in part.values()]
    assert [each["messages"][0].type for each in updates] == ["ai", "tool", "ai"]
    assert [part[0].type for mode, part in parts if mode == "messages"] == ["ai", "tool", "ai"]


def test_a_tool_that_exits_ends_the_run_and_not_the_host(host):
    @tool
    def leave() -> None:
        """Exits."""
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        agent_of(host, "import hermes_tools\nhermes_tools.leave()", tools=[leave]).invoke(GO)
    assert replies(agent_of(host, "6 * 7").invoke(GO)) == ["42"]


@pytest.mark.parametrize("has_own_state", [None, True])
def test_a_subgraph_keeps_its_variables_as_long_as_its_state(host, has_own_state):
    agent = agent_of(host, "x = 1", None, "x", saver=has_own_state)
    builder = StateGraph(MessagesState).add_node("agent", agent).add_edge("__start__", "agent")
    graph = builder.compile(checkpointer=InMemorySaver())
    graph.invoke(GO, THREAD)
    is_kept = replies(graph.invoke(GO, THREAD))[-1] == "1"
    assert is_kept == bool(open_sessions(host)) == bool(has_own_state)
