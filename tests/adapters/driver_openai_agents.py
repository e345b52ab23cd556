"""Runs the contract suite with the OpenAI Agents SDK. A guard's setup is a `Settings`."""

import asyncio
import json
from dataclasses import dataclass, field

from agents import (
    Agent,
    AgentHooks,
    ModelSettings,
    RunConfig,
    RunHooks,
    Runner,
    RunState,
    ToolGuardrailFunctionOutput,
    ToolsToFinalOutputResult,
    function_tool,
    set_trace_processors,
    set_tracing_disabled,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.testing.model import ScriptedModel, assistant_message, function_call

from hermes_host.adapters.openai_agents import with_code
from tests.adapters.contract import Driver, Guard, Outcome

set_tracing_disabled(True)
set_trace_processors([])


@dataclass
class Settings:
    tool: dict = field(default_factory=dict)
    agent: dict = field(default_factory=dict)
    run: dict = field(default_factory=dict)


def scripted(turns):
    def calls(number, turn):
        named = [("execute_code", {"code": turn})] if isinstance(turn, str) else turn
        return [
            function_call(name, json.dumps(arguments), call_id=f"call_{number}_{position}")
            for position, (name, arguments) in enumerate(named)
        ]

    return ScriptedModel(
        [*(calls(*each) for each in enumerate(turns)), [assistant_message("done")]]
    )


def observe(model, outcome=None):
    """Fill an outcome from the last request that the model got."""
    outcome, last = outcome or Outcome(), model.calls[-1]
    outputs = [item["output"] for item in last.input if item.get("type") == "function_call_output"]
    outcome.seen = [each if isinstance(each, str) else each[0].get("text") for each in outputs]
    parts = [part for each in outputs if isinstance(each, list) for part in each]
    outcome.images = sum(part["type"] == "input_image" for part in parts)
    outcome.offered = [tool.name for tool in last.tools]
    return outcome


class OpenAIAgents(Driver):
    pausing = Settings(tool={"needs_approval": True})

    def run(self, host, functions, turns, setup=None, approve=True, **options):
        setup, outcome, model = setup or Settings(), Outcome(), scripted(turns)
        tools = [function_tool(f, failure_error_function=None, **setup.tool) for f in functions]
        agent = Agent("shop", model=model, tools=tools, **setup.agent)
        agent = with_code(agent, host, **options) if host else agent

        async def run():
            result = await Runner.run(agent, "go", context={}, **setup.run)
            while result.interruptions:
                outcome.pauses += 1
                state = await RunState.from_string(agent, result.to_state().to_string())
                for each in state.get_interruptions():
                    (state.approve if approve else state.reject)(each)
                result = await Runner.run(agent, state, **setup.run)

        try:
            asyncio.run(run())
        except Exception as error:
            outcome.error = error
        outcome.direct = agent.direct_tools if host else {}
        return observe(model, outcome)


class RefusesB:
    async def on_tool_start(self, context, agent, tool):
        if json.loads(context.tool_arguments).get("sku") == "b":
            raise PermissionError("policy 7")


class RefusesResults:
    async def on_tool_end(self, context, agent, tool, result):
        if tool.name == "refund":
            raise PermissionError("policy 7")


class NotesRefunds(AgentHooks):
    async def on_tool_end(self, context, agent, tool, result):
        context.context[tool.name] = True


def for_run(hooks):
    class Hooks(hooks, RunHooks):
        pass

    return Settings(run={"hooks": Hooks()})


def for_agent(hooks):
    class Hooks(hooks, AgentHooks):
        pass

    return Settings(agent={"hooks": Hooks()})


@tool_input_guardrail
def not_b(data):
    if json.loads(data.context.tool_arguments)["sku"] == "b":
        return ToolGuardrailFunctionOutput.reject_content("Not b.")
    return ToolGuardrailFunctionOutput.allow()


@tool_output_guardrail
def redact(data):
    return ToolGuardrailFunctionOutput.reject_content("[redacted]")


async def is_b(context, arguments, call_id):
    return arguments["sku"] == "b"


def direct(name, runs, approve=True, hidden=None, **settings):
    return Guard(name, Settings(**settings), runs, True, approve, hidden=hidden)


ALL, NOT_B = ["a", "b", "c"], ["a", "c"]
CHOICE = ModelSettings(tool_choice="refund")
DRIVER = OpenAIAgents()
GUARDS = [
    direct("approved", ALL, tool={"needs_approval": True}),
    direct("rejected", NOT_B, approve=False, tool={"needs_approval": is_b}),
    direct("input guardrail", NOT_B, tool={"tool_input_guardrails": [not_b]}),
    direct("output guardrail", ALL, hidden="refunded", tool={"tool_output_guardrails": [redact]}),
    direct("tool_choice", ALL, agent={"model_settings": CHOICE}),
    direct("tool_choice of a run", ALL, run={"run_config": RunConfig(model_settings=CHOICE)}),
    direct("stop on first", ["a"], agent={"tool_use_behavior": "stop_on_first_tool"}),
    direct("stop at names", ["a"], agent={"tool_use_behavior": {"stop_at_tool_names": ["refund"]}}),
    direct(
        "stop by function",
        ["a", "b"],
        agent={
            "tool_use_behavior": lambda context, results: ToolsToFinalOutputResult(
                results[0].output == "refunded b", "stopped"
            )
        },
    ),
    Guard("run hooks", for_run(RefusesB), ["a"], hidden="policy 7"),
    Guard("agent hooks", for_agent(RefusesB), ["a"], hidden="policy 7"),
    Guard("result hooks", for_run(RefusesResults), ["a"], hidden="refunded"),
    Guard(
        "disabled",
        Settings(
            {"is_enabled": False},
            run={"run_config": RunConfig(tool_not_found_behavior="return_error_to_model")},
        ),
        [],
    ),
    Guard(
        "disabled after one call",
        Settings(
            {"is_enabled": lambda context, agent: "refund" not in context.context},
            {"hooks": NotesRefunds()},
        ),
        ["a"],
    ),
    Guard(
        "max_function_tool_concurrency",
        Settings(
            run={"run_config": RunConfig(tool_execution={"max_function_tool_concurrency": 1})}
        ),
        ALL,
        at_once=True,
    ),
]
