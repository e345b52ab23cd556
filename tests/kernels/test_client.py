"""The kernel's end of the RPC: under interrupts, lost connections, threads and forks."""

import asyncio
import socket
from unittest.mock import patch

import pytest
import zmq.asyncio

from hermes_kernel.channel import rpc, wire
from hermes_kernel.errors import ToolUnavailable


class FakeHost:
    """A ROUTER whose replies a test writes."""

    def __init__(self, path):
        self.endpoint = f"ipc://{path}"
        self.start()

    def start(self):
        self.context = zmq.asyncio.Context()
        self.socket = self.context.socket(zmq.ROUTER)
        self.socket.bind(self.endpoint)

    def stop(self):
        self.context.destroy(linger=0)

    async def take(self):
        """The next request's body, and the sender and id that `answer` needs."""
        sender, message = await asyncio.wait_for(self.socket.recv_multipart(), 30)
        return wire.unpack(message[wire.ID_BYTES :]), (sender, message[: wire.ID_BYTES])

    async def answer(self, key, value):
        await self.socket.send_multipart([key[0], key[1] + wire.pack({"ok": value})])

    async def echo(self):
        body, key = await self.take()
        await self.answer(key, body["op"])
        return key


@pytest.fixture
async def host(path):
    host = FakeHost(path)
    yield host
    host.stop()


@pytest.fixture
def client(path):
    client = rpc.Client()
    client.endpoint = f"ipc://{path}"
    yield client
    client._context.destroy(linger=0)


@pytest.fixture(params=["blocking", "awaited"])
def ask(request, client):
    """Starts a request, and returns a task for its value."""
    if request.param == "blocking":
        return lambda op: asyncio.create_task(asyncio.to_thread(client.request, op))
    return lambda op: asyncio.create_task(client.request_async(op))


async def test_open_calls_fail_with_their_connection_and_are_not_sent_again(host, ask):
    calls = [ask("old") for _ in range(3)]
    for _ in calls:
        await host.take()
    host.stop()
    host.start()
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert [(type(each), each.may_have_run) for each in errors] == [(ToolUnavailable, True)] * 3
    later = ask("new")
    await host.echo()
    assert (await later, await host.socket.poll(0)) == ("new", 0)


async def test_a_connection_that_was_lost_while_idle_fails_one_call(host, ask):
    await asyncio.gather(ask("first"), host.echo())
    host.stop()
    host.start()
    with pytest.raises(ToolUnavailable):
        await ask("second")
    assert (await asyncio.gather(ask("third"), host.echo()))[0] == "third"


async def test_a_caller_that_was_busy_still_learns_that_its_connection_was_lost(host, client):
    with client.exchange() as exchange:
        exchange.send("old", {})
        await host.take()
        host.stop()
        host.start()
        with host.socket.get_monitor_socket(zmq.EVENT_ACCEPTED) as connections:
            has_reconnected = await connections.poll(500)  # libzmq would do so within 200 ms.
            host.socket.disable_monitor()
        assert not has_reconnected
        _, reply = exchange.receive()
    assert reply["error"]["may_have_run"] is True


async def test_with_no_host_a_call_fails_at_once_and_has_not_run(ask):
    with pytest.raises(ToolUnavailable) as failure:
        await ask("first")
    assert failure.value.may_have_run is False


async def test_a_caller_that_a_full_relay_turns_away_tries_again(path, client):
    with socket.socket(socket.AF_UNIX) as relay:
        relay.bind(str(path))
        relay.listen()
        call = asyncio.create_task(asyncio.to_thread(client.request, "first"))
        connection, _ = await asyncio.to_thread(relay.accept)
        host = FakeHost(path)
        connection.close()
    await host.echo()
    assert await call == "first"
    host.stop()


