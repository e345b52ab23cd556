"""The RPC requests that a kernel may send. Each is untrusted until it has passed `parse`."""

from collections.abc import Sized
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from hermes_host.tools.targets import Target
from hermes_kernel.channel import wire
from hermes_kernel.errors import BadRequest
from hermes_stubs.spec import ToolId

MAX_VALUES = 2_000_000
QUICK_VALUES = 10_000
"""A request with more values is handled on a thread, so that other sessions go on."""

Name = Annotated[str, Field(max_length=4096)]


class TooManyValues(BadRequest):
    def __init__(self) -> None:
        super().__init__(f"The request holds more than {MAX_VALUES:,} values. Split it up.")


class _Request(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    ticket: Name | None = None


class _AboutATool(_Request):
    target: Name | Annotated[list[Name], Field(min_length=2, max_length=2)]

    @property
    def tool(self) -> Target:
        return self.target if isinstance(self.target, str) else ToolId(*self.target)


class CallTool(_AboutATool):
    op: Literal["call"]
    arguments: Any
    raw: bool = False
    place: Annotated[list[int], Field(min_length=2, max_length=2)] | None = None
    """For a call of an announced batch, the batch's number and the call's position in it."""


class WriteFile(_Request):
    """A helper's call to `host/write_file`, which must not reach a function of that name."""

    op: Literal["write_file"]
    arguments: Any


class Afford(_AboutATool):
    """Asks whether the budget covers `count` calls, before a `.map` makes any of them."""

    op: Literal["afford"]
    count: Annotated[int, Field(ge=1, lt=2**63)]
    can_announce: bool = True


class Announce(_AboutATool):
    """Lists the calls of a `.map` in advance, so that one approval request can cover them."""

    op: Literal["announce"]
    calls: Annotated[list[Any], Field(min_length=1)]
    stops: bool
    """Whether the `.map` ends at its first failure."""


class Cancel(_Request):
    """Abandons the request that has the same id. It gets no reply of its own."""

    op: Literal["cancel"]


class GetBudget(_Request):
    op: Literal["budget"]


class GetStub(_Request):
    op: Literal["stub"]
    name: Name
    server: Name | None = None
    exact: bool = False


class ListNames(_Request):
    op: Literal["names"]
    server: Name | None = None


class ListServers(_Request):
    op: Literal["servers"]


class Describe(_Request):
    op: Literal["describe"]
    name: Name


class Search(_Request):
    op: Literal["search"]
    query: Name
    limit: Annotated[int, Field(ge=1, lt=2**63)]


class Show(_Request):
    op: Literal["display"]
    data: dict[str, Any]
    is_result: bool


class LateOutput(_Request):
    """Text that was printed by a thread or task whose cell has ended."""

    op: Literal["late_output"]
    data: bytes


class Install(_Request):
    op: Literal["install"]
    arguments: Annotated[list[Name], Field(max_length=1000)]


class WriteLog(_Request):
    op: Literal["log"]
    level: Literal["debug", "info", "warning", "error"]
    message: str
    template: str
    fields: Any


class EmitValue(_Request):
    op: Literal["emit"]
    holder: Any
    """`{"value": ...}`, which is checked as a call's arguments are."""


class BeginUpload(_Request):
    op: Literal["upload"]
    name: Name
    mime_type: Name
    size: Annotated[int, Field(ge=0, lt=2**63)]


class AddChunk(_Request):
    op: Literal["chunk"]
    upload: Name
    data: bytes


class GetScript(_Request):
    op: Literal["script"]
    name: Name


class ListScripts(_Request):
    op: Literal["scripts"]


class GetHistory(_Request):
    op: Literal["history"]
    id: Name | None
    text: Name | None
    limit: Annotated[int, Field(ge=1, le=100)]


class GetTable(_Request):
    op: Literal["table"]
    kind: Literal["tools", "calls"]
    query: Name


class Publish(_Request):
    """A part of a Jupyter message. Like `Write` and `Input`, it comes on a notebook's socket."""

    op: Literal["publish"]
    sender: Name
    data: bytes
    start: Annotated[int, Field(ge=0, lt=2**63)]
    last: bool


class Write(_Request):
    op: Literal["write"]
    request: Name
    stream: Literal["stdout", "stderr"]
    data: bytes


class Input(_Request):
    op: Literal["input"]
    request: Name | None
    prompt: str
    password: bool


Request = (
    CallTool
    | WriteFile
    | Afford
    | Announce
    | Cancel
    | GetBudget
    | GetStub
    | ListNames
    | ListServers
    | Describe
    | Search
    | Show
    | LateOutput
    | Install
    | WriteLog
    | EmitValue
    | BeginUpload
    | AddChunk
    | GetScript
    | ListScripts
    | GetHistory
    | GetTable
    | Publish
    | Write
    | Input
)


@cache
def prepare() -> TypeAdapter[Request]:
    """Build the validator of requests. This is slow, so it is called while a kernel starts."""
    return TypeAdapter(Annotated[Request, Field(discriminator="op")])


def parse(body: memoryview, most: int = MAX_VALUES) -> Request:
    """Decode and validate a request.

    Raises BadRequest, or its subclass TooManyValues if the body holds more than `most` values.
    """
    if len(body) > wire.MAX_REQUEST_BYTES:
        raise BadRequest(f"The request is over the limit of {wire.MAX_REQUEST_BYTES:,} bytes.")
    return check(unpack(body, most))


def unpack(body: memoryview, most: int = MAX_VALUES) -> Any:
    """Decode a request without validating its fields. Raises as `parse` does."""
    try:
        return wire.unpack(body) if len(body) <= min(most, QUICK_VALUES) else _counted(body, most)
    except (ValueError, TypeError, OverflowError, MemoryError) as error:
        if "exceeds max_" in str(error) and len(body) > most:
            raise TooManyValues from None
        raise BadRequest("The request is not one msgpack map with string keys.") from None


def _counted(body: memoryview, most: int) -> Any:
    """Decode a body, and stop once it has given more than `most` values.

    A limit on bytes is not enough: an empty list takes one byte here and seventy in memory.
    """
    values = 0

    def count(container: Sized) -> Sized:
        nonlocal values
        values += len(container) or 1
        if values > most:
            raise TooManyValues
        return container

    limits = dict.fromkeys(("max_array_len", "max_map_len"), min(most, len(body)))
    return wire.unpack(body, list_hook=count, object_hook=count, **limits)


def check(fields: object) -> Request:
    """Validate a decoded request. Raises BadRequest, which never quotes the whole input."""
    if isinstance(fields, dict) and not isinstance(fields.get("op"), str):
        # pydantic's error would include the value of `op`, whatever its size.
        raise BadRequest("The request is malformed (it has no op).")
    try:
        return prepare().validate_python(fields)
    except ValidationError as error:
        first = error.errors(include_input=False, include_context=False)[0]
        problem = f"{'.'.join(map(str, first['loc'])) or 'op'}: {first['type']}"
        raise BadRequest(f"The request is malformed ({problem[:200]}).") from None
