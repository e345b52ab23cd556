"""LangChain's part of the contract suite. A setup is a function that returns a `Setup`."""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from typing import NotRequired

from langchain.agents import create_agent
from langchain.agents import middleware as m
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from hermes_host.adapters.langchain import HermesCode
from tests.adapters.contract import Driver, Guard, Outcome

GO = {"messages": [("user", "go")]}


class Scripted(FakeMessagesListChatModel):
    offered: list = []  # noqa: RUF012
    read: list = []  # noqa: RUF012
    obeys_offer: bool = False

    def bind_tools(self, tools, **_):
        self.offered = [each.name for each in tools]
        return self

    def _generate(self, messages, *args, **kwargs):
        self.read = [each for each in messages if isinstance(each, ToolMessage)]
        result = super()._generate(messages, *args, **kwargs)
        calls = result.generations[0].message.tool_calls
        if self.obeys_offer and any(call["name"] not in self.offered for call in calls):
            result.generations[0].message = AIMessage("done")
        return result


def scripted(*turns, **fields):
    """A turn is a cell, a list of calls by name, or None for the final answer."""

    def message(number, turn):
        calls = [("execute_code", {"code": turn})] if isinstance(turn, str) else turn or []
        made = [{"name": n, "args": a, "id": f"{number}-{i}"} for i, (n, a) in enumerate(calls)]
        return AIMessage("" if calls else "done", tool_calls=made)

    return Scripted(responses=[message(*each) for each in enumerate([*turns, None])], **fields)


@dataclass
class Setup:
    before: list = field(default_factory=list)
    """The middleware that is listed before ours."""
    after: list = field(default_factory=list)
    agent: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    tool: dict = field(default_factory=dict)
    can_pause: bool = False
    obeys_offer: bool = False
    is_async: bool = False


class LangChain(Driver):
    @staticmethod
    def pausing():
        return Setup([m.HumanInTheLoopMiddleware({"refund": True})], can_pause=True)

    def run(self, host, functions, turns, setup=None, approve=True, **options):
        setup, outcome = setup() if setup else Setup(), Outcome()
        ours = [HermesCode(host, **options)] if host else []
        agent = create_agent(
            model := scripted(*turns, obeys_offer=setup.obeys_offer),
            [StructuredTool.from_function(each, **setup.tool) for each in functions],
            middleware=[*setup.before, *ours, *setup.after],
            checkpointer=InMemorySaver() if setup.can_pause else None,
            **setup.agent,
        )
        config, given = {"configurable": {"thread_id": "1"}, **setup.config}, GO
        try:
            while True:
                if setup.is_async:
                    state = asyncio.run(agent.ainvoke(given, config))
                else:
                    state = agent.invoke(given, config)
                if not (setup.can_pause and agent.get_state(config).next):
                    break
                outcome.pauses += 1
                given = _answer(state.get("__interrupt__"), approve)
        except Exception as error:
            outcome.error = error
        outcome.seen, outcome.offered = [each.text for each in model.read], model.offered
        outcome.images = sum(b["type"] == "image" for r in model.read for b in r.content_blocks)
        outcome.direct = ours[0].direct_tools if ours else {}
        return outcome


def _answer(interrupts, approve):
    if not interrupts:
        return None
    decision = {"type": "approve" if approve else "reject"}
    is_batch = "action_requests" in interrupts[0].value
    return Command(resume={"decisions": [decision]} if is_batch else decision)


def _is_for(call, sku):
    return call["name"] == "refund" and call["args"]["sku"] == sku


def _refusal(call):
    return ToolMessage("no", tool_call_id=call["id"], status="error")


@m.wrap_tool_call
def refuses_b(request, handler):
    return _refusal(request.tool_call) if _is_for(request.tool_call, "b") else handler(request)


@m.wrap_tool_call
async def refuses_b_async(request, handler):
    call = request.tool_call
    return _refusal(call) if _is_for(call, "b") else await handler(request)


@m.wrap_tool_call
def raises_on_b(request, handler):
    if _is_for(request.tool_call, "b"):
        raise PermissionError("internal detail")
    return handler(request)


@m.wrap_tool_call
def rewrites_b(request, handler):
    if _is_for(request.tool_call, "b"):
        request = request.override(tool_call=request.tool_call | {"args": {"sku": "z"}})
    return handler(request)


