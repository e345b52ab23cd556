"""Fake tools. They take the place of a server's connection, so the gate treats them as real."""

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
    """One fake tool. A field that is not set comes from the real tool, if there is one."""

    name: str
    on_mistake: Callable[[str], None]
    """Reports an assertion that failed inside the fake, which must fail the test."""
    answer: Any = UNSET
    read_only: bool | None = None
    description: str | None = None
    schema: dict[str, Any] | None = None
    signature: Signature | None = None

    def answering(self, answer: Any) -> "Fake":
        """Return a copy that answers with this value, function or exception. Raises HostError."""
        if _is_error(answer):
            return replace(self, answer=answer, signature=None)
        if not callable(answer):
            return replace(self, answer=self._as_json(answer), signature=None)
        signature = Signature(answer, self.name) if _takes_keywords_only(answer) else None
        return replace(self, answer=answer, signature=signature)

    def entry(self, tool: str, real: dict[str, Any] | None) -> dict[str, Any]:
        """Return the tool as a server would list it."""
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
        """Return the answer as an MCP result. If `wrapped`, its value goes under "result"."""
        try:
            value = await self._value(arguments)
        except ToolUnavailable as error:
            raise NoAnswer(f"is unavailable ({error})", error.may_have_run) from None
        except (Exception, SystemExit, pytest.fail.Exception) as error:
            is_assertion = isinstance(error, AssertionError | pytest.fail.Exception)
            if is_assertion and error is not self.answer:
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
            raise HostError(
                f"The fake of {self.name} gives a value that is not JSON: {error}"
            ) from None


class Fakes:
    """One server's fakes. `tools` is replaced and never changed, so any thread may set a fake."""

    def __init__(self) -> None:
        self.tools: dict[str, Fake] = {}
        self.changes = 0

    def set(self, tool: str, fake: Fake | None) -> None:
        tools = self.tools | {tool: fake}
        self.tools = {name: each for name, each in tools.items() if each is not None}
        self.changes += 1


class FakingConnection:
    """Adds a server's fakes to another connection: the real one, a recording or `NoServer`."""

    def __init__(self, fakes: Fakes, inner: ServerConnection) -> None:
        self._fakes = fakes
        self._inner = inner
        self._real: dict[str, dict[str, Any]] = {}

    @property
    def changes(self) -> int:
        return self._fakes.changes + self._inner.changes

    @property
    def is_open(self) -> bool:
        return self._inner.is_open

    async def opened(self) -> None:
        await self._inner.opened()

    async def raw_listing(self) -> RawListing:
        raw = await self._inner.raw_listing()
        named = [e for e in raw.tools if isinstance(e, dict) and isinstance(e.get("name"), str)]
        self._real = {entry["name"]: entry for entry in named}
        fakes = self._fakes.tools
        tools = [entry for entry in named if entry["name"] not in fakes]
        tools += [fake.entry(tool, self._real.get(tool)) for tool, fake in fakes.items()]
        return replace(raw, tools=tools)

    async def request(self, method: str, params: dict[str, Any], on_progress: OnProgress) -> Result:
        fake = self._fakes.tools.get(params["name"]) if method == "tools/call" else None
        real = self._real.get(params["name"]) if fake else None
        if fake is None or (real and fake.answer is UNSET):
            return await self._inner.request(method, params, on_progress)
        wrapped = any(tool.spec.wraps_result for tool in read_tools("", [real]).values())
        return await fake.call(params["arguments"], wrapped=wrapped)

    def diagnosis(self) -> str:
        return self._inner.diagnosis()

    def close(self) -> "asyncio.Future[None]":
        return self._inner.close()


class NoServer:
    """A connection that is open and has no tools."""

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
    """Return whether the signature can describe a tool. A mock's `(*args, **kwargs)` cannot."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return False
    return not any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
