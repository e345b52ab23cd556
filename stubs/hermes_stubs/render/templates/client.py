"""The host's tools. Outside a cell, call them in a `with connect():` block."""

import asyncio as _asyncio
import base64 as _base64
import contextlib as _contextlib
import contextvars as _contextvars
import http.client as _http
import json as _json
import mimetypes as _mimetypes
import os as _os
import re as _re
import threading as _threading
import urllib.parse as _urls
from collections import abc as _abc
from concurrent.futures import ThreadPoolExecutor as _Pool
from typing import Any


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


class _Connection:
    """One open cell on a host. After the `with` block, `result` is that cell's result."""

    def __init__(self, endpoint: str, token: str) -> None:
        self.result: dict[str, Any] | None = None
        self._url = _urls.urlsplit(endpoint if "://" in endpoint else f"http://{endpoint}")
        self._headers = {"Authorization": f"Bearer {token.strip()}", "User-Agent": "hermes_tools"}
        self._cell = ""

    def _send(self, method: str, path: str, body: Any = None) -> Any:
        data = _json.dumps(body, default=_reject_non_json).encode()
        kind = _http.HTTPSConnection if self._url.scheme == "https" else _http.HTTPConnection
        path, sent = f"{self._url.path.rstrip('/').removesuffix('/mcp')}/v1/cells{path}", False
        try:
            with _contextlib.closing(kind(self._url.netloc, timeout=3600)) as http:
                http.connect()
                sent = True
                http.request(method, path, data, self._headers)
                response = http.getresponse()
                reply = _json.loads(response.read())
        except (OSError, ValueError, _http.HTTPException) as error:
            message = f"The host at {self._url.netloc} gave no answer ({type(error).__name__})."
            raise ToolUnavailable(message, may_have_run=sent) from None
        if response.status != 200:
            raise ToolUnavailable(f"The host refused: {reply['error']}")
        return reply

    def _request(self, op: str, **fields: Any) -> Any:
        for key in fields.keys() & {"arguments", "holder", "fields"}:
            fields[key] = _encode_arguments(fields[key])
        reply = self._send("POST", self._cell, {"op": op, **fields})
        if "error" in reply:
            raise _ERRORS.get(reply["error"].pop("kind"), ToolError)(**reply["error"])
        value = reply["ok"]
        for place in reply.get("media", ()):
            media = value if place is None else value[place]
            media = Media(_base64.b64decode(media["data"]), media["mime_type"], media["uri"])
            if place is None:
                return media
            value[place] = media
        return value


_ERRORS = {
    kind.__name__: kind
    for kind in (ToolFailed, ToolUnavailable, InvalidArguments, ToolDenied, BudgetExceeded)
}
_current: _contextvars.ContextVar[_Connection] = _contextvars.ContextVar("connection")
_open: list[_Connection] = []


@_contextlib.contextmanager
def _connect(
    endpoint: str | None = None,
    token: str | None = None,
    *,
    label: str | None = None,
    timeout: float | None = None,
) -> _abc.Iterator[_Connection]:
    """Open one cell, with one budget, on a host that runs `serve --http`."""
    endpoint = endpoint or _os.environ.get("HERMES_KERNEL_ENDPOINT")
    token = token or _os.environ.get("HERMES_KERNEL_TOKEN")
    if not (endpoint and token):
        name = "token" if endpoint else "endpoint"
        raise ToolUnavailable(f"connect() needs its {name}, or HERMES_KERNEL_{name.upper()}.")
    connection, query = _Connection(endpoint, token), ""
    opened = connection._send("POST", "", {"label": label, "timeout": timeout})
    connection._cell = f"/{opened['cell']}"
    outer = _current.set(connection)
    _open.append(connection)
    try:
        yield connection
    except BaseException as error:
        query = "?" + _urls.urlencode({"error": ascii(error)[:1000]})
        raise
    finally:
        _open.remove(connection)
        _current.reset(outer)
        with _contextlib.suppress(ToolUnavailable):  # The cell timed out, or the host has gone.
            connection.result = connection._send("DELETE", connection._cell + query)


def _connection(name: str) -> _Connection:
    # A new thread does not inherit `_current`, so it uses the open connection if there is only one.
    connection = _current.get(_open[0] if len(_open) == 1 else None)
    if connection:
        return connection
    raise ToolUnavailable(
        f"{name} works only in a hermes-kernel cell, or in a `with connect():` block.", name
    )


def _reject_non_json(value: Any) -> Any:
    problem = getattr(value, "problem", f"has the type {type(value).__name__}")
    raise InvalidArguments(f"Nothing was sent, since a value has no JSON form: {problem}.")


class _Tool:
    def __init__(self, name: str, doc: str, target: list[str]) -> None:
        self.__name__, self.__doc__, self._target = name, doc, target

    def __call__(self, /, **arguments: Any) -> Any:
        return _connection(self.__name__)._request("call", target=self._target, arguments=arguments)

    async def aio(self, /, **arguments: Any) -> Any:
        return await _asyncio.to_thread(lambda: self(**arguments))

    def raw(self, /, **arguments: Any) -> Any:
        send = _connection(self.__name__)._request
        return send("call", target=self._target, arguments=arguments, raw=True)["result"]

    def map(
        self,
        items: _abc.Iterable[_abc.Mapping[str, Any]],
        concurrency: int = 8,
        return_exceptions: bool = False,
    ) -> list[Any]:
        send, batch, stop = _connection(self.__name__)._request, list(items), _threading.Event()
        number = None
        if batch and send("afford", target=self._target, count=len(batch)):
            calls, stops = [_encode_arguments(item) for item in batch], not return_exceptions
            # If the batch cannot be announced, each call gets its own approval request.
            with _contextlib.suppress(InvalidArguments, ToolUnavailable):
                number = send("announce", target=self._target, calls=calls, stops=stops)
        results: list[Any] = [None] * len(batch)
        finished: list[int] = []
        failures: list[ToolError] = []

        def work(index: int) -> None:
            try:
                if not stop.is_set():
                    place = None if number is None else [number, index]
                    fields = {"target": self._target, "arguments": batch[index], "place": place}
                    results[index] = send("call", **fields)
                    finished.append(index)
            except ToolError as error:
                if return_exceptions:
                    results[index] = error
                else:
                    failures.append(error)
                    stop.set()

        with _Pool(concurrency) as pool:
            list(pool.map(work, range(len(batch))))
        if failures:
            failures[0].results, failures[0].finished = results, sorted(finished)
            raise failures[0]
        return results


