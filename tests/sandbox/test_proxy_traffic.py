"""What passes through the network proxy, between real clients and servers on loopback."""

import http.client
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal

from hermes_host import Config
from hermes_host.network import proxy, relay

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
NO_LENGTH = b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 1000
LARGE = b"x" * 20_000_000
both_ways = pytest.mark.parametrize("tunnel", [False, True], ids=["plain", "tunnel"])


class Network:
    """A proxy on a loop of its own, the cell that uses it, and the one server that is listed."""

    def __init__(self, stack):
        self._stack, self.connections = stack, []
        self.site = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.site.settimeout(30)
        self.listed = f"127.0.0.1:{self.site.getsockname()[1]}"
        self._config = Config(code_execution={"sandbox": {"network": [self.listed]}})
        self.pool = stack.enter_context(ThreadPoolExecutor())
        self.loop = stack.enter_context(start_blocking_portal())
        self.proxy = self.loop.call(self._start)
        stack.callback(self.loop.call, self.proxy.close)

    def _start(self):
        ours, theirs = socket.socketpair()
        with theirs, socket.create_server(("127.0.0.1", 0)) as listener:
            self.address = listener.getsockname()
            socket.send_fds(theirs, [b"x"], [listener.fileno()])
        (started := proxy.NetworkProxy(ours)).admit(self)
        return started

    def may_connect(self):
        return True

    def config_now(self):
        return self._config

    def note_connection(self, connection):
        self.connections.append(connection)

    def client(self):
        return self._stack.enter_context(socket.create_connection(self.address, 30))

    def accept(self):
        server = self._stack.enter_context(self.site.accept()[0])
        server.settimeout(30)
        return server

    def get(self, tunnel=False, headers="", version="1.1"):
        """Send a GET. Return the client's socket, the server's, and the head that arrived."""
        client, target = self.client(), "/" if tunnel else f"http://{self.listed}/"
        if tunnel:
            client.sendall(f"CONNECT {self.listed} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
            assert b" 200 " in head_from(client)
        client.sendall(f"GET {target} HTTP/{version}\r\nHost: x\r\n{headers}\r\n".encode())
        server = self.accept()
        return client, server, head_from(server)

    def post(self, body, port=None):
        """Return the status of a POST by a client that reads nothing until it has sent it all."""
        client = http.client.HTTPConnection(*self.address, timeout=30)
        self._stack.callback(client.close)
        client.request("POST", f"http://127.0.0.1:{port or self.site.getsockname()[1]}/", body)
        with client.getresponse() as response:
            return response.status


@pytest.fixture
def network():
    with ExitStack() as stack:
        yield Network(stack)


def head_from(peer):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += (byte := peer.recv(1))
        assert byte, head
    return head


def all_from(peer):
    return b"".join(iter(partial(peer.recv, 65536), b""))


@contextmanager
def response_at(client):
    with http.client.HTTPResponse(client) as response:
        response.begin()
        yield response


def reset(peer):
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()


@pytest.mark.parametrize(("tunnel", "version"), [(False, "1.1"), (False, "1.0"), (True, "1.1")])
@pytest.mark.parametrize("end", ["closed", "reset", "the cell ends"])
def test_a_download_with_no_length_looks_whole_only_if_it_is(network, tunnel, version, end):
    client, server, _ = network.get(tunnel, version=version)
    server.sendall(NO_LENGTH)
    with response_at(client) as response:
        if end == "closed":
            server.close()
            assert len(response.read()) == 1000
            return
        if end == "reset":
            reset(server)
        else:
            network.loop.call(network.proxy.dismiss, network)
        with pytest.raises(ConnectionResetError):
            response.read()


@both_ways
def test_a_whole_response_arrives_although_a_reset_follows_it(network, tunnel):
    client, server, _ = network.get(tunnel)
    network.loop.call(lambda: (server.sendall(OK), reset(server)))  # The proxy cannot run between.
    with response_at(client) as response:
        assert response.read() == b"ok"


@both_ways
def test_a_server_learns_that_its_client_was_cut_off(network, tunnel):
    client, server, _ = network.get(tunnel, "Content-Length: 10\r\n")
    reset(client)
    with pytest.raises(ConnectionResetError):
        all_from(server)


def test_a_client_is_told_not_to_reuse_its_connection(network):
    def serve():
        for _ in range(20):
            head_from(server := network.accept())
            server.sendall(OK.replace(b"OK\r\n", b"OK\r\nConnection: keep-alive\r\n"))

    serving = network.pool.submit(serve)
    with httpx2.Client(proxy="http://{}:{}".format(*network.address), verify=False) as client:
        replies = [client.post(f"http://{network.listed}/") for _ in range(20)]
    assert {(reply.text, reply.headers["Connection"]) for reply in replies} == {("ok", "close")}
    serving.result()


def test_only_the_headers_of_one_connection_are_removed(network):
    kept = ["Hostname", "Host-Id", "Connection-Id", "Upgrade-Insecure-Requests", "Proxy-Id"]
    dropped = ["Keep-Alive", "Upgrade", "Proxy-Authorization", "Proxy-Connection", "Named"]
    lines = "".join(f"{name}: 0\r\n" for name in [*kept, *dropped, "Content-Length"])
    lines += "Connection: named, Content-Length\r\n"
    client, server, request = network.get(headers=lines)
    server.sendall(f"HTTP/1.1 200 OK\r\n{lines}\r\n".encode())
    for head in (request, head_from(client)):
        names = {line.partition(":")[0] for line in head.decode().split("\r\n")[1:-2]}
        assert names - {"Host"} == {*kept, "Content-Length", "Connection"}


@both_ways
def test_a_client_that_has_finished_sending_gets_its_response(network, tunnel):
    client, server, _ = network.get(tunnel)
    client.shutdown(socket.SHUT_WR)
    assert all_from(server) == b""
    server.sendall(OK)
    with response_at(client) as response:
        assert response.read() == b"ok"


def test_a_server_that_has_finished_sending_gets_the_rest_of_a_tunnel(network):
    client, server, _ = network.get(tunnel=True)
    server.shutdown(socket.SHUT_WR)
    assert all_from(client) == b""
    client.sendall(b"more")
    client.close()
    assert all_from(server) == b"more"


@both_ways
def test_a_half_closed_connection_does_not_stay_silent_for_ever(network, tunnel, monkeypatch):
    monkeypatch.setattr(relay, "HALF_CLOSED_SECONDS", 0.01)
    client, _, _ = network.get(tunnel)
    client.shutdown(socket.SHUT_WR)
    with pytest.raises(ConnectionResetError):
        all_from(client)


def test_an_early_answer_reaches_a_client_that_is_still_sending(network):
    with socket.create_server(("127.0.0.1", 0)) as unlisted:
        assert network.post(LARGE, unlisted.getsockname()[1]) == 403
    status = network.pool.submit(network.post, LARGE)
    head_from(server := network.accept())
    server.sendall(b"HTTP/1.1 413 Too large\r\nContent-Length: 0\r\n\r\n")
    all_from(server)
    assert status.result() == 413


def test_a_chunked_request_that_waits_for_leave_to_continue(network):
    client, server, _ = network.get(
        headers="Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n"
    )
    server.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    assert b" 100 " in head_from(client)
    client.sendall(body := b"2\r\nhi\r\n0\r\n\r\n")
    assert head_from(server) == body
    server.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + body)
    with response_at(client) as response:
        assert response.read() == b"hi"


def test_what_is_not_http_gets_an_error(network):
    client, server, _ = network.get()
    server.sendall(b"220 mail is ready\r\n\r\n")
    assert b" 502 " in head_from(client)
    (client := network.client()).sendall(b"hello\r\n\r\n")
    assert b" 400 " in head_from(client)


def test_connections_made_at_once_do_not_pass_the_limit(network, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 3)
    clients = [network.client() for _ in range(10)]
    for client in clients:
        client.sendall(f"CONNECT {network.listed} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
    statuses = sorted(int(head_from(client).split()[1]) for client in clients)
    assert (statuses, len(network.connections)) == ([200] * 3 + [403] * 7, 3)
