"""`hermes_tools.py`: what the name imports outside a cell. It needs only the standard library."""

from collections.abc import Mapping

from hermes_stubs import fixed
from hermes_stubs.names import identifier
from hermes_stubs.signatures import describe
from hermes_stubs.spec import ToolSpec
from hermes_stubs.typed_module import HEADER, members_by_server, spellings

_BODY = '''\
"""The host's tools, for editors, checkers and imports. Only a cell can call them."""

from typing import Any, NoReturn


class ToolError(Exception):
    def __init__(self, message: str, tool: str = "") -> None:
        super().__init__(message)
        self.tool = tool
        self.results: list[Any] = []
        self.finished: list[int] = []


class ToolFailed(ToolError):
    pass


class ToolUnavailable(ToolError):
    def __init__(self, message: str, tool: str = "", may_have_run: bool = False) -> None:
        super().__init__(message, tool)
        self.may_have_run = may_have_run


class InvalidArguments(ToolError):
    pass


class ToolDenied(ToolError):
    def __init__(self, message: str, tool: str = "", reason: str = "") -> None:
        super().__init__(message, tool)
        self.reason = reason


class BudgetExceeded(ToolDenied):
    def __init__(self, message: str, tool: str = "", reason: str = "budget") -> None:
        super().__init__(message, tool, reason)


class Media:
    def __init__(self, data: bytes, mime_type: str, uri: str | None = None) -> None:
        self.data, self.mime_type, self.uri = data, mime_type, uri

    def __bytes__(self) -> bytes:
        return self.data


class _Tool:
    def __init__(self, name: str, doc: str) -> None:
        self.__name__, self.__doc__ = name, doc

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise ToolUnavailable(
            f"{self.__name__} works only in a hermes-kernel cell, and this code is not in one. "
            "Run it with `hermes-kernel exec - < FILE`, or through execute_code.",
            self.__name__,
        )

    aio = raw = map = __call__


class _Namespace:
    def __init__(self, members: dict[str, Any], originals: dict[str, Any]) -> None:
        vars(self).update(members)
        self.__members, self.__originals = list(members), originals

    def __getitem__(self, original_name: str) -> Any:
        return self.__originals[original_name]

    def __iter__(self) -> Any:
        return iter(self.__members)


def __getattr__(name: str) -> Any:
    if name not in _stubs:
        raise AttributeError(f"module 'hermes_tools' has no attribute {name!r}")
    return _stubs[name]


def __dir__() -> list[str]:
    return [*_stubs["__all__"]]

'''

_ENDING = """
_stubs: dict[str, Any] = {name: _Tool(name, doc) for name, doc in _DOCS.items()}
_stubs |= {alias: _stubs[name] for alias, name in _ALIASES.items()}
_servers = {
    server: _Namespace(
        {key: _stubs[name] for key, name in _MEMBERS.get(attribute, {}).items()},
        {key: _stubs[name] for key, name in originals.items()},
    )
    for server, (attribute, originals) in _SERVERS.items()
}
tools = _Namespace({_SERVERS[server][0]: found for server, found in _servers.items()}, _servers)
_classes = [name for name, value in list(globals().items()) if isinstance(value, type)]
_stubs["__all__"] = sorted({"tools", *_DOCS, *_classes} - {"Any", "_Namespace", "_Tool"})
"""


def standalone_module(specs: Mapping[str, ToolSpec]) -> str:
    """The text of `hermes_tools.py` for tools keyed by stub name. Their order does not matter."""
    docs = {name: f"{name}{signature}" for name, signature in fixed.HELPERS.items()}
    docs["call"] = "Call a tool by `server/tool` or by its stub name."
    docs |= {name: describe(spec, name) for name, spec in specs.items()}
    aliases = {alias: name for name in specs for alias in spellings(name)[1:]}
    servers: dict[str, tuple[str, dict[str, str]]] = {}
    for name, spec in sorted(specs.items()):
        server, tool = spec.id
        servers.setdefault(server, (identifier(server), {}))[1][tool] = name
    tables = [
        _table("_DOCS: dict[str, str]", docs),
        _table("_ALIASES: dict[str, str]", aliases),
        _table("_MEMBERS: dict[str, dict[str, str]]", members_by_server(specs)),
        _table("_SERVERS: dict[str, tuple[str, dict[str, str]]]", servers),
    ]
    return "".join([HEADER, _BODY, "\n", *tables, _ENDING])


def _table(target: str, entries: Mapping[str, object]) -> str:
    rows = "".join(f"    {key!r}: {entries[key]!r},\n" for key in sorted(entries))
    return f"{target} = {{\n{rows}}}\n"
