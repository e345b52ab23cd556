"""Answers a client's first requests, while the SDK is still being imported.

Some clients give a server one second to list its tools, and that import takes most of one. The SDK
gets the same requests later, so its state is right, and its answers to them are dropped. Whatever
is not plainly valid is left to it.
"""

from collections.abc import Awaitable
from importlib.metadata import version
from typing import Any

from hermes_host.serving.mcp.description import ServerDescription
from hermes_host.serving.operations.requester import Json

NAME = "hermes-kernel"
HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSION = "2026-07-28"

_KEY = "io.modelcontextprotocol/"
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"


class Opening:
    def __init__(self, description: ServerDescription) -> None:
        self.is_over = False
        self._description = description
        self._is_stateless: bool | None = None
        self._client: str | None = None
        self._server_info = {"name": NAME, "version": version(NAME)}

    def answer(self, message: Any) -> tuple[object, Awaitable[Json]] | None:
        """With the `key_of` it. None if the message is the SDK's to deal with."""
        match message:
            case {"jsonrpc": "2.0", "id": int(id) | str(id), "method": str(method)}:
                params = message.get("params") or {}
                if not self.is_over and type(id) is not bool and self._knows(method, params):
                    if method == "tools/list":
                        self._description.answered_early.add(id)
                    key = (method == "subscriptions/listen", id)
                    return key, self._message(id, method, params)
            case {"method": str()} if "id" not in message:
                return None
        self.is_over = True
        return None

    def _knows(self, method: str, params: Any) -> bool:
        if not isinstance(params, dict) or not isinstance(meta := params.get("_meta", {}), dict):
            return False
        if method == "initialize":
            is_valid = isinstance(params.get("protocolVersion"), str) and self._is_stateless is None
            self._is_stateless = False
            return is_valid and self._meet(params.get("clientInfo"), params.get("capabilities"))
        if f"{_KEY}protocolVersion" not in meta:
            is_known = method in ("ping", "tools/list", "resources/list")
            return is_known and self._is_stateless is False and not params.get("cursor")
        if meta[f"{_KEY}protocolVersion"] != STATELESS_VERSION or self._is_stateless is False:
            return False
        self._is_stateless = True
        if not self._meet(meta.get(f"{_KEY}clientInfo"), meta.get(f"{_KEY}clientCapabilities")):
            return False
        if method == "subscriptions/listen":
            wanted = params.get("notifications")
            changes = {"toolsListChanged", "resourcesListChanged"}
            is_known = isinstance(wanted, dict) and wanted.keys() <= changes
            return is_known and all(value is True for value in params["notifications"].values())
        is_known = method in ("server/discover", "tools/list", "resources/list")
        return is_known and not params.get("cursor")

    def _meet(self, client: Any, capabilities: Any) -> bool:
        match client, capabilities:
            case {"name": str(name), "version": str()}, dict():
                self._client = name
                return True
        return False

    async def _message(self, id: int | str, method: str, params: Json) -> Json:
        if method == "subscriptions/listen":
            meta = {f"{_KEY}subscriptionId": id}
            granted = {"_meta": meta, "notifications": params["notifications"]}
            return {"jsonrpc": "2.0", "method": _ACKNOWLEDGED, "params": granted}
        result = await self._result(method, params)
        if self._is_stateless:
            result |= {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}
            result["_meta"] = {f"{_KEY}serverInfo": self._server_info}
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
    """The same for two answers to one request."""
    if answer.get("method") == _ACKNOWLEDGED:
        return True, answer["params"]["_meta"][f"{_KEY}subscriptionId"]
    return None if "method" in answer else (False, answer.get("id"))