def call(name: str, arguments: _abc.Mapping[str, Any] | None = None, /, **more: Any) -> Any:
    """Call a tool by `server/tool` or by its stub name."""
    return _connection(name)._request("call", target=name, arguments={**(arguments or {}), **more})


def _budget() -> Any:
    return _connection("budget")._request("budget")


def _describe(name: Any) -> Any:
    return _connection("describe")._request("describe", name=getattr(name, "__name__", name))


def _search_tools(query: str, limit: int = 8) -> Any:
    return _connection("search_tools")._request("search", query=query, limit=limit)


def _emit(value: Any) -> None:
    _connection("emit")._request("emit", holder={"value": value})


def _log(message: str, /, level: str = "info", **fields: Any) -> None:
    def fill(slot: Any) -> Any:
        return slot[0].format_map(fields) if slot[1] in fields else slot[0]

    text = _re.sub(r"[{]([A-Za-z_][A-Za-z0-9_]*)([!:][^{}]*)?[}]", fill, message)
    _connection("log")._request("log", level=level, message=text, template=message, fields=fields)


def _artifact(name: Any, data: Any = None, mime_type: str | None = None) -> Any:
    send, name, step = _connection("artifact")._request, _os.fsdecode(name), 4 * 1024 * 1024
    kind = mime_type or getattr(data, "mime_type", None) or _mimetypes.guess_type(name)[0]
    kind = kind or ("text/plain" if isinstance(data, str) else "application/octet-stream")
    if data is None:
        with open(name, "rb") as file:
            data = file.read()
    data = data.encode() if isinstance(data, str) else bytes(data)
    upload = send("upload", name=_os.path.basename(name), mime_type=kind, size=len(data))
    pieces = (data[start : start + step] for start in range(0, len(data) or 1, step))
    return [send("chunk", upload=upload, data=_base64.b64encode(p).decode()) for p in pieces][-1]


def _helper(name: str) -> Any:
    """Return a helper. Those for files and commands run locally, and need hermes-kernel."""

    def local(*args: Any, **kwargs: Any) -> Any:
        try:
            toolkit = __import__("hermes_kernel.toolkit").toolkit
        except ImportError:
            raise ToolUnavailable(f"{name} needs hermes-kernel to be installed.", name) from None
        if name not in toolkit.TOOLKIT:
            raise ToolUnavailable(f"{name} works only in a hermes-kernel cell.", name)
        return toolkit.TOOLKIT[name](*args, **kwargs)

    return globals().get(f"_{name}", local)


def _missing_name_message(name: str) -> str:
    return (
        f"{name!r} was not callable when this module was written. `hermes-kernel tools` says why "
        "a tool is refused, and `hermes-kernel stubs` writes the module again."
    )


class _Namespace:
    def __init__(self, members: dict[str, Any], originals: dict[str, Any]) -> None:
        vars(self).update(members)
        self.__members, self.__originals = list(members), originals

    def __getitem__(self, original_name: str) -> Any:
        if original_name not in self.__originals:
            raise KeyError(_missing_name_message(original_name))
        return self.__originals[original_name]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_missing_name_message(name))

    def __iter__(self) -> Any:
        return iter(self.__members)


def __getattr__(name: str) -> Any:
    if name == "OUT":  # It is a folder in a kernel's workspace, which this program does not have.
        raise ToolUnavailable("OUT exists only in a hermes-kernel cell.", name)
    if name not in _stubs:
        raise AttributeError(_missing_name_message(name))
    return _stubs[name]


def __dir__() -> list[str]:
    return [*_stubs["__all__"]]


# BEGIN GENERATED: `standalone_module` replaces these placeholders.
_encode_arguments: Any = None
_HELPERS: list[str] = []
_DOCS: dict[str, str] = {}
_ALIASES: dict[str, str] = {}
_MEMBERS: dict[str, dict[str, str]] = {}
_SERVERS: dict[str, tuple[str, dict[str, str]]] = {}
# END GENERATED

_stubs: dict[str, Any] = {name: _helper(name) for name in _HELPERS}
_stubs |= {
    name: _Tool(name, _DOCS[name], [server, tool])
    for server, (_, originals) in _SERVERS.items()
    for tool, name in originals.items()
}
_stubs |= {alias: _stubs[name] for alias, name in _ALIASES.items()}
_servers = {
    server: _Namespace(
        {key: _stubs[name] for key, name in _MEMBERS.get(attribute, {}).items()},
        {key: _stubs[name] for key, name in originals.items()},
    )
    for server, (attribute, originals) in _SERVERS.items()
}
tools = _Namespace({_SERVERS[server][0]: found for server, found in _servers.items()}, _servers)
_fixed = ("Media", "ToolError", "call", "tools")
_stubs["__all__"] = sorted({*_fixed, *_ERRORS, *_HELPERS, *_DOCS})
