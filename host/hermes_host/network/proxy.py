"""An HTTP proxy for one kernel. It listens in that kernel's network, which has no other exit.

Each connection carries one request, and belongs to a cell that is running. The proxy checks the
request's host against `sandbox.network`, resolves the name once, and connects to the very address
that it has checked. A name therefore cannot lead to a private address on a second lookup. If the
host has an upstream proxy of its own, the request goes on through that.
"""

import asyncio
import base64
import ipaddress
import re
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, Protocol
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from hermes_host.config.hosts import (
    USUAL_PORTS,
    HostAndPort,
    is_listed,
    is_loopback,
    read_authority,
)
from hermes_host.config.models import Config
from hermes_host.errors import ConfigError
from hermes_host.network.relay import MAX_HEAD_BYTES, BadResponse, Header, Peer, Relay, passed_on
from hermes_host.tasks import Tasks

MAX_CONNECTIONS = 2000
"""The number of connections that one cell may make."""
MAX_OPEN_CONNECTIONS = 128

_HEAD_SECONDS = 30
_DISCARD_SECONDS = 10
_PLAIN_URL = re.compile(r"(?i)http://([^/?#]*)([^#]*)")

_SECONDS_PER_ADDRESS = 10
_MAX_ADDRESSES = 4
_WITH_IPV4_INSIDE = tuple(map(ipaddress.IPv6Network, ("::/96", "::ffff:0:0:0/96", "64:ff9b::/96")))
# Azure's metadata service has a public address, and Python counts the others as global.
_NOT_PUBLIC = tuple(map(ipaddress.ip_network, ("168.63.129.16/32", "64:ff9b:1::/48", "fec0::/10")))


class NotPublic(Exception):
    """The name leads only to addresses of this machine or of a private network."""


async def resolve(name: str) -> list[str]:
    """Return the addresses of a name. Raises OSError."""
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


async def dial(address: str, port: int, *, tls: bool = False) -> Peer:
    async with asyncio.timeout(_SECONDS_PER_ADDRESS):
        return await Peer.connect(address, port, ssl=tls or None)


def is_public(text: str) -> bool:
    """Whether an address is on the internet. An IPv4 address inside an IPv6 one decides for it."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if any(address in network for network in _WITH_IPV4_INSIDE):
            return is_public(str(ipaddress.IPv4Address(address.packed[-4:])))
        if inner := address.ipv4_mapped or address.sixtofour:
            return is_public(str(inner))
    is_special = address.is_multicast or any(address in network for network in _NOT_PUBLIC)
    return address.is_global and not is_special


async def reach(wanted: HostAndPort, *, is_tunnel: bool) -> tuple[Peer, list[Header] | None]:
    """Connect to a host, directly or through the upstream proxy.

    Returns the connection and, if a plain request must be addressed to the upstream proxy, the
    headers that log in to it. Raises NotPublic and OSError.
    """
    assert wanted.port is not None
    if (upstream := _upstream(wanted, is_tunnel)) is None:
        *others, last = (await _addresses(wanted.host))[:_MAX_ADDRESSES]
        for address in others:
            with suppress(OSError):
                return await dial(address, wanted.port), None
        return await dial(last, wanted.port), None
    # The lookup serves only to raise NotPublic. It may fail, because outside names often do not
    # resolve behind a company's proxy.
    with suppress(OSError):
        await _addresses(wanted.host)
    return await _connect_through(upstream, wanted, is_tunnel)


async def _addresses(host: str) -> list[str]:
    """Return the addresses to try. Raises NotPublic and OSError.

    A literal address or `localhost` may be private, since the user has listed it as such.
    """
    if host == "localhost":
        return ["127.0.0.1", "::1"]
    with suppress(ValueError):
        return [str(ipaddress.ip_address(host))]
    public = list(filter(is_public, await resolve(host)))
    if not public:
        raise NotPublic
    return public


def _upstream(wanted: HostAndPort, is_tunnel: bool) -> SplitResult | None:
    """Return the proxy that the host's environment names for this destination, if any."""
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    url = proxies.get("https" if is_tunnel else "http") or proxies.get("all")
    if not url or is_loopback(wanted.host) or proxy_bypass(str(wanted)):
        return None
    return urlsplit(url if "://" in url else f"http://{url}")


