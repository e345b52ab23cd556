import asyncio
import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolAnnotations,
    ToolCallPart,
    ToolReturn,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.capabilities import Hooks, Toolset
from pydantic_ai.exceptions import ToolRetriesExceeded
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from hermes_host import Host
from hermes_host.adapters.pydantic_ai import HermesCode
from tests.adapters import driver_pydantic_ai as driver
from tests.adapters.contract import Outcome
from tests.adapters.driver_pydantic_ai import DRIVER, Settings, Wraps
from tests.adapters.story import CELLS, check, marks, open_sessions
from tests.support import mentions

pytestmark = marks
ALL = "from hermes_tools import *\n"


def scripted(cells, seen, offered=None):
    cells = iter(cells)

    def answer(messages, info):
        seen.extend(str(p.content) for p in messages[-1].parts if p.part_kind == "tool-return")
        if offered is not None:
            offered.update({tool.name: tool.description for tool in info.function_tools})
        code = next(cells, None)
        part = TextPart("done") if code is None else ToolCallPart("execute_code", {"code": code})
        return ModelResponse([part])

    return FunctionModel(answer)


def test_the_story(host):
    seen, refunds, offered = [], [], {}

    def price(ctx: RunContext[dict], sku: str) -> float:
        """The price of an item."""
        return ctx.deps[sku]

    def refund(sku: str) -> None:
        refunds.append(sku)

    model, code = scripted(CELLS, seen, offered), HermesCode(host, read_only=["price"])
    agent = Agent(model, tools=[price, refund], capabilities=[code], deps_type=dict)
    assert agent.run_sync("go", deps={"a": 9.5}).output == "done"
    check(seen, refunds, host)
    assert list(offered) == ["execute_code"]
    assert "price(*, sku: str)" in offered["execute_code"]
    assert open_sessions(host) == []


@pytest.mark.parametrize("answer", [True, False])
async def test_an_approval_runs_no_cell_twice_and_a_named_session_lasts(rig, answer):
    rig.configure(grants={"ask": ["host/refund"], "allow": ["host/pauses"]})
    seen, done, offered = [], [], {}
    first = "from hermes_tools import *\nn = globals().get('n', 0) + 1\nrefund(sku='a')"
    async with Host(rig.path, approve=lambda question: answer) as host:
        code = HermesCode(host, session=lambda ctx: {"name": "chat", "identity": ctx.deps})
        agent = Agent(capabilities=[code], output_type=[str, DeferredToolRequests], deps_type=str)
        agent.tool_plain(name="refund")(lambda sku: done.append(sku))
        agent.tool_plain(name="wire", requires_approval=True)(lambda: None)

        @agent.tool_plain
        async def pauses() -> None:
            raise ApprovalRequired

        await agent.run("go", model=scripted([first, "pauses()"], seen, offered), deps="ann")
        for user in ("ann", "bob"):
            await agent.run("go", model=scripted(["globals().get('n')"], seen), deps=user)
    assert (done, list(offered)) == (["a"] * answer, ["execute_code", "wire"])
    assert mentions(seen[1], "ToolFailed", "keep")
    assert [text.splitlines()[0] for text in seen[2:]] == ["1", "(no output)"]


def test_it_needs_no_host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Agent(scripted(["6 * 7"], seen := []), capabilities=[HermesCode()]).run_sync("go")
    assert seen[0].startswith("42")


def noting(runs):
    def refund(sku: str) -> None:
        runs.append(sku)

    return refund


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        (f"{ALL}refund.map([{{'sku': 'a'}}] * 10)", 3),
        ([("execute_code", {"code": f"{ALL}for s in 'abc': refund(sku=s)"}), ("wire", {})], 2),
    ],
)
def test_the_call_limit_counts_calls_in_progress_and_those_that_wait(host, turn, expected):
    async def refund(sku: str) -> None:
        runs.append(sku)
        await asyncio.sleep(0.05)

    def wire() -> None:
        pass

    runs, limit = [], Settings(run={"usage_limits": UsageLimits(tool_calls_limit=3)})
    outcome = DRIVER.run(host, [refund, wire], [turn], limit, read_only=True, keep=["wire"])
    assert isinstance(outcome.error, UsageLimitExceeded)
    assert 0 < len(runs) <= expected


