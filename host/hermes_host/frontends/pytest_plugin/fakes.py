"""Fake tools. They stand where a server's connection does, so the gate treats them as real."""

import asyncio
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pytest
from pydantic_core import PydanticSerializationError, to_jsonable_python

from hermes_host.errors import HostError
from hermes_host.tasks import invoke
from hermes_host.tools.functions import Signature
from hermes_host.tools.servers.base import NoAnswer, OnProgress, RawListing, ServerConnection
from hermes_host.tools.servers.listing import read_tools
from hermes_host.tools.tool import Result
from hermes_kernel.errors import ToolUnavailable

UNSET: Any = object()


@dataclass(frozen=True)
class Fake:
    """What is not set is left as the real tool has it, if there is one."""

    name: str
    on_mistake: Callable[[str], None]
    answer: Any = UNSET
    read_only: bool | None = None
    description: str | None = None
    schema: dict[str, Any] | None = None
    signature: Signature | None = None

    def answering(self, answer: Any) -> "Fake":
        """Raises HostError."""
        if _is_error(answer):
            return replace(self, answer=answer, signature=None)
        if not callable(answer):
            return replace(self, answer=self._as_json(answer), signature=None)
        signature = Signature(answer, self.name) if _takes_keywords_only(answer) else None
        return replace(self, answer=answer, signature=signature)

    def entry(self, tool: str, real: dict[str, Any] | None) -> dict[str, Any]:
        """The tool as a server would list it."""
        entry = real or {
            "name": tool,
            "description": inspect.getdoc(self.answer) if inspect.isroutine(self.answer) else "",
            "inputSchema": self.signature.schema if self.signature else {"type": "object"},
            "annotations": {"readOnlyHint": True},
        }
        changes = {"description": self.description, "inputSchema": self.schema}
        if self.read_only is not None:
            changes["annotations"] = {
                **(entry.get("annotations") or {}),
                "readOnlyHint": self.read_only,
            }
        return entry | {key: value for key, value in changes.items() if value is not None}

    async def call(self, arguments: dict[str, Any], *, wrapped: bool) -> Result:
        try:
            value = await self._value(arguments)
        except ToolUnavailable as error:
            raise NoAnswer(f"is unavailable ({error})", error.may_have_run) from None
        except (Exception, SystemExit, pytest.fail.Exception) as error:
            if error is not self.answer and isinstance(
                error, AssertionError | pytest.fail.Exception
            ):
                self.on_mistake(f"An assertion failed in the fake of {self.name}: {error}")
            text = str(error) or type(error).__name__
            return {"content": [{"type": "text", "text": text}], "isError": True}
        structured = {"result": value} if wrapped else value
        if structured is None:
            return {"content": []}
        text = value if isinstance(value, str) else json.dumps(value)
        return {"content": [{"type": "text", "text": text}], "structuredContent": structured}

    async def _value(self, arguments: dict[str, Any]) -> Any:
        if _is_error(self.answer):
            raise self.answer
        if not callable(self.answer):
            return None if self.answer is UNSET else self.answer
        if self.signature is not None:
            arguments = self.signature.keywords(arguments)
        return self._as_json(await invoke(self.answer, **arguments))

    def _as_json(self, value: Any) -> Any:
        try:
            return to_jsonable_python(value, inf_nan_mode="null")
        except (PydanticSerializationError, ValueError) as error:
            raise HostError(f"The fake of {self.name} gives what is not JSON: {error}") from None


class Fakes:
    """One server's fakes. `tools` is replaced, never changed, so any thread may set one."""

    def __init__(self) -> None:
        self.tools: dict[str, Fake] = {}
        self.changes = 0

    def set(self, tool: str, fake: Fake | None) -> None:
        tools = self.tools | {tool: fake}
        self.tools = {name: each for name, each in tools.items() if each is not None}
        self.changes += 1


class FakingConnection:
    """Lays a server's fakes over what is beneath: the real server, a recording, or nothing."""

    def __init__(self, fakes: Fakes, beneath: ServerConnection) -> None:
        self._fakes = fakes
        self._beneath = beneath
        self._real: dict[str, dict[str, Any]] = {}

    @property
    def changes(self) -> int:
        return self._fakes.changes + self._beneath.changes

    @property
    def is_open(self) -> bool:
        return self._beneath.is_open

    async def opened(self) -> None:
        await self._beneath.opened()

    async def raw_listing(self) -> RawListing:
        raw = await self._beneath.raw_listing()
        named = [e for e in raw.tools if isinstance(e, dict) and isinstance(e.get("name"), str)]
        self._real, fakes = {entry["name"]: entry for entry in named}, self._fakes.tools
        tools = [entry for entry in named if entry["name"] not in fakes]
        tools += [fake.entry(tool, self._real.get(tool)) for tool, fake in fakes.items()]
        return replace(raw, tools=tools)

    async def request(self, method: str, params: dict[str, Any], on_progress: OnProgress) -> Result:
        fake = self._fakes.tools.get(params["name"]) if method == "tools/call" else None
        real = self._real.get(params["name"]) if fake else None
        if fake is None or (real and fake.answer is UNSET):
            return await self._beneath.request(method, params, on_progress)
        wrapped = any(tool.spec.wraps_result for tool in read_tools("", [real]).values())
        return await fake.call(params["arguments"], wrapped=wrapped)

    def diagnosis(self) -> str:
        return self._beneath.diagnosis()

    def close(self) -> "asyncio.Future[None]":
        return self._beneath.close()


class NoServer:
    """A link that is open and offers nothing."""

    is_open = True

    @property
    def changes(self) -> int:
        return 0

    async def opened(self) -> None:
        pass

    async def raw_listing(self) -> RawListing:
        return RawListing([])

    async def request(self, method: str, params: dict[str, Any], on_progress: OnProgress) -> Result:
        raise NoAnswer("no longer has that fake", may_have_run=False)

    def diagnosis(self) -> str:
        return ""

    def close(self) -> "asyncio.Future[None]":
        self.is_open = False
        return asyncio.create_task(asyncio.sleep(0))


def _is_error(answer: Any) -> bool:
    kind = answer if isinstance(answer, type) else type(answer)
    return issubclass(kind, Exception)


def _takes_keywords_only(function: Callable[..., Any]) -> bool:
    """A mock's signature, `(*args, **kwargs)`, says nothing of the tool."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return False
    return not any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
