"""The dialect of pi's MCP adapter."""

from pathlib import Path
from typing import Any

from hermes_host.config.clients.base import Dialect, Document, RawEntry, has_any, names, renamed
from hermes_host.config.fields import truth
from hermes_host.config.keys import lookup, shape
from hermes_host.config.secrets.variables import Unusable

_KEYS = {
    "bearerTokenEnv": "bearer_token_env_var",
    "caFile": "ssl_verify",
    "httpTransport": "transport",
    "requestTimeoutMs": "timeout",
    "requestHeadersCommand": "headersHelper",
    # These keys are dropped. They say how pi shows tools to its model, or `_apply_rules` reads
    # them.
    **dict.fromkeys(["directTools", "toolPrefix", "searchKeywords", "idleTimeout"]),
    **dict.fromkeys(["approveTools", "exposeResources"]),
}
_HARMLESS = dict.fromkeys(["debug", "trace", "inheritEnv", "protocolVersion", "tasks"])


def _claims(section: str, data: Any, path: Path | None) -> bool:
    is_in_its_folder = path is not None and ".pi" in path.parts[-3:]
    return shape(section) == "mcpservers" and (is_in_its_folder or has_any(data, *_KEYS))


def _translate(entry: RawEntry) -> dict[Any, Any]:
    if has_any(entry.data, "socket"):
        raise Unusable("a server on a socket is not supported; give a command or a url")
    return renamed(entry.data, _KEYS | _HARMLESS)


def _apply_rules(document: Document, entry: RawEntry) -> None:
    def tools(value: Any) -> list[str]:
        """Return globs for the tools. pi accepts a name with or without the server's prefix."""
        everything = truth(value)
        if everything is not None:
            return ["*"] if everything else []
        given = names(value)
        spelt = (entry.tools_in(name, "{}_", "mcp__{}_") for name in given if name[:1] != "*")
        return [*given, *(name for each in spelt for name in each)]

    own = lookup(entry.data, "approveTools")
    entry.restrict(
        "ask", tools(lookup(document, "settings", "approveTools") if own is None else own)
    )
    entry.restrict("deny", tools(lookup(entry.data, "excludeTools")))
    if truth(lookup(entry.data, "exposeResources")) is False:
        entry.restrict("deny", ["list_resources", "read_resource"])


DIALECT = Dialect(
    "pi", _claims, timeout="milliseconds", translate=_translate, apply_rules=_apply_rules
)
