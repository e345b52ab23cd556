"""Parses host names and addresses, and matches them against the entries of `sandbox.network`."""

import ipaddress
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

from pydantic import PlainValidator, TypeAdapter, ValidationError

from hermes_host.config.fields import one_or_many

USUAL_PORTS = (80, 443)

_AUTHORITY = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([^\s:/@\[\]%\\]+))(?::([0-9]{1,5}))?")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_MAX_NAME_LENGTH = 253
_FLAG = TypeAdapter(bool)


class HostAndPort(NamedTuple):
    host: str
    """A name in lower-case ASCII, or an address in its usual form."""
    port: int | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


def read_authority(text: str) -> HostAndPort:
    """Parse `host` or `host:port` into a normal form. Raises ValueError."""
    found = _AUTHORITY.fullmatch(text) if len(text) <= 2 * _MAX_NAME_LENGTH else None
    if found is None:
        raise ValueError("is not a host with an optional port")
    port = int(found[3]) if found[3] else None
    if port is not None and not 0 < port < 2**16:
        raise ValueError("has a port outside 1 to 65535")
    if found[1]:
        address = ipaddress.IPv6Address(found[1])
        return HostAndPort(str(address.ipv4_mapped or address), port)
    name = found[2].encode("idna").decode().lower().removesuffix(".")
    if len(name) > _MAX_NAME_LENGTH or not _NAME.fullmatch(name):
        raise ValueError("has a character that no host has")
    # A resolver reads names such as 127.1 and 0x7f000001 as addresses, so this does too.
    if _NUMBER.fullmatch(name.rpartition(".")[2]):
        try:
            name = socket.inet_ntoa(socket.inet_aton(name))
        except OSError:
            raise ValueError("is neither a name nor an address") from None
    return HostAndPort(name, port)


def is_listed(wanted: HostAndPort, entries: Iterable[str]) -> bool:
    """Whether one of the entries covers `wanted`, which may itself be an entry with a `*`."""
    for entry in map(_read_entry, entries):
        is_under = entry.host.startswith("*.") and wanted.host.endswith(entry.host[1:])
        has_port = wanted.port == entry.port or (entry.port is None and wanted.port in USUAL_PORTS)
        if has_port and (is_under or wanted.host == entry.host):
            return True
    return False


def narrower(first: "NetworkAccess", second: "NetworkAccess") -> "NetworkAccess":
    """Return the network access that both settings allow."""
    if first is True:
        return second
    if second is True:
        return first
    if first is False or second is False:
        return False
    pairs = ((first, second), (second, first))
    kept = (e for own, other in pairs for e in own if is_listed(_read_entry(e), other))
    return tuple(dict.fromkeys(kept))


def _read_entry(text: str) -> HostAndPort:
    if text.count(":") > 1 and "[" not in text:
        text = f"[{text}]"
    host, port = read_authority(text.removeprefix("*."))
    if not text.startswith("*."):
        return HostAndPort(host, port)
    if ":" in host or host[-1].isdigit():
        raise ValueError("has a * before an address")
    return HostAndPort(f"*.{host}", port)


def _read_network(given: Any) -> "NetworkAccess":
    with suppress(ValidationError):
        return _FLAG.validate_python(given)
    entries = one_or_many(given)
    if not isinstance(entries, list | tuple):
        raise ValueError("must be true, false or a list of hosts")
    found = []
    for entry in entries:
        try:
            found.append(str(_read_entry(str(entry).strip())))
        except ValueError:
            raise ValueError(
                f"{str(entry).rpartition('@')[2][:60]!r} is not a host. Write it with no scheme "
                'and no path, as in api.example.com, "*.example.org" or "localhost:8080"'
            ) from None
    return tuple(found)


NetworkAccess = Annotated[bool | tuple[str, ...], PlainValidator(_read_network)]


def is_loopback(name: str) -> bool:
    """Whether the name is `localhost` or a loopback address."""
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
