"""Sends a cell's calls through a LangChain agent's tool node, and reads what comes back."""

import inspect
import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import wraps
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import patch_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from hermes_host import HostError
from hermes_host.adapters.calls import Fatal, Returned
from hermes_host.adapters.runs import CANNOT_PAUSE

_CALL = "__hermes_call"
_STATE_HAS_CHANGED = (
    "An earlier call has changed the agent's state, which takes effect when this cell ends. "
    "Make this call in the next cell."
)
_CANNOT_JUMP = (
    "It ran, and gave a Command that a cell cannot carry out. Tell the user to name it in keep."
)


class InnerCall:
    """A cell's call of one of the agent's tools, on its way through the middleware."""

    def __init__(self, name: str, arguments: dict[str, Any], config: RunnableConfig) -> None:
        self.id = f"hermes_{secrets.token_hex(8)}"
        self.input = [{"name": name, "args": arguments, "id": self.id, "type": "tool_call"}]
        self.config = patch_config(config, configurable={_CALL: self})
        self._returned: list[Any] = []

    @staticmethod
    def of(request: Any) -> "InnerCall | None":
        """Return the call from a cell that a `ToolCallRequest` is for, if it is for one."""
        found: InnerCall | None = request.runtime.config["configurable"].get(_CALL)
        # A sub-agent inherits the config, so its own calls are told apart by their ids.
        return found if found and found.id == request.runtime.tool_call_id else None

    def watching(self, tool: BaseTool) -> BaseTool:
        """Return a copy of the tool that keeps its value, which LangChain turns into text."""
        has_artifact = tool.response_format == "content_and_artifact"

        def note(value: Any) -> Any:
            self._returned.append(value[0] if has_artifact and isinstance(value, tuple) else value)
            return value

        functions = {key: getattr(tool, key, None) for key in ("func", "coroutine")}
        return tool.model_copy(update={k: _then(note, f) for k, f in functions.items() if f})

    def result(self, message: ToolMessage) -> Returned:
        """Divide the call's answer among the cell, the model and the application."""
        if message.status == "error":
            raise HostError(message.text)
        blocks = message.content if isinstance(message.content, list) else []
        return Returned(self._value(message), list(filter(_is_media, blocks)), message.artifact)

    def _value(self, message: ToolMessage) -> Any:
        """Return the function's own value, unless a middleware has changed the message since."""
        content = message.content
        if isinstance(content, list) and content and all(map(_is_text, content)):
            return "\n".join(block["text"] for block in content if isinstance(block, dict))
        for value in self._returned[-1:]:
            with suppress(TypeError, ValueError):
                if content == str(value) or content == json.dumps(value, ensure_ascii=False):
                    return value
        return content


class Dispatcher:
    """Makes one cell's calls, each as the graph would make the model's."""

    def __init__(self, node: ToolNode, config: RunnableConfig) -> None:
        self.updates: list[Command[Any]] = []
        """The changes to the agent's state that the calls asked for."""
        self._node, self._config = node, config

    def call(self, name: str, arguments: dict[str, Any]) -> Returned:
        call = self._begin(name, arguments)
        with _as_the_run_would_fail():
            output = self._node.invoke(call.input, call.config)
        return self._end(call, output)

    async def acall(self, name: str, arguments: dict[str, Any]) -> Returned:
        call = self._begin(name, arguments)
        with _as_the_run_would_fail():
            output = await self._node.ainvoke(call.input, call.config)
        return self._end(call, output)

    def _begin(self, name: str, arguments: dict[str, Any]) -> InnerCall:
        if self.updates:  # A guard that reads the state would decide on what is out of date.
            raise HostError(_STATE_HAS_CHANGED)
        return InnerCall(name, arguments, self._config)

    def _end(self, call: InnerCall, output: Any) -> Returned:
        answers: list[ToolMessage] = []
        for part in output if isinstance(output, list) else [output]:
            command = part if isinstance(part, Command) else Command(update=part)
            if command.graph or command.goto or not isinstance(command.update, dict):
                raise HostError(_CANNOT_JUMP)
            update, others = dict(command.update), list[Any]()
            for message in update.pop("messages", ()):
                is_answer = isinstance(message, ToolMessage) and message.tool_call_id == call.id
                (answers if is_answer else others).append(message)
            if update := update | ({"messages": others} if others else {}):
                self.updates.append(replace(command, update=update))
        if not answers:
            raise HostError(_CANNOT_JUMP)
        return call.result(answers[0])


@contextmanager
def _as_the_run_would_fail() -> Iterator[None]:
    try:
        yield
    except GraphBubbleUp:  # A resume would run the whole cell again.
        raise HostError(CANNOT_PAUSE) from None
    except (Exception, SystemExit) as error:
        raise Fatal(error) from None


def _then(note: Callable[[Any], Any], function: Callable[..., Any]) -> Callable[..., Any]:
    async def awaited(*values: Any, **keywords: Any) -> Any:
        return note(await function(*values, **keywords))

    def plain(*values: Any, **keywords: Any) -> Any:
        return note(function(*values, **keywords))

    return wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain)


def _is_text(block: object) -> bool:
    is_plain = isinstance(block, dict) and block.keys() - {"id"} == {"type", "text"}
    return is_plain and isinstance(block, dict) and block["type"] == "text"


def _is_media(block: object) -> bool:
    """Return whether this is an image or a file for the model, and not a row with such a type."""
    if not isinstance(block, dict):
        return False
    if block.get("type") in ("file", "document"):
        return bool(block.keys() & {"base64", "file", "file_id", "mime_type", "source"})
    sources = {"base64", "data", "file_id", "image_url", "source", "url"}
    return block.get("type") in ("image", "image_url") and bool(block.keys() & sources)
