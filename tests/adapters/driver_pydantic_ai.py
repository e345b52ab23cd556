"""Runs the contract suite with Pydantic AI. A guard's setup is a `Settings`."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelMessagesTypeAdapter,
    ModelResponse,
    ModelRetry,
    SkipToolExecution,
    TextPart,
    Tool,
    ToolAnnotations,
    ToolCallPart,
    ToolFailed,
    UsageLimits,
)
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls, Hooks
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.tool_manager import ToolManager

from hermes_host.adapters.pydantic_ai import HermesCode
from tests.adapters.contract import Driver, Guard, Outcome


@dataclass
class Settings:
    tool: dict = field(default_factory=dict)
    agent: dict = field(default_factory=dict)
    run: dict = field(default_factory=dict)
    before: list = field(default_factory=list)
    """The capabilities that are listed before ours."""
    after: list = field(default_factory=list)
    toolset: object = lambda toolset: toolset
    around: object = nullcontext


def scripted(turns, outcome):
    turns = iter(turns)

    def answer(messages, info):
        parts = [part for message in messages for part in message.parts]
        outcome.seen = [str(part.content) for part in parts if part.part_kind == "tool-return"]
        contents = [getattr(part, "content", None) for part in parts]
        items = [item for each in contents for item in (each if isinstance(each, list) else [each])]
        outcome.images = sum(isinstance(item, BinaryContent) for item in items)
        outcome.offered = [tool.name for tool in info.function_tools]
        if (turn := next(turns, None)) is None:
            return ModelResponse([TextPart("done")])
        calls = [("execute_code", {"code": turn})] if isinstance(turn, str) else turn
        return ModelResponse([ToolCallPart(*call) for call in calls])

    return FunctionModel(answer)


class PydanticAI(Driver):
    pausing = Settings(tool={"requires_approval": True})

    def run(self, host, functions, turns, setup=None, approve=True, **options):
        setup, outcome = setup or Settings(), Outcome()
        ours = [HermesCode(host, **options)] if host else []
        agent = Agent(
            scripted(turns, outcome),
            toolsets=[setup.toolset(FunctionToolset([Tool(f, **setup.tool) for f in functions]))],
            capabilities=[*setup.before, *ours, *setup.after],
            output_type=[str, DeferredToolRequests],
            **setup.agent,
        )

        async def run():
            result = await agent.run("go", **setup.run)
            while isinstance(result.output, DeferredToolRequests):
                outcome.pauses += 1
                answers = {call.tool_call_id: approve for call in result.output.approvals}
                result = await agent.run(
                    message_history=ModelMessagesTypeAdapter.validate_json(
                        result.all_messages_json()
                    ),
                    deferred_tool_results=DeferredToolResults(approvals=answers),
                    **setup.run,
                )

        try:
            with setup.around():
                asyncio.run(run())
        except Exception as error:
            outcome.error = error
        outcome.direct = ours[0].direct_tools if ours else {}
        return outcome


class Wraps(AbstractCapability):
    def __init__(self, wrap):
        self.wrap = wrap

    def get_wrapper_toolset(self, toolset):
        return self.wrap(toolset)


def without_refund(toolset):
    return toolset.filtered(lambda ctx, tool: tool.name != "refund")


def asking_about_b(toolset):
    return toolset.approval_required(lambda ctx, tool, args: args.get("sku") == "b")


def raising_for_b(error):
    def hook(ctx, *, call, tool_def, args):
        if call.args_as_dict().get("sku") == "b":
            raise error
        return args

    return hook


def validate(ctx, sku):
    if sku == "b":
        raise ModelRetry("Not b.")


async def wrap(ctx, *, call, tool_def, args, handler):
    return "No." if args.get("sku") == "b" else await handler(args)


def redact(ctx, *, call, tool_def, args, result):
    return "[redacted]" if tool_def.name == "refund" else result


def drop_from_request(ctx, request):
    parameters = request.model_request_parameters
    tools = [tool for tool in parameters.function_tools if tool.name != "refund"]
    return replace(request, model_request_parameters=replace(parameters, function_tools=tools))


DENIES = HandleDeferredToolCalls(
    lambda ctx, requests: DeferredToolResults(
        approvals={call.tool_call_id: False for call in requests.approvals}
    )
)
NO_REFUND = Hooks(prepare_tools=lambda ctx, tools: [t for t in tools if t.name != "refund"])
# A call to a tool that is not there would otherwise use up the retries, which a cell's does not.
PATIENT = {"retries": 5}
ALL, NOT_B = ["a", "b", "c"], ["a", "c"]


def hooks(**functions):
    return Settings(before=[Hooks(**functions)])


def direct(name, runs=ALL, approve=True, **tool):
    return Guard(name, Settings(tool=tool), runs, stays_direct=True, approve=approve)


def serial(name, **settings):
    return Guard(name, Settings(**settings), ALL, at_once=True)


DRIVER = PydanticAI()
GUARDS = [
    direct("approved", requires_approval=True),
    direct("denied", [], approve=False, requires_approval=True),
    direct("private", ui_visibility="private"),
    direct("redacted", ui_visibility="redacted"),
    direct("model_facing", annotations=ToolAnnotations(model_facing=True)),
    Guard("not loaded", Settings({"defer_loading": True, "max_retries": 5}), [], stays_direct=True),
    Guard(
        "tool_choice",
        Settings(agent={"model_settings": lambda ctx: {"tool_choice": ["refund"]}}),
        ALL,
        stays_direct=True,
    ),
    Guard("call limit", Settings(run={"usage_limits": UsageLimits(tool_calls_limit=2)}), ALL[:2]),
    Guard("args_validator", Settings({"args_validator": validate}), NOT_B),
    Guard("no retries", Settings({"args_validator": validate, "max_retries": 0}), ["a"]),
    Guard("prepare", Settings({"prepare": lambda ctx, tool: None}, PATIENT), []),
    Guard("prepare_tools", Settings(agent=PATIENT, after=[NO_REFUND]), []),
    Guard("filtered toolset", Settings(agent=PATIENT, toolset=without_refund), []),
    Guard("filter before", Settings(agent=PATIENT, before=[Wraps(without_refund)]), []),
    Guard("filter after", Settings(agent=PATIENT, after=[Wraps(without_refund)]), []),
    Guard(
        "filter for a run",
        Settings(agent=PATIENT, run={"capabilities": [Wraps(without_refund)]}),
        [],
    ),
    Guard("approval by toolset", Settings(toolset=asking_about_b, after=[DENIES]), NOT_B),
    Guard("approval before", Settings(before=[Wraps(asking_about_b), DENIES]), NOT_B),
    Guard(
        "approval by hook",
        Settings(after=[Hooks(before_tool_execute=raising_for_b(ApprovalRequired())), DENIES]),
        NOT_B,
    ),
    Guard("validate hook", hooks(before_tool_validate=raising_for_b(ToolFailed("No."))), NOT_B),
    Guard("skip hook", hooks(before_tool_execute=raising_for_b(SkipToolExecution("No."))), NOT_B),
    Guard(
        "hook that raises",
        hooks(before_tool_execute=raising_for_b(PermissionError("policy 7"))),
        ["a"],
        hidden="policy 7",
    ),
    Guard("wrap hook", hooks(tool_execute=wrap), NOT_B),
    Guard("result hook", hooks(after_tool_execute=redact), ALL, hidden="refunded"),
    serial("sequential", tool={"sequential": True}),
    serial("max_tool_concurrency", agent={"max_tool_concurrency": 1}),
    serial("sequential mode", around=lambda: ToolManager.parallel_execution_mode("sequential")),
]