def test_retries_and_timeouts_count_once_for_each_turn_as_they_do_for_direct_calls(host):
    async def flaky(hangs: bool) -> None:
        if hangs:
            await asyncio.Event().wait()
        raise ModelRetry("Try later.")

    cells = [
        f"{ALL}print(flaky.map([{{'hangs': True}}, {{'hangs': False}}]))",
        "flaky(hangs=False)",
    ]
    outcome = DRIVER.run(host, [flaky], cells, Settings({"timeout": 0.5}), read_only=True)
    assert mentions(outcome.seen[0], "Timed out")
    assert isinstance(outcome.error, ToolRetriesExceeded)


@pytest.mark.parametrize(
    ("agent", "most"),
    [
        ({"max_tool_concurrency": 3}, 3),
        ({"model_settings": {"parallel_tool_calls": False}}, 1),
    ],
)
def test_a_map_uses_as_many_slots_as_the_run_has(host, agent, most):
    full, running, counts = threading.Barrier(most, timeout=30), [], []

    def work() -> None:
        running.append(None)
        full.wait()
        with suppress(threading.BrokenBarrierError):
            threading.Barrier(2).wait(0.05)
        counts.append(len(running))
        running.pop()

    DRIVER.run(host, [work], [f"{ALL}work.map([{{}}] * 6)"], Settings(agent=agent), read_only=True)
    assert (len(counts), max(counts)) == (6, most)


@pytest.mark.parametrize("ending", ["", "1 / 0"])
def test_files_reach_the_model_and_metadata_the_application(host, ending):
    image = BinaryContent(b"\x89PNG", media_type="image/png")
    reads = ToolAnnotations(read_only=True)
    rich = ToolReturn("ok", content=[image], metadata={"rows": 2}, tools=["later"])
    tools = [
        Tool(lambda: rich, name="report", annotations=reads),
        Tool(lambda: image, name="chart", annotations=reads),
        Tool(lambda: "revealed", name="later", defer_loading=True),
    ]
    turns = [f"{ALL}print(report(), chart().data)\n{ending}", [("later", {})]]
    model = driver.scripted(turns, outcome := Outcome())
    result = Agent(model, tools=tools, capabilities=[HermesCode(host)]).run_sync("go")
    assert (outcome.images, outcome.seen[1]) == (2, "revealed")
    assert mentions(outcome.seen[0], "ok", "x89PNG")
    assert result.all_messages()[2].parts[0].metadata == {
        "calls": [{"tool": "report", "arguments": {}, "metadata": {"rows": 2}}]
    }


@pytest.mark.parametrize("hook", ["before_model_request", "prepare_model_request"])
def test_a_tool_that_a_hook_took_out_of_the_request_stays_out_after_a_pause(host, hook):
    asks = Wraps(lambda tools: tools.approval_required(lambda ctx, tool, args: "code" in args))
    setup = Settings(before=[asks], after=[Hooks(**{hook: driver.drop_from_request})])
    turns = [
        "import hermes_tools\nhermes_tools.call('refund', sku='a')",
        [("refund", {"sku": "b"})],
    ]
    outcome = DRIVER.run(host, [noting(runs := [])], turns, setup, read_only=True)
    assert (runs, outcome.pauses, outcome.error, len(outcome.seen)) == ([], 1, None, 2)


def test_tools_stay_direct_if_execute_code_is_filtered_out_but_not_if_it_is_renamed(host):
    only_refund = Wraps(lambda tools: tools.filtered(lambda ctx, tool: tool.name == "refund"))
    tools = [noting(runs := [])]
    outcome = DRIVER.run(host, tools, [[("refund", {"sku": "a"})]], Settings(before=[only_refund]))
    assert (runs, list(outcome.direct)) == (["a"], ["refund"])
    turns = [[("my_execute_code", {"code": f"{ALL}my_refund(sku='b')"})]]
    prefix = Settings(before=[Wraps(lambda tools: tools.prefixed("my"))])
    outcome = DRIVER.run(host, tools, turns, prefix, read_only=True)
    assert (runs, outcome.offered) == (["a", "b"], ["my_execute_code"])


