"""Reads the running LangChain agent, to learn which tools a cell may call.

LangChain shows a middleware neither the graph nor the other middleware. All that the adapter uses
of its private parts is in this module.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import AsyncExitStack
from types import CellType, FunctionType
from typing import Any, get_args, get_origin, get_type_hints

from langchain.agents import middleware as built_in
from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

# What these do after the model either names its tools, or has nothing to do with the calls.
_UNDERSTOOD = (
    AgentMiddleware,
    built_in.HumanInTheLoopMiddleware,
    built_in.ModelCallLimitMiddleware,
    built_in.PIIMiddleware,
    built_in.TodoListMiddleware,
    built_in.ToolCallLimitMiddleware,
)
_FOR_PROVIDERS = ("allowed_callers", "defer_loading", "provider_tool_definition")


def running_loop(config: RunnableConfig) -> Any:
    """Return LangGraph's object for the invocation that a node's config belongs to."""
    return config["configurable"]["__pregel_call"].keywords["schedule_task"].__self__


class Graph:
    """One invocation of an agent, from its start or its resumption until it ends or pauses."""

    def __init__(self, loop: Any, skipped: Collection[str]) -> None:
        """`skipped` names middleware whose `after_model` need not see the calls."""
        self._loop = loop
        self._skipped = [skipped] if isinstance(skipped, str) else skipped
        self.tool_node: ToolNode = loop.nodes["tools"].bound
        hooks = [getattr(n.bound, k, None) for n in loop.nodes.values() for k in ("func", "afunc")]
        owners = [getattr(hook, "__self__", None) for hook in hooks]
        self._middleware = {each.name: each for each in owners if isinstance(each, AgentMiddleware)}
        """The middleware that has a hook before or after the agent or the model."""

    @property
    def is_async(self) -> bool:
        return isinstance(self._loop.stack, AsyncExitStack)

    def at_exit(self, callback: Callable[[], Any]) -> None:
        """Call this however the invocation ends. It must be async if the invocation is."""
        stack = self._loop.stack
        (stack.push_async_callback if self.is_async else stack.callback)(callback)

    @property
    def can_continue(self) -> bool:
        """Whether a later invocation can have this one's state. Ask when it exits."""
        # A subgraph whose namespace has the id of its parent's task begins anew with each call.
        is_for_one_call = any(":" in part for part in self._loop.checkpoint_ns)
        is_over = is_for_one_call and self._loop.status == "done"
        return self._loop.checkpointer is not None and not is_over

    def guard_on_all_tools(self) -> str | None:
        """Return why no tool can move into the cells, if there is a reason."""
        if self._loop.interrupt_before or self._loop.interrupt_after:
            return "interrupt_before or interrupt_after pauses the agent between its steps"
        for name, each in self._middleware.items():
            if name in self._skipped:
                continue
            if isinstance(each, built_in.ToolCallLimitMiddleware) and each.tool_name is None:
                return f"{name} counts every call (to count cells, name it in skip_after_model)"
            for hook in ("after_model", "aafter_model"):
                if not any(getattr(type(each), hook) is getattr(k, hook) for k in _UNDERSTOOD):
                    return (
                        f"{name} may check the model's calls in after_model, which sees none from "
                        "a cell (if it checks none, name it in skip_after_model)"
                    )
        return None

    def reason_to_stay(self, tool: BaseTool, tool_choice: object) -> str | None:
        """Return why a cell cannot call this tool as the model would, if there is a reason."""
        for name, each in self._middleware.items():
            if tool.name in [own.name for own in getattr(each, "tools", ())]:
                return f"it belongs to {name}"
            is_review = isinstance(each, built_in.HumanInTheLoopMiddleware)
            if is_review and tool.name in getattr(each, "interrupt_on", ()):
                return f"{name} asks for its approval"
            if isinstance(each, built_in.ToolCallLimitMiddleware) and each.tool_name == tool.name:
                return f"{name} counts its calls"
        if tool.name not in self.tool_node.tools_by_name:
            return "a middleware adds it to the request"
        if tool.return_direct:
            return "its result ends the run"
        if tool.name in _strings_in(tool_choice):
            return "tool_choice names it"
        is_special = any((tool.extras or {}).get(key) for key in _FOR_PROVIDERS)
        if is_special or "function" not in convert_to_openai_tool(tool):
            return "the model's provider handles it in a way of its own"
        return "it returns a Command" if _returns_command(tool) else None

    def dispatched_tools(self) -> Iterator[str]:
        """Yield the tools that are in no request, and that the model reaches by `call_tool`."""
        for each in self._middleware.values():
            if isinstance(each, built_in.ToolSearchMiddleware) and each.loading == "dispatch":
                yield from each._catalog(list(self.tool_node.tools_by_name.values()), ())


def with_last_step(
    handler: Any, step: Callable[[ModelRequest[Any], Any], Any]
) -> Callable[[ModelRequest[Any]], Any]:
    """Return a `wrap_model_call` handler that runs `step` after all the later middleware.

    `step` gets the request as the model would, and the function that calls the model.
    """
    if handler.__name__.startswith("_execute_model"):  # There is no later middleware.
        return lambda request: step(request, handler)
    cells = dict(zip(handler.__code__.co_freevars, handler.__closure__, strict=True))
    call_model = cells["handler"].cell_contents
    cells["handler"] = CellType(lambda request: step(request, call_model))
    return FunctionType(handler.__code__, handler.__globals__, closure=tuple(cells.values()))


def _strings_in(value: object) -> list[object]:
    """Return the leaves of a `tool_choice`, whose shape depends on the provider."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in _strings_in(part)]
    return [value]


def _returns_command(tool: BaseTool) -> bool:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    try:
        return _has_command(get_type_hints(function).get("return"))
    except (NameError, TypeError):  # The annotations name what only a type checker imports.
        return "Command" in str(getattr(function, "__annotations__", {}).get("return"))


def _has_command(annotation: Any) -> bool:
    is_command = (get_origin(annotation) or annotation) is Command
    return is_command or any(map(_has_command, get_args(annotation)))
