"""A tool that the broker can dispatch to."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hermes_host.policy.tool_policy import ToolFacts
from hermes_host.policy.urls import has_url_formats
from hermes_host.tools.arguments import ArgumentRules
from hermes_stubs.spec import ToolSpec

Result = dict[str, Any]
"""An MCP result, with the wire's keys."""


@dataclass(frozen=True)
class Answer:
    """What a tool returned."""

    result: Result
    """What `.raw` returns."""
    plain: Result | None = None
    """The result in the form that `tools/call` returns, if `result` is not in that form."""
    encoded: bytes | None = None
    """A registered function's value, if JSON cannot hold it. `result` then has no content."""

    def is_wrapped(self, spec: ToolSpec) -> bool:
        """Return whether a framework has put the value inside `{"result": ...}`."""
        match self.result.get("_meta"):
            case {"fastmcp": {"wrap_result": True}}:
                return True
        return spec.wraps_result

    def for_value(self) -> Result:
        """Return only the part that a stub's value is made from. Many servers send two forms."""
        result = self.result if self.plain is None else self.plain
        key = "content" if result.get("structuredContent") is None else "structuredContent"
        return {key: result.get(key)}


Send = Callable[[str, dict[str, Any]], Awaitable[Result]]
"""Sends one MCP request, by method and parameters, if the gate still allows the call."""


@dataclass(frozen=True)
class Tool:
    """A tool's definition and the function that runs it. Only definitions are compared."""

    spec: ToolSpec
    read_only: bool
    run: Callable[["Tool", dict[str, Any], Send], Awaitable[Answer]] = field(compare=False)
    is_marked_writing: bool = False
    """Whether its server marks it `readOnlyHint: false` or `destructiveHint: true`."""
    is_ours: bool = False
    """Whether the host offers it for a server's resources or prompts."""
    needs_task: bool = False
    is_closed_world: bool = False
    """Whether its server marks it `openWorldHint: false`."""
    writes_files: bool = False
    """Whether it is the host's own `host/write_file`."""
    is_hidden: bool = False
    """Whether its server says, in `_meta.ui.visibility`, that it is not for a model."""
    needs_person: bool = False
    """Whether its server says, in `_meta`, that a person must approve each call."""
    installs_packages: bool = False
    """Whether it is the host's own `host/install`."""
    remembered_as: Callable[[dict[str, Any]], list[dict[str, Any]]] = field(
        default=lambda arguments: [arguments], compare=False, repr=False
    )
    """Turns a call's arguments into what `always` remembers of them, such as one
    `{"package": NAME}` for each package. A later call is covered if each of its parts is."""

    def facts(self, name: str) -> ToolFacts:
        """Return what the gate needs to know of the tool, under this stub name."""
        hints = self.read_only, self.is_marked_writing, self.needs_task, self.is_closed_world
        marks = self.writes_files, self.is_hidden, self.installs_packages
        return ToolFacts(self.spec.id, name, *hints, *marks)

    @cached_property
    def has_url_formats(self) -> bool:
        return has_url_formats(self.spec.input_schema)

    @cached_property
    def rules(self) -> ArgumentRules:
        return ArgumentRules(self.spec.input_schema)
