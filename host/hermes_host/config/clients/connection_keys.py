"""Translates the keys that say how to connect to a server, from any client's to ours.

`connection` passes the fields through one step for each subject. Each step edits them in place.
"""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from hermes_host.config.clients import restrictions
from hermes_host.config.clients.base import RawEntry
from hermes_host.config.fields import truth
from hermes_host.config.keys import Findings, lookup, shape, spellings
from hermes_host.config.models import OAuthConfig, ServerConfig
from hermes_host.config.secrets.variables import Unusable, Variables, Verbatim, verbatim

_SYNONYMS = {
    "serverUrl": "url",
    "environment": "env",
    "http_headers": "headers",
    "type": "transport",
    "transportType": "transport",
    "startup_timeout_sec": "connect_timeout",
    "tool_timeout_sec": "timeout",
}
_TRANSLATED = (
    *("httpUrl", "envFile", "env_vars", "env_http_headers", "bearer_token_env_var"),
    *("bearer_token", "startup_timeout_ms", "scopes", "sandboxEnabled", "headersHelper"),
)
# These keys are ignored, as they neither say how to connect nor restrict anything. Some of them
# approve tools, which only `code_execution.grants` can do here.
_HARMLESS = (
    *("name", "title", "description", "icon", "version", "gallery", "dev", "source", "settings"),
    *("autoApprove", "alwaysAllow", "alwaysLoad", "watchPaths", "required", "extensionName"),
    *("sampling", "elicitation", "supports_parallel_tool_calls", "skip_preflight", "lifecycle"),
    *("keepalive_interval", "remote", "oauth_resource", "codemode", "comment"),
)
_LIFETIMES = ("idle_timeout_seconds", "max_lifetime_seconds")
_NAMES = {
    **spellings(ServerConfig),
    **{key: key for key in (*_TRANSLATED, *restrictions.KEYS, *_HARMLESS, *_LIFETIMES)},
    **_SYNONYMS,
}
_TRANSPORTS = {"local": "stdio", "remote": None, "streamablehttp": "http", "streamable": "http"}
# From this number on, a timeout of unknown unit is read as milliseconds. A timeout of a thousand
# seconds is rare, and so is one of under a second.
_LIKELY_MILLISECONDS = 1000


def known_keys(entry: RawEntry, found: Findings) -> dict[str, Any]:
    """Return the entry's known keys under our names, and report the others. Raises Unusable."""
    data = found.known(entry.dialect.translate(entry), _NAMES, entry.place)
    return {key: value for key, value in data.items() if value is not None or key == "trust"}


def connection(
    data: dict[str, Any], entry: RawEntry, variables: Variables, found: Findings
) -> dict[str, Any]:
    """Return the keys that say how to reach the server, expanded. Raises Unusable."""
    if truth(data.get("sandboxEnabled")):
        raise Unusable("sandboxEnabled asks for the editor's sandbox; write sandbox: true for ours")
    if "headersHelper" in data:
        raise Unusable("headersHelper is not supported; use headers with a variable")
    found.warnings += [
        f"{entry.place}: {key} has no effect. A server that has started stays, since it may hold "
        "state."
        for key in _LIFETIMES
        if data.get(key)
    ]
    data = _with_plain_command(data, variables)
    fields = {
        key: _expanded(key, value, variables)
        for key, value in data.items()
        if key not in (*_HARMLESS, *restrictions.KEYS, "tools", "enabled", "trust")
    }
    _environment(fields, variables)
    _address(fields)
    _headers(fields, variables)
    _tls(fields)
    _oauth(fields)
    _timeouts(fields, entry, found)
    return {key: value for key, value in fields.items() if key in ServerConfig.model_fields}


def _expanded(key: str, value: Any, variables: Variables) -> Any:
    try:
        return variables.expand(value)
    except Unusable as error:
        raise Unusable(f"{key}: {error}") from None


def _with_plain_command(data: dict[str, Any], variables: Variables) -> dict[str, Any]:
    """Return `data` with one program in `command` and a list in `args`.

    Words are split before variables are expanded, so that a variable stays one word.
    """
    command, args = data.get("command"), data.get("args", [])
    if isinstance(command, Mapping):  # Zed nests the command's keys.
        inner = {key: lookup(command, key) for key in ("args", "env") if lookup(command, key)}
        return _with_plain_command({**data, **inner, "command": lookup(command, "path")}, variables)
    if isinstance(args, str):
        args = _words("args", args)
    elif not isinstance(args, list | tuple):
        args = [args]
    if isinstance(command, str) and len(command.split()) > 1:
        program, whole = _expanded("command", [command.split()[0], command.strip()], variables)
        is_path_with_spaces = os.sep in program and not os.path.isfile(program)
        if not is_path_with_spaces and not os.path.isfile(whole):
            command = _words("command", command)
    if isinstance(command, list | tuple):
        command, args = (command[0], [*command[1:], *args]) if command else (None, args)
    return {**data, "command": command, "args": args} if command or args else data


def _words(key: str, text: str) -> list[Any]:
    import json5

    try:
        words = list(json5.loads(text)) if text.lstrip().startswith("[") else shlex.split(text)
        return list(verbatim(words)) if isinstance(text, Verbatim) else words
    except ValueError:
        raise Unusable(f"{key} cannot be split into words; write it as a list") from None