async def _connect_through(
    proxy: SplitResult, wanted: HostAndPort, is_tunnel: bool
) -> tuple[Peer, list[Header] | None]:
    if proxy.scheme not in ("http", "https") or not proxy.hostname:
        raise ConnectionError("the host's own proxy is not an HTTP one")
    tls = proxy.scheme == "https"
    login = []
    if proxy.username is not None:
        secret = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}".encode()
        login = [(b"Proxy-Authorization", b"Basic " + base64.b64encode(secret))]
    server = await dial(proxy.hostname, proxy.port or (443 if tls else 80), tls=tls)
    if not is_tunnel:
        return server, login
    parser, target = h11.Connection(h11.CLIENT), str(wanted).encode()
    request = h11.Request(method="CONNECT", target=target, headers=[(b"Host", target), *login])
    try:
        async with asyncio.timeout(_SECONDS_PER_ADDRESS * _MAX_ADDRESSES):
            await server.write(parser.send(request))
            while not isinstance(response := await server.next_event(parser), h11.Response):
                pass
        if parser.their_state is not h11.SWITCHED_PROTOCOL:
            raise ConnectionError(f"the host's own proxy answered {response.status_code}")
    except BaseException as error:
        server.reset()
        if isinstance(error, h11.ProtocolError):
            raise ConnectionError("the host's own proxy gave no answer") from None
        raise
    server.become_tunnel(parser)
    return server, None


@dataclass(frozen=True)
class ProxiedConnection:
    """The record of one attempt to connect. `why` explains any outcome but `made`."""

    address: str
    outcome: Literal["made", "not_listed", "refused", "failed"]
    why: str | None = None

    @property
    def is_refused(self) -> bool:
        return self.outcome in ("not_listed", "refused")


class NetworkUser(Protocol):
    """A cell, as the proxy sees it."""

    def may_connect(self) -> bool: ...

    def config_now(self) -> Config:
        """Return the config in force. Raises ConfigError."""

    def note_connection(self, connection: ProxiedConnection) -> None: ...


class _NotConnected(Exception):
    """A connection was refused or has failed."""

    def __init__(self, connection: ProxiedConnection) -> None:
        self.connection = connection


@dataclass
class _Usage:
    """One cell's connections. An attempt counts from its start, since many can be made at once."""

    attempts: int = 0
    open: set[asyncio.Future[None]] = field(default_factory=set)


class NetworkProxy:
    """Serves the connections of one kernel, on behalf of the cells that it has admitted."""

    def __init__(self, channel: socket.socket) -> None:
        """Wait for the listening socket, which comes over `channel` before kernel code runs."""
        self._users: dict[NetworkUser, _Usage] = {}
        self._tasks = Tasks()
        self._channel = channel
        self._listener: socket.socket | None = None
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(channel, self._take_listener)

    def admit(self, user: NetworkUser) -> None:
        """Let a cell make connections until it is dismissed."""
        self._users.setdefault(user, _Usage())

    def dismiss(self, user: NetworkUser) -> None:
        """Close a cell's connections, which end with the cell as its right to call tools does."""
        for connection in self._users.pop(user, _Usage()).open:
            connection.cancel()

    async def close(self) -> None:
        for each in filter(None, (self._channel, self._listener)):
            if each.fileno() >= 0:
                self._loop.remove_reader(each)
                each.close()
        await self._tasks.cancel()

    def _take_listener(self) -> None:
        self._loop.remove_reader(self._channel)
        with self._channel, suppress(OSError, IndexError):  # The kernel did not start.
            self._listener = socket.socket(fileno=socket.recv_fds(self._channel, 1, 1)[1][0])
            self._listener.setblocking(False)
            self._listener.set_inheritable(False)
            self._listen()

    def _listen(self, _: object = None) -> None:
        if self._listener is not None and self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener, self._accept, self._listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            client = listener.accept()[0]
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # The host is out of descriptors.
            self._loop.remove_reader(listener)
            self._loop.call_later(1, self._listen)
            return
        serving = self._tasks.start(self._serve(client))
        serving.add_done_callback(lambda _: client.close())
        serving.add_done_callback(self._listen)
        if len(self._tasks) >= MAX_OPEN_CONNECTIONS:  # The rest wait in the listener's queue.
            self._loop.remove_reader(listener)

    async def _serve(self, accepted: socket.socket) -> None:
        """Serve a single request. A connection gets no second one, so none escapes the check."""
        # After one of these errors both sides are reset, which is how they learn of it.
        with suppress(OSError, h11.ProtocolError), await Peer.connect(sock=accepted) as client:
            parser = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
            try:
                async with asyncio.timeout(_HEAD_SECONDS):
                    request = await client.next_event(parser)
            except h11.RemoteProtocolError as error:
                await _answer(client, error.error_status_hint, "the proxy cannot read this request")
            else:
                if isinstance(request, h11.Request):
                    await self._serve_request(client, parser, request)
            await client.close()

    async def _serve_request(
        self, client: Peer, parser: h11.Connection, request: h11.Request
    ) -> None:
        if (user := self._count_attempt()) is None:
            why = f"only a running cell may connect, and {MAX_CONNECTIONS:,} times at the most"
            return await _answer(client, 403, why)
        try:
            server, outgoing = await self._open(request, user)
        except _NotConnected as failure:
            connection = failure.connection
            user.note_connection(connection)
            return await _answer(client, 403 if connection.is_refused else 502, str(connection.why))
        try:
            with server:
                if outgoing is None:
                    client.become_tunnel(parser)
                    await client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                    await Relay(client, server).tunnel()
                else:
                    await Relay(client, server).forward(parser, outgoing)
                await server.close()
        except BadResponse as error:
            why = f"the request was sent, but the answer is not valid HTTP ({str(error)[:200]})"
            await _answer(client, 502, why)

    def _count_attempt(self) -> NetworkUser | None:
        """Give this task's connection to the latest cell that may connect, and return that cell."""
        task = asyncio.current_task()
        assert task is not None
        for user, usage in reversed(self._users.items()):
            if usage.attempts < MAX_CONNECTIONS and user.may_connect():
                usage.attempts += 1
                usage.open.add(task)
                task.add_done_callback(usage.open.discard)
                return user
        return None

    async def _open(
        self, request: h11.Request, user: NetworkUser
    ) -> tuple[Peer, h11.Request | None]:
        """Check the request and connect. Returns the server, and a plain request to send it."""
        wanted, path = _target_of(request)
        self._check_list(wanted, user)
        is_tunnel = request.method == b"CONNECT"
        try:
            server, login = await reach(wanted, is_tunnel=is_tunnel)
        except NotPublic:
            why = f"{wanted.host} leads to a private address, which must be listed itself"
            raise _NotConnected(ProxiedConnection(str(wanted), "refused", why)) from None
        except (OSError, ValueError) as error:
            why = f"{wanted} cannot be reached ({str(error) or 'no answer'})"
            raise _NotConnected(ProxiedConnection(str(wanted), "failed", why)) from None
        user.note_connection(ProxiedConnection(str(wanted), "made"))
        if is_tunnel:
            return server, None
        name = str(wanted._replace(port=None) if wanted.port == 80 else wanted)
        target = path if login is None else f"http://{name}{path}"
        headers = [
            (b"Host", name.encode()),
            *(login or ()),
            *passed_on(request.headers.raw_items()),
        ]
        return server, h11.Request(method=request.method, target=target, headers=headers)

    def _check_list(self, wanted: HostAndPort, user: NetworkUser) -> None:
        try:
            entries = user.config_now().code_execution.sandbox.network
        except ConfigError:
            raise _NotConnected(
                ProxiedConnection(str(wanted), "refused", "the config is not valid")
            ) from None
        if entries is True:
            why = "sandbox.network has become true, which holds from the next kernel"
            raise _NotConnected(ProxiedConnection(str(wanted), "refused", why))
        if not is_listed(wanted, entries or ()):
            why = f"{entry_for(str(wanted))} is not in code_execution.sandbox.network"
            raise _NotConnected(ProxiedConnection(str(wanted), "not_listed", why))