def test_descriptions_of_lower_authority_stay_out_of_the_description_of_execute_code(host):
    def lookup() -> None:
        """Written by a stranger."""

    theirs = Toolset(FunctionToolset([lookup], id="theirs"), id="theirs").with_authority("user")
    code, offered = HermesCode(host), {}
    Agent(scripted([], [], offered), capabilities=[theirs, code]).run_sync("go")
    assert list(code.direct_tools) == [name for name in offered if name != "execute_code"] != []
    assert "stranger" not in offered["execute_code"]


async def test_a_streamed_run_can_pause_and_its_variables_are_taken_up_once(host):
    turns = iter([("execute_code", '{"code": "x = 41"}'), ("wire", "{}")])

    async def stream(messages, info):
        yield {0: DeltaToolCall(*next(turns))}

    agent = Agent(
        tools=[Tool(lambda: None, name="wire", requires_approval=True)],
        capabilities=[HermesCode(host)],
        output_type=[str, DeferredToolRequests],
    )
    async with agent.run_stream("go", model=FunctionModel(stream_function=stream)) as paused:
        [call] = (await paused.get_output()).approvals
    seen = []
    for _ in range(2):
        await agent.run(
            model=scripted(["print(x + 1)"], seen),
            message_history=paused.all_messages(),
            deferred_tool_results=DeferredToolResults(approvals={call.tool_call_id: True}),
        )
    assert seen[1].strip() == "42"
    assert mentions(seen[3], "NameError", "reset")
    assert open_sessions(host) == []


def test_with_the_frameworks_instrumentation_each_call_has_one_execute_tool_span(rig, server):
    pytest.importorskip("opentelemetry.sdk")
    command = [sys.executable, "-m", "tests.adapters.traced_pydantic_ai", str(rig.path)]
    root = Path(__file__).parents[2]
    spans = json.loads(subprocess.run(command, cwd=root, stdout=subprocess.PIPE, check=True).stdout)
    assert sorted(name for name, operation in spans if operation == "execute_tool") == [
        "execute_tool execute_code",
        "execute_tool price",
        "tools/call f",
    ]
    assert {"hermes.cell", "hermes.call price"} <= {name for name, _ in spans}


def test_variables_survive_pauses_in_a_row_and_in_a_cells_own_turn(host):
    def both(code):
        return [("execute_code", {"code": code}), ("refund", {"sku": "a"})]

    turns = [both("x = 40"), both("x += 1"), [("refund", {"sku": "a"})], "print(x + 1)"]
    outcome = DRIVER.run(host, [noting([])], turns, DRIVER.pausing)
    assert (outcome.pauses, outcome.seen[-1].strip(), open_sessions(host)) == (3, "42", [])


def test_it_can_be_made_for_each_run_and_leaves_the_callers_history_alone(host):
    history = [ModelRequest.user_text_prompt("go")]
    model = driver.scripted([f"{ALL}call('refund', sku='a')"], outcome := Outcome())
    drops = Hooks(prepare_model_request=driver.drop_from_request)
    capabilities = [lambda ctx: HermesCode(host, read_only=True), drops]
    agent = Agent(model, tools=[noting(runs := [])], capabilities=capabilities)
    agent.run_sync(message_history=history)
    assert (runs, outcome.offered, history[0].metadata) == ([], ["execute_code"], None)
    assert mentions(outcome.seen[0], "refund")


def test_a_tool_can_come_and_go_between_steps(host):
    setup = Settings({"prepare": lambda ctx, tool: tool if ctx.run_step % 2 == 0 else None})
    turns = [f"{ALL}call('refund', sku='{sku}')" for sku in "abcd"]
    outcome = DRIVER.run(host, [noting(runs := [])], turns, setup, read_only=True)
    assert (runs, outcome.error) == (["b", "d"], None)
