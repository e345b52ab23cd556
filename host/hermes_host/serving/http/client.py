"""Performs an operation on a host that serves HTTP."""

import json
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2

from hermes_host.config.hosts import is_loopback
from hermes_host.config.source import ConfigSource, find_config
from hermes_host.errors import HostError
from hermes_host.serving.http import token as tokens
from hermes_host.serving.operations.table import Operation

Json = dict[str, Any]

_CONNECT_SECONDS = 10.0
# A cell's stream has heartbeats, but other operations may send nothing for this long.
_READ_SECONDS = 900.0


async def perform(
    endpoint: str,
    config: Path | None,
    operation: Operation,
    arguments: Json,
    on_event: Callable[[Json], Awaitable[None]],
) -> Json | bytes:
    """Send one operation to `endpoint`, and return the reply's JSON or an artifact's bytes.

    Raises HostError.
    """
    method, path = operation.route.split()
    for name in operation.input["properties"]:
        if f"{{{name}}}" in path:
            value = arguments.pop(name, "").rpartition("/")[2]  # An artifact's URI ends in its id.
            if not value:
                raise HostError(f"{name} is needed with --endpoint.")
            path = path.replace(f"{{{name}}}", quote(value, safe="", errors="replace"))
    try:
        base = httpx2.URL(endpoint if "://" in endpoint else f"http://{endpoint}")
        headers = {"Authorization": f"Bearer {_token(base, config)}", "User-Agent": "hermes-kernel"}
        headers |= {"Accept": "application/x-ndjson, */*", "Content-Type": "application/json"}
        fields: Json = (
            {"content": json.dumps(arguments)} if method == "POST" else {"params": arguments}
        )
        timeout = httpx2.Timeout(_READ_SECONDS, connect=_CONNECT_SECONDS)
        url = str(base).rstrip("/").removesuffix("/mcp") + path
        async with (
            httpx2.AsyncClient(timeout=timeout, trust_env=not is_loopback(base.host)) as client,
            client.stream(method, url, headers=headers, **fields) as response,
        ):
            return await _read(response, operation, on_event)
    except (
        httpx2.ConnectError,
        httpx2.ConnectTimeout,
        httpx2.UnsupportedProtocol,
        httpx2.InvalidURL,
    ):
        raise HostError(
            "The endpoint cannot be reached. Is `serve --http` running there?"
        ) from None
    except (httpx2.HTTPError, ValueError, LookupError) as error:
        raise HostError(f"The endpoint gave no whole answer ({type(error).__name__}).") from None


async def _read(
    response: httpx2.Response, operation: Operation, on_event: Callable[[Json], Awaitable[None]]
) -> Json | bytes:
    if response.status_code != 200:
        advice = f" Set ${tokens.VARIABLE}." if response.status_code == 401 else ""
        raise HostError(f"{json.loads(await response.aread())['error']}{advice}")
    if not operation.runs_code:
        body = await response.aread()
        return body if operation.name == "get_artifact" else dict(json.loads(body))
    async for line in response.aiter_lines():
        if (event := json.loads(line))["type"] == "end":
            return dict(event["result"])
        if event["type"] == "error":
            raise HostError(event["error"])
        await on_event(event)
    raise HostError("The endpoint hung up before the cell ended.")


def _token(endpoint: httpx2.URL, config: Path | None) -> str:
    """Find the token to send. A generated token is sent only to a loopback address."""
    if (token := os.environ.get(tokens.VARIABLE)) is not None:
        return tokens.checked(token, f"${tokens.VARIABLE}")
    path = ConfigSource(config or find_config()).last_valid.state_folder / tokens.FILE_NAME
    if not (is_loopback(endpoint.host) and path.is_file()):
        raise HostError(f"Set ${tokens.VARIABLE} to the token of the host at that endpoint.")
    return tokens.checked(path.read_text(errors="replace"), str(path))