class Used(m.AgentState):
    is_used: NotRequired[bool]


@m.wrap_tool_call(state_schema=Used)
def allows_one(request, handler):
    if request.tool_call["name"] != "refund":
        return handler(request)
    if request.state.get("is_used"):
        return _refusal(request.tool_call)
    return Command(update={"is_used": True, "messages": [handler(request)]})


@m.wrap_model_call
def hides_refund(request, handler):
    return handler(request.override(tools=[t for t in request.tools if t.name != "refund"]))


@m.wrap_model_call
async def hides_refund_async(request, handler):
    return await handler(request.override(tools=[t for t in request.tools if t.name != "refund"]))


@m.wrap_model_call
def forces_refund(request, handler):
    return handler(request.override(tool_choice="refund"))


@m.after_model
def answers_b(state, runtime):
    return {"messages": [_refusal(c) for c in state["messages"][-1].tool_calls if _is_for(c, "b")]}


class StopsB(BaseCallbackHandler):
    raise_error = True

    def on_tool_start(self, serialized, input_str, *, inputs=None, **_):
        if inputs == {"sku": "b"}:
            raise PermissionError("internal detail")


def _in_both_orders(name, middleware, runs, setup=(), **fields):
    def made(side):
        return Setup(**{side: middleware()}, **dict(setup))

    return [Guard(f"{name}-{s}", partial(made, s), [*runs], **fields) for s in ("before", "after")]


def _review(**options):
    return lambda: [m.HumanInTheLoopMiddleware({"refund": True}, **options)]


def _limit(**options):
    return lambda: [m.ToolCallLimitMiddleware(**options)]


def _retry():
    return [m.ToolRetryMiddleware(on_failure="error", initial_delay=0), raises_on_b]


def _redact():
    return [m.PIIMiddleware("word", detector="refunded", apply_to_tool_results=True)]


PAUSES, OBEYS, ASYNC = {"can_pause": True}, {"obeys_offer": True}, {"is_async": True}
DETAIL = "internal detail"
DRIVER = LangChain()
GUARDS = [
    *_in_both_orders("approval", _review(), "abc", PAUSES, stays_direct=True),
    *_in_both_orders(
        "per-call", _review(interrupt_mode="per_call"), "", PAUSES, stays_direct=True, approve=False
    ),
    *_in_both_orders("limit", _limit(tool_name="refund", run_limit=1), "a", stays_direct=True),
    *_in_both_orders("refusal", lambda: [refuses_b], "ac"),
    *_in_both_orders("filter", lambda: [hides_refund], "", OBEYS),
    *_in_both_orders("retry", _retry, "a", hidden=DETAIL),
    *_in_both_orders("redaction", _redact, "abc", hidden="refunded"),
    Guard("limit-on-all", lambda: Setup(_limit(run_limit=2)()), [*"ab"], stays_direct=True),
    Guard("refusal-async", lambda: Setup([refuses_b_async], **ASYNC), [*"ac"]),
    Guard("filter-async", lambda: Setup(after=[hides_refund_async], **OBEYS, **ASYNC), []),
    Guard("rewrite", lambda: Setup([rewrites_b]), [*"azc"]),
    Guard("state", lambda: Setup([allows_one]), ["a"]),
    Guard(
        "handled-error",
        lambda: Setup([m.ToolErrorMiddleware(lambda *_: "failed"), raises_on_b]),
        [*"ac"],
        hidden=DETAIL,
    ),
    Guard("after-model", lambda: Setup([answers_b]), [*"ac"], stays_direct=True),
    Guard("tool-choice", lambda: Setup(after=[forces_refund]), [*"abc"], stays_direct=True),
    Guard("return-direct", lambda: Setup(tool={"return_direct": True}), ["a"], stays_direct=True),
    Guard(
        "breakpoint",
        lambda: Setup(agent={"interrupt_before": ["tools"]}, **PAUSES),
        [*"abc"],
        stays_direct=True,
    ),
    Guard("callback", lambda: Setup(config={"callbacks": [StopsB()]}), ["a"], hidden=DETAIL),
    Guard("concurrency", lambda: Setup(config={"max_concurrency": 1}), [*"abc"], at_once=True),
]
