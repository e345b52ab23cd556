"""Answers a client's first requests without the SDK, which is imported only when it is needed.

Some clients give a server one second to list its tools, and that import takes most of one. It also
adds two thirds to the memory of a host that is never used. The SDK gets the same requests later, so
its state is right, and its answers to them are dropped. Whatever is not plainly valid is left to
it.
"""

from collections.abc import Awaitable
from importlib.metadata import version
from typing import Any

from hermes_host.serving.mcp.description import ServerDescription
from hermes_host.serving.operations.requester import Json
from hermes_host.tools import definition

NAME = "hermes-kernel"
HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSION = "2026-07-28"

_META_PREFIX = "io.modelcontextprotocol/"
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"


class Opening:
    """Answers the handshake and the first listings, until a message comes that needs the SDK."""

    def __init__(self, description: ServerDescription) -> None:
        self.is_over = False
        self.first_cell: str | None = None
        """The code in the message that ended the opening, if that asks to run a cell."""
        self._description = description
        self._is_stateless: bool | None = None
        self._client: str | None = None
        self._server_info = {"name": NAME, "version": version(NAME)}

    def answer(self, message: Any) -> tuple[object, Awaitable[Json]] | None:
        """Return the answer's `key_of` and the answer to await, or None to leave it to the SDK."""
        match message:
            case {"jsonrpc": "2.0", "id": int(id) | str(id), "method": str(method)}:
                params = message.get("params") or {}
                if not self.is_over and type(id) is not bool and self._can_answer(method, params):
                    if method == "tools/list":
                        self._description.answered_early.add(id)
                    key = (method == "subscriptions/listen", id)
                    return key, self._message(id, method, params)
            case {"method": str()} if "id" not in message:
                return None
        self.is_over = True
        match message:
            case {"params": {"name": definition.NAME, "arguments": {"code": str(code)}}}:
                self.first_cell = code if definition.NAME in self._description.tools else None
        return None

    def _can_answer(self, method: str, params: Any) -> bool:
        """Whether the request is valid and simple. Also records the client's protocol and name."""
        meta = params.get("_meta", {}) if isinstance(params, dict) else None
        if not isinstance(meta, dict):
            return False
        if method == "initialize":
            is_valid = isinstance(params.get("protocolVersion"), str) and self._is_stateless is None
            self._is_stateless = False
            return is_valid and self._accept_client(
                params.get("clientInfo"), params.get("capabilities")
            )
        if f"{_META_PREFIX}protocolVersion" not in meta:
            is_known = method in ("ping", "tools/list", "resources/list")
            return is_known and self._is_stateless is False and not params.get("cursor")
        if (
            meta[f"{_META_PREFIX}protocolVersion"] != STATELESS_VERSION
            or self._is_stateless is False
        ):
            return False
        self._is_stateless = True
        if not self._accept_client(
            meta.get(f"{_META_PREFIX}clientInfo"), meta.get(f"{_META_PREFIX}clientCapabilities")
        ):
            return False
        if method == "subscriptions/listen":
            wanted = params.get("notifications")
            changes = {"toolsListChanged", "resourcesListChanged"}
            is_known = isinstance(wanted, dict) and wanted.keys() <= changes
            return is_known and all(value is True for value in params["notifications"].values())
        is_known = method in ("server/discover", "tools/list", "resources/list")
        return is_known and not params.get("cursor")

    def _accept_client(self, client: Any, capabilities: Any) -> bool:
        match client, capabilities:
            case {"name": str(name), "version": str()}, dict():
                self._client = name
                return True
        return False

    async def _message(self, id: int | str, method: str, params: Json) -> Json:
        if method == "subscriptions/listen":
            meta = {f"{_META_PREFIX}subscriptionId": id}
            granted = {"_meta": meta, "notifications": params["notifications"]}
            return {"jsonrpc": "2.0", "method": _ACKNOWLEDGED, "params": granted}
        result = await self._result(method, params)
        if self._is_stateless:
            result |= {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}
            result["_meta"] = {f"{_META_PREFIX}serverInfo": self._server_info}
        return {"jsonrpc": "2.0", "id": id, "result": result}

    async def _result(self, method: str, params: Json) -> Json:
        if method == "tools/list":
            return {
                "tools": await self._description.listing(self._description.profile(self._client))
            }
        if method in ("ping", "resources/list"):
            return {} if method == "ping" else {"resources": []}
        resources = dict.fromkeys(("listChanged", "subscribe"), self._is_stateless)
        result: Json = {"capabilities": {"resources": resources, "tools": {"listChanged": True}}}
        if instructions := self._description.instructions():
            result["instructions"] = instructions
        if self._is_stateless:
            return result | {"supportedVersions": [STATELESS_VERSION]}
        wanted = params["protocolVersion"]
        chosen = wanted if wanted in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
        return result | {"protocolVersion": chosen, "serverInfo": self._server_info}


def key_of(answer: Json) -> object:
    """Return a key that is the same for the early answer and the SDK's answer to a request."""
    if answer.get("method") == _ACKNOWLEDGED:
        return True, answer["params"]["_meta"][f"{_META_PREFIX}subscriptionId"]
    return None if "method" in answer else (False, answer.get("id"))
