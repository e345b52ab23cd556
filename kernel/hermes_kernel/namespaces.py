"""`tools`, the servers and their tools: `tools.git.git_log` or `tools["git"]["git_log"]`."""

from typing import Any

from hermes_kernel import errors
from hermes_kernel.channel import rpc, tickets
from hermes_kernel.stub import Stub, stub_for


class MissingTool(errors.ToolDenied, AttributeError):
    """A refusal met while looking a tool up, in the form that `hasattr` and `getattr` expect."""


def look_up(**fields: Any) -> Stub:
    """Ask the host for a tool's stub. Raises MissingTool if the host refuses."""
    try:
        return stub_for(**rpc.host.request("stub", **fields))
    except errors.ToolDenied as refusal:
        raise MissingTool(str(refusal), refusal.tool, refusal.reason) from None


def is_probe(name: str) -> bool:
    """Whether Python or IPython is testing for a protocol, so that the host need not be asked."""
    # A tool whose name has no ASCII in it is spelt with underscores alone.
    is_dunder = name[:2] == name[-2:] == "__" and bool(name.strip("_"))
    return is_dunder or name.startswith(("_ipython_", "_repr_"))


class ServerTools:
    """One server's tools. A refused tool is found too, so that calling it raises `ToolDenied`."""

    def __init__(self, server: str) -> None:
        self.__server = server
        self.__found: dict[tuple[str, bool], tuple[str | None, Stub]] = {}

    def __getitem__(self, original_name: str) -> Stub:
        return self.__find(original_name, exact=True)

    def __getattr__(self, name: str) -> Stub:
        if is_probe(name):
            raise AttributeError(name)
        return self.__find(name, exact=False)

    def __find(self, name: str, *, exact: bool) -> Stub:
        # A stub is cached for one cell, so that a loop over `tools.git.git_log(...)` asks once.
        ticket = tickets.current.get()
        found = self.__found.get((name, exact))
        if found is None or found[0] != ticket:
            stub = look_up(server=self.__server, name=name, exact=exact)
            found = self.__found[name, exact] = ticket, stub
        return found[1]

    def __dir__(self) -> list[str]:
        return list(rpc.host.request("names", server=self.__server))

    def __iter__(self) -> Any:
        return iter(dir(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return ServerTools, (self.__server,)

    def __repr__(self) -> str:
        return f"<tools of {self.__server}: {', '.join(dir(self)) or 'none callable'}>"


class Tools:
    """The servers whose tools a cell can call."""

    def __init__(self) -> None:
        self.__servers: dict[str, ServerTools] = {}

    def __getitem__(self, server: str) -> ServerTools:
        return self.__servers.setdefault(server, ServerTools(server))

    def __getattr__(self, server: str) -> ServerTools:
        if is_probe(server):
            raise AttributeError(server)
        return self[server]

    def __dir__(self) -> list[str]:
        return list(rpc.host.request("servers"))

    def __iter__(self) -> Any:
        return iter(dir(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tools, ()

    def __repr__(self) -> str:
        return f"<tools of the servers: {', '.join(dir(self)) or 'none callable'}>"
