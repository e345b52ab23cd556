import asyncio
import json
import threading

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    ModelSettings,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunState,
    ToolOutputImage,
    ToolTimeoutError,
    function_tool,
    input_guardrail,
)
from agents.mcp import MCPServerStdio
from agents.testing.model import ScriptedModel, assistant_message, function_call

from hermes_host.adapters.openai_agents import with_code
from tests.adapters.driver_openai_agents import observe, scripted
from tests.adapters.story import CELLS, check, marks, open_sessions, wait_until
from tests.support import mentions

pytestmark = marks
TRY = """
from hermes_tools import *
def attempt(name, **arguments):
    try:
        print(name, 'gave', repr(call(name, **arguments)))
    except Exception as error:
        print(name, 'raised', type(error).__name__, error)
"""


def cell(number, code):
    return function_call("execute_code", json.dumps({"code": code}), call_id=f"call{number}")


def replies(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


def test_the_story(host):
    refunds = []

    @function_tool
    async def price(context: RunContextWrapper[dict], sku: str, factor: int = 1) -> float:
        return context.context[sku] * factor

    @function_tool
    def refund(sku: str) -> None:
        refunds.append(sku)

    cells = [*CELLS, "cost(sku='unknown')", "import time; time.sleep(6); 'slow'"]
    model = ScriptedModel(
        [*([cell(*each)] for each in enumerate(cells)), [assistant_message("done")]]
    )
    agent = with_code(Agent("shop", model=model, tools=[price, refund]), host, read_only=["price"])
    result = Runner.run_sync(agent.clone(name="copy"), "go", context={"a": 9.5})
    check(seen := replies(result), refunds, host)
    assert "ToolFailed" in seen[5]
    assert (seen[6], result.final_output, open_sessions(host)) == ("'slow'", "done", [])


async def test_a_tool_that_needs_approval_stays_outside_and_no_cell_runs_twice(host):
    @function_tool(needs_approval=True)
    def wire() -> str:
        return "sent"

    both = [cell(0, "n = globals().get('n', 0) + 1"), function_call("wire", "{}", call_id="w")]
    model = ScriptedModel([both, [cell(1, "n")], [assistant_message("done")]])
    agent = with_code(Agent("shop", model=model, tools=[wire]), host, session={"name": "chat"})
    paused = await Runner.run(agent, "go")
    (state := paused.to_state()).approve(paused.interruptions[0])
    assert replies(await Runner.run(agent, state))[-2:] == ["sent", "1"]


@function_tool(needs_approval=True, name_override="wire")
def asks() -> str:
    return "sent"


async def test_a_sub_agent_that_may_ask_for_approval_stays_direct_and_pauses_the_run(host):
    def inner(name, turns, **settings):
        return Agent(name, model=scripted(turns), **settings).as_tool(name, "Does things.")

    tools = [
        inner("plain", []),
        inner("payer", [[("wire", {})]], tools=[asks]),
        inner("boss", [], tools=[inner("clerk", [], tools=[asks])]),
        inner("router", [], handoffs=[Agent("clerk", tools=[asks])]),
    ]
    turns = [f"{TRY}x = plain(input='go')", [("payer", {"input": "go"})], "print(x)"]
    agent = with_code(Agent("shop", model=scripted(turns), tools=tools), host, read_only=True)
    paused = await Runner.run(agent, "go")
    assert list(agent.direct_tools) == ["payer", "boss", "router"]
    (state := paused.to_state()).approve(*paused.interruptions)
    assert replies(await Runner.run(agent, state))[-1].strip() == "done"


async def test_a_pause_that_could_not_be_foreseen_fails_the_call(host):
    class Changing(Agent):
        async def get_all_tools(self, run_context):
            return [asks]

    tool = Changing("payer", model=scripted([[("wire", {})]])).as_tool("payer", "Pays.")
    model = scripted([f"{TRY}attempt('payer', input='go')"])
    result = await Runner.run(
        with_code(Agent("a", model=model, tools=[tool]), host, read_only=True), ""
    )
    assert mentions(replies(result)[0], "raised ToolFailed", "keep")


async def test_a_failure_raises_in_the_cell_with_the_text_that_the_model_would_read(host):
    async def slow() -> str:
        await asyncio.Event().wait()

    def broken() -> str:
        raise RuntimeError("internal detail")

    tools = [
        function_tool(slow, timeout=0.05),
        function_tool(
            slow, name_override="late", timeout=0.05, timeout_error_function=lambda *_: "Too late."
        ),
        function_tool(broken),
        function_tool(broken, name_override="own", failure_error_function=lambda *_: "Sorry."),
        function_tool(
            slow, name_override="fatal", timeout=0.05, timeout_behavior="raise_exception"
        ),
    ]
    model = scripted([TRY + "for n in ('slow', 'late', 'broken', 'own'): attempt(n)", "fatal()"])
    agent = with_code(Agent("shop", model=model, tools=tools), host, read_only=True)
    config = RunConfig(tool_error_formatter=lambda failure: "Formatted.")
    with pytest.raises(ToolTimeoutError):
        await Runner.run(agent, "go", run_config=config)
    [seen] = observe(model).seen
    assert seen.count("raised ToolFailed") == 4
    assert mentions(seen, "timed out", "Too late.", "Formatted.", "Sorry.")
    assert "internal detail" not in seen
    assert open_sessions(host) == []


async def test_an_agents_own_mcp_server_keeps_its_hints_errors_values_and_custom_data(rig, host):
    raw = rig.add_server("theirs")
    server = MCPServerStdio(
        {key: raw.entry[key] for key in ("command", "args")},
        client_session_timeout_seconds=60,
        custom_data_extractor=lambda result: {"failed": bool(result.is_error)},
    )

    def answering(text, is_error):
        return {"content": [{"type": "text", "text": text}], "isError": is_error}

    code = f"{TRY}attempt('host/w')\n"
    for reply in (answering('{"n":1}', False), answering("No such row.", True)):
        code += f"attempt('host/f', reply={reply})\n"
    async with server:
        agent = with_code(Agent("shop", model=scripted([code]), mcp_servers=[server]), host)
        result = await Runner.run(agent, "go")
        [item] = [item for item in result.new_items if item.type == "tool_call_output_item"]
        assert mentions(item.output, "w raised ToolDenied", "gave {'n': 1}", "f raised ToolFailed")
        assert "No such row." in item.output
        assert [call["custom_data"] for call in item.custom_data["calls"]] == [{"failed": False}]
        asking = agent.clone(
            model=scripted([]), mcp_config={"tool_needs_approval": lambda *_: True}
        )
        await Runner.run(asking, "go")
        assert observe(asking.model).offered == ["execute_code", "f", "w"]


async def test_a_tools_image_reaches_the_model_and_the_cell(host):
    @function_tool
    def chart():
        return ToolOutputImage(image_url="data:image/png;base64,iVBORw==")

    model = scripted([f"{TRY}print(chart().data)\n1 / 0"])
    await Runner.run(with_code(Agent("a", model=model, tools=[chart]), host, read_only=True), "go")
    assert observe(model).images == 1
    assert mentions(observe(model).seen[0], "x89PNG", "ZeroDivisionError")


async def test_a_cell_does_not_end_a_run_that_stops_on_its_first_tool(host):
    price = function_tool(lambda: 9.5, name_override="price")
    model = scripted(["print('thinking')", [("price", {})]])
    agent = Agent("shop", model=model, tools=[price], tool_use_behavior="stop_on_first_tool")
    assert (await Runner.run(with_code(agent, host), "go")).final_output == "9.5"


async def test_an_input_guardrail_that_trips_stops_a_running_cells_calls(host):
    began, calls = asyncio.Event(), []

    @input_guardrail
    async def late(context, agent, text):
        await began.wait()
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    @function_tool
    async def step(number: int) -> None:
        calls.append(number)
        began.set()
        await asyncio.Event().wait()

    model = scripted([f"{TRY}for n in range(3): attempt('step', number=n)"])
    agent = Agent("shop", model=model, tools=[step], input_guardrails=[late])
    with pytest.raises(InputGuardrailTripwireTriggered):
        await Runner.run(with_code(agent, host, read_only=True), "go")
    await asyncio.to_thread(wait_until, lambda: not open_sessions(host))
    assert calls == [0]


@pytest.mark.parametrize(("parallel", "together"), [(None, True), (False, False)])
async def test_calls_overlap_unless_the_model_may_only_make_one_at_a_time(host, parallel, together):
    barrier = threading.Barrier(2, timeout=30 if together else 0.2)
    meet = function_tool(lambda: barrier.wait(), name_override="meet")
    model, settings = (
        scripted([f"{TRY}meet.map([{{}}, {{}}])"]),
        ModelSettings(parallel_tool_calls=parallel),
    )
    agent = Agent("shop", model=model, tools=[meet], model_settings=settings)
    await Runner.run(with_code(agent, host, read_only=True), "go")
    assert barrier.broken is not together


@pytest.mark.parametrize("streams", [False, True])
async def test_a_session_lasts_through_handoffs_and_pauses_and_closes_with_the_run(host, streams):
    async def run(agent, given):
        if not streams:
            return await Runner.run(agent, given)
        result = Runner.run_streamed(agent, given)
        async for _ in result.stream_events():
            pass
        return result

    def handoff(name, id):
        return [function_call(f"transfer_to_{name}", "{}", call_id=id)]

    wire = function_call("wire", "{}", call_id="w")
    turns = [[cell(0, "x = 41")], handoff("clerk", "h1"), [wire], handoff("shop", "h2")]
    turns += [[cell(1, "x + 1")], handoff("clerk", "h3"), [assistant_message("done")]]
    clerk = Agent("clerk", model=(model := ScriptedModel(turns)), tools=[asks])
    shop = with_code(Agent("shop", model=model, handoffs=[clerk]), host)
    clerk.handoffs = [shop]
    paused = await run(shop, "go")
    state = await RunState.from_string(shop, paused.to_state().to_string())
    state.approve(*state.get_interruptions())
    result = await run(shop, state)
    assert replies(result)[-1] == "42"
    await asyncio.to_thread(wait_until, lambda: not open_sessions(host))
    assert result.final_output == "done"
