import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    ModelResponse,
    RunContext,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel

from hermes_host import Host
from hermes_host.adapters.pydantic_ai import HermesCode
from tests.adapters.story import CELLS, check, marks, open_sessions
from tests.support import mentions

pytestmark = marks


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