def _environment(fields: dict[str, Any], variables: Variables) -> None:
    env: dict[str, Any] = {}
    if "envFile" in fields:
        path = variables.path(str(fields["envFile"]).strip())
        try:
            env |= variables.env_file(path)
        except (OSError, ValueError) as error:
            raise Unusable(f"its envFile {path} cannot be read: {error}") from None
    passed = fields.get("env_vars", [])
    for item in passed if isinstance(passed, list) else [passed]:
        name = str(lookup(item, "name") or item)
        value = variables.get(name)
        if value is not None:
            env[name] = value
    env |= _pairs(fields, "env")
    if env:
        fields["env"] = env


def _pairs(fields: dict[str, Any], key: str) -> dict[str, Any]:
    """Remove a key that holds names with values from `fields`, and return those."""
    pairs = fields.pop(key, None) or {}
    if not isinstance(pairs, Mapping):
        raise Unusable(f"{key} must hold names with values")
    if any(":" in str(name) or "=" in str(name) for name in pairs):
        raise Unusable(f"a name in {key} holds ':' or '='; write `NAME: value`, with a space")
    return {str(name).strip(): value for name, value in pairs.items() if value is not None}


def _address(fields: dict[str, Any]) -> None:
    if "transport" in fields:
        fields["transport"] = _TRANSPORTS.get(shape(fields["transport"]), fields["transport"])
    if "httpUrl" in fields:
        fields["url"] = fields["httpUrl"]


def _headers(fields: dict[str, Any], variables: Variables) -> None:
    headers = _pairs(fields, "headers")
    for header, name in _pairs(fields, "env_http_headers").items():
        if value := variables.get(str(name)):
            headers[header] = value
    if "bearer_token_env_var" in fields:
        name = str(fields["bearer_token_env_var"]).strip()
        if variables.get(name) is None and not (name.isidentifier() and name.isupper()):
            raise Unusable("bearer_token_env_var must be the name of a variable that is set")
        fields["bearer_token"] = variables.require(name)
    if "bearer_token" in fields:
        headers["Authorization"] = f"Bearer {fields['bearer_token']}"
    if headers:
        fields["headers"] = {k: v.strip() if isinstance(v, str) else v for k, v in headers.items()}


def _tls(fields: dict[str, Any]) -> None:
    parts = fields.get("client_cert")
    if isinstance(parts, list):
        if not 1 <= len(parts) <= 3:
            raise Unusable("client_cert must be a path, or a list of certificate, key and password")
        fields.update(
            zip(("client_cert", "client_key", "client_key_password"), parts, strict=False)
        )
    verify = truth(fields.get("ssl_verify"))
    if verify is not None:
        fields["ssl_verify"] = verify


def _oauth(fields: dict[str, Any]) -> None:
    given = fields.pop("oauth", None)
    if isinstance(fields.get("auth"), Mapping):  # Cursor has its OAuth settings under `auth`.
        given = fields.pop("auth")
    if shape(fields.get("auth")) in ("header", "bearer", "false"):
        fields["auth"] = "none"
    if False in (truth(given), truth(lookup(given, "enabled"))):
        fields.setdefault("auth", "none")
        return
    settings = {name: lookup(given, name) for name in OAuthConfig.model_fields}
    scope = settings["scope"] or lookup(given, "scopes") or fields.get("scopes")
    settings["scope"] = scope.replace(",", " ").split() if isinstance(scope, str) else scope
    for key, host in (("redirect_port", "127.0.0.1"), ("callback_port", "localhost")):
        port = lookup(given, key)
        if port and not settings["redirect_uri"]:
            settings["redirect_uri"] = f"http://{host}:{str(port).strip()}/callback"
    if any(settings.values()):
        fields["oauth"] = settings


def _timeouts(fields: dict[str, Any], entry: RawEntry, found: Findings) -> None:
    if "startup_timeout_ms" in fields:
        fields.setdefault("connect_timeout", _from_milliseconds(fields["startup_timeout_ms"]))
    timeout = fields.get("timeout")
    if entry.dialect.name == "opencode" and isinstance(timeout, Mapping):
        fields["connect_timeout"] = _from_milliseconds(lookup(timeout, "startup"))
        fields["timeout"] = _from_milliseconds(
            lookup(timeout, "execution") or lookup(timeout, "request")
        )
    elif entry.dialect.timeout == "milliseconds":
        fields["timeout"] = _from_milliseconds(timeout)
    elif entry.dialect.timeout == "either" and (_number(timeout) or 0) >= _LIKELY_MILLISECONDS:
        fields["timeout"] = _from_milliseconds(timeout)
        found.warnings.append(
            f"{entry.place}: some clients mean seconds by timeout and others milliseconds. "
            f"It is read as {fields['timeout']:g} s. To change that, set "
            f"mcp_servers.{entry.name}.timeout, which is in seconds."
        )


def _from_milliseconds(value: Any) -> Any:
    number = _number(value)
    return value if number is None else number / 1000


def _number(value: Any) -> float | None:
    try:
        return float(str(value))
    except ValueError:
        return None
