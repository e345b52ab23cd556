"""Turns each entry into a `ServerConfig`. One that cannot work gets a `problem`, and no error."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from hermes_host.config.clients import connection_keys, restrictions
from hermes_host.config.clients.base import RawEntry
from hermes_host.config.fields import truth
from hermes_host.config.keys import Findings, explain, lookup, shown
from hermes_host.config.models import ServerConfig
from hermes_host.config.secrets.variables import Unusable, Variables
from hermes_stubs.spec import HOST

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_USER_INFO = re.compile(r"^([^/]*//)[^/?#]*@")


def read_entry(entry: RawEntry, variables: Variables, found: Findings) -> ServerConfig:
    """Read one entry. Errors in its keys go to `found`, and the caller decides what fails."""
    if not isinstance(entry.data, Mapping):
        return ServerConfig(problem="its entry needs either a command or a url")
    variables = replace(variables, bare=entry.dialect.has_bare_variables)
    policy: dict[str, Any] = {}
    try:
        policy["enabled"] = not entry.disabled and not truth(lookup(entry.data, "disabled"))
        data = restrictions.with_plain_tools(connection_keys.known_keys(entry, found), entry, found)
        policy["enabled"] = restrictions.is_enabled(data, entry, variables)
        policy |= restrictions.restrictions(data, entry, variables, found)
        fields = connection_keys.connection(data, entry, variables, found)
        server = ServerConfig.model_validate(fields | policy)
    except (Unusable, ValidationError) as error:
        why = explain(error) if isinstance(error, ValidationError) else error
        return ServerConfig(**policy, problem=f"its entry cannot be used: {why}")
    _record_secrets(server, variables)
    paths = {key: value for key, value in server if isinstance(value, Path)}
    return server.model_copy(update={key: variables.path(path) for key, path in paths.items()})


def combine(name: str, entries: list[ServerConfig]) -> ServerConfig:
    """Merge the entries for one server, and check the result.

    The first entry with a command or a url says how to connect, and any entries before it amend
    that. An `Authorization` header in an amendment replaces whatever else would fill that header.
    The restrictions of all the entries apply.
    """
    used = []
    for entry in entries:
        used.append(entry)
        if connects(entry) or entry.problem:
            break
    fields: dict[str, Any] = {}
    for entry in reversed(used):
        if has_authorization(entry) and fields.get("url"):
            fields |= {"auth": None, "url": _USER_INFO.sub(r"\1", fields["url"])}
        fields |= {key: getattr(entry, key) for key in entry.model_fields_set}
    fields["env"] = {name: value for entry in reversed(used) for name, value in entry.env.items()}
    headers = (header for entry in reversed(used) for header in entry.headers.items())
    fields["headers"] = dict({name.lower(): (name, value) for name, value in headers}.values())
    fields |= restrictions.strictest(entries)
    fields["taken_from"] = tuple(dict.fromkeys(p for entry in entries for p in entry.taken_from))
    server = ServerConfig().model_copy(update=fields)
    # The restrictions of an unused entry still apply, so the server fails if they could not be
    # read.
    unread = (e.problem for e in entries if e.problem and "tools" not in e.model_fields_set)
    problem = server.problem or next(unread, None) or _problem(name, server)
    return server.model_copy(update={"problem": problem})


def connects(server: ServerConfig) -> bool:
    """Whether the entry says how to reach a server."""
    return bool(server.command or server.url)


def has_authorization(server: ServerConfig) -> bool:
    """Whether the entry sets the `Authorization` header itself."""
    return any(header.lower() == "authorization" for header in server.headers)


def is_this_program(server: ServerConfig) -> bool:
    """Whether the entry would start hermes-kernel's own `serve`."""
    words = [PurePath(word).name for word in (*(server.command or "").split(), *server.args)]
    ours = re.compile(r"hermes[-_]kernel(\W.*)?|hermes_host")
    return "serve" in words and any(ours.fullmatch(word) for word in words)


def _record_secrets(server: ServerConfig, variables: Variables) -> None:
    variables.record_secrets(server.env)
    variables.record_secrets(server.headers)
    variables.record_secret(server.oauth.client_secret)
    variables.record_secret(server.client_key_password)


def _problem(name: str, server: ServerConfig) -> str | None:
    """Return a clause that says why the server cannot work, or None."""
    if name == HOST:
        return f"the name {HOST!r} is kept for functions registered on the host; rename it"
    if bool(server.command) == bool(server.url):
        return "its entry needs either a command or a url"
    if server.url is None:
        is_http = server.transport not in (None, "stdio")
        return f"its transport is {server.transport}, which needs a url" if is_http else None
    if server.sandbox:
        return "sandbox confines only a server that has a command"
    if server.transport == "stdio":
        return "its transport is stdio, which needs a command"
    if not _is_http_url(server.url):
        return "its url is not a valid http:// or https:// address"
    for header, value in server.headers.items():
        if not (_HEADER_NAME.fullmatch(header) and value.isascii() and value.isprintable()):
            return f"its header {shown(header)!r} holds a character that HTTP does not allow"
    if server.client_key and not server.client_cert:
        return "its client_key needs a client_cert"
    return None


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