def entry_for(address: str) -> str:
    """Return the entry of `sandbox.network` that would allow a connection to `host:port`."""
    host, _, port = address.rpartition(":")
    return host if int(port) in USUAL_PORTS else address


def _target_of(request: h11.Request) -> tuple[HostAndPort, str]:
    """Return the host that a request is for, and the path if it is not a CONNECT."""
    text = request.target.decode("latin-1")
    if {b"content-length", b"transfer-encoding"} <= {name for name, _ in request.headers}:
        # The request is refused, since the proxy and the server could disagree on where it ends.
        text = ""
    url = _PLAIN_URL.fullmatch(text)
    with suppress(ValueError):
        if request.method == b"CONNECT":
            wanted = read_authority(text)
            if wanted.port:
                return wanted, ""
        # TRACE is refused because its answer would echo the login to the upstream proxy.
        if request.method not in (b"CONNECT", b"TRACE") and url:
            host, port = read_authority(url[1])
            return HostAndPort(host, port or 80), url[2] if url[2][:1] == "/" else f"/{url[2]}"
    why = "the proxy takes an http:// URL, or CONNECT with a host and a port"
    raise _NotConnected(ProxiedConnection("(not a host)", "refused", why))


async def _answer(client: Peer, status: int, why: str) -> None:
    """Send an error. `why` is in the status line too, as clients show no more of a CONNECT."""
    reason = re.sub(r"[^ -~]", "?", why)
    head = f"HTTP/1.1 {status} {reason}\r\nContent-Length: {len(reason) + 1}\r\nConnection: close"
    await client.write(f"{head}\r\nContent-Type: text/plain\r\n\r\n{reason}\n".encode())
    client.end_writing()
    # Closing with a body unread would reset the connection before the client reads the answer.
    with suppress(TimeoutError):
        async with asyncio.timeout(_DISCARD_SECONDS):
            await client.discard_rest()