async def test_an_interrupted_caller_cancels_each_request_and_drops_late_replies(host, client):
    def interrupted():
        with pytest.raises(KeyboardInterrupt), client.exchange() as exchange:  # noqa: PT012
            exchange.send("one", {})
            exchange.send("two", {})
            raise KeyboardInterrupt
        return client.request("three")

    call = asyncio.create_task(asyncio.to_thread(interrupted))
    bodies, keys = zip(*[await host.take() for _ in range(5)], strict=True)
    assert [body["op"] for body in bodies] == ["one", "two", "cancel", "cancel", "three"]
    assert keys[:2] == keys[2:4]
    for key, value in zip(keys[2:], ["late", "late", "its own"], strict=True):
        await host.answer(key, value)
    assert await call == "its own"


async def test_a_cancelled_task_cancels_only_its_own_request(host, client):
    first, second = (asyncio.create_task(client.request_async(op)) for op in ("one", "two"))
    (_, first_key), (_, second_key) = await host.take(), await host.take()
    first.cancel()
    assert await host.take() == ({"op": "cancel"}, first_key)
    await host.answer(first_key, "late")
    await host.answer(second_key, "its own")
    assert await second == "its own"


async def test_no_task_waits_for_a_reply_that_an_interrupt_lost(host, client):
    class Interrupt(BaseException):
        """A real KeyboardInterrupt would stop the test's event loop."""

    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    call = asyncio.create_task(client.request_async("one"))
    _, key = await host.take()
    with patch.object(wire, "unpack", side_effect=Interrupt):
        await host.answer(key, "lost")
        with pytest.raises(ToolUnavailable) as failure:
            await asyncio.wait_for(call, 30)
    assert failure.value.may_have_run is True


async def test_each_thread_has_a_socket_to_itself_and_later_threads_reuse_them(host, client):
    senders = []
    for _ in range(2):
        names = [f"op{number}" for number in range(4)]
        calls = asyncio.gather(*(asyncio.to_thread(client.request, name) for name in names))
        requests = [await host.take() for _ in names]
        for body, key in reversed(requests):
            await host.answer(key, body["op"])
        assert await calls == names
        senders.append({key[0] for _, key in requests})
    assert (len(senders[0]), senders[0]) == (4, senders[1])


async def test_many_tasks_share_one_socket_and_none_misses_its_reply(host, client):
    names = [f"op{number}" for number in range(1000)]
    calls = asyncio.gather(*map(client.request_async, names))
    senders = {(await host.echo())[0] for _ in names}
    assert (await calls, len(senders)) == (names, 1)


async def test_forked_children_call_and_leave_their_parents_sockets_alone(rig, server):
    code = """
import gc, os, warnings
from hermes_kernel.channel import rpc, wire
tools.s.f()
with rpc.host.exchange() as exchange:
    exchange.send("budget", {})
    tools.s.f()  # So that there is an idle socket too.
    if pid := os.fork():
        _, status = os.waitpid(pid, 0)
        _, reply = exchange.receive()
if not pid:
    with warnings.catch_warnings(record=True, action="always") as caught:
        del exchange
        gc.collect()
        os._exit(len(caught) + tools.s.f(n=7)["arguments"]["n"])
os.waitstatus_to_exitcode(status), list(reply), tools.s.f(n=8)["arguments"]"""
    assert await rig.value(code) == (7, ["ok"], {"n": 8})


async def test_interrupts_at_any_moment_spoil_no_later_call(rig, server):
    """A timer raises KeyboardInterrupt at a different point of each call."""
    rig.configure(max_tool_calls=10_000)
    code = """
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
f, interrupts, later = tools.s.f, 0, []
for n in range(100):
    try:
        signal.setitimer(signal.ITIMER_REAL, (1 + n * n / 5) / 1e6)
        while True:
            f(n=-1)
    except KeyboardInterrupt:
        interrupts += 1
    later.append(f(n=n)["arguments"]["n"])
interrupts, later"""
    assert await rig.value(code) == (100, list(range(100)))


@pytest.mark.shared_kernel
async def test_a_cell_may_mock_the_clock_and_the_socket_module(rig, server):
    code = """
from unittest.mock import patch
with patch("time.perf_counter"), patch("time.monotonic"), patch("time.time"):
    with patch("socket.socket"), patch("select.poll"):
        value = tools.s.f(n=1)["arguments"]
value"""
    assert await rig.value(code) == {"n": 1}
