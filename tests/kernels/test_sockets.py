"""The host's sockets, with plain pyzmq sockets in place of a kernel's."""

import asyncio
import resource
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing

import pytest
import zmq.asyncio

from hermes_host.kernels import sockets
from hermes_host.kernels.rpc import MAX_OPEN_REQUESTS
from hermes_host.kernels.sockets import LoopSocket
from hermes_kernel.channel import wire
from tests.support import until

SIZES = [0, 1, 255, 256, 65_535, 65_536, 3_000_000]


@pytest.fixture
async def bind(path):
    with ExitStack() as stack:
        yield lambda kind, hear: stack.enter_context(closing(LoopSocket(kind, path, hear)))


@pytest.fixture
async def connect():
    context, peers = zmq.asyncio.Context(), []

    def connect(ours, kind=zmq.DEALER, **options):
        peers.append(peer := context.socket(kind))
        for name, value in options.items():
            setattr(peer, name, value)
        peer.connect(ours.endpoint)
        return peer

    yield connect
    context.destroy(linger=0)


async def test_messages_for_a_kernel_that_has_not_connected_are_kept_in_order(bind, connect):
    heard = asyncio.Queue()
    ours = bind(zmq.DEALER, heard.put_nowait)
    messages = [[b"x" * size for size in SIZES], [b"second"], [b"third"]]
    for message in messages:
        ours.send(message)
    peer = connect(ours, zmq.ROUTER)
    for message in messages:
        await peer.send_multipart(await peer.recv_multipart())
        assert await heard.get() == message


async def test_a_frame_over_the_limit_ends_its_senders_connection(bind, connect, monkeypatch):
    monkeypatch.setattr(sockets, "MAX_MESSAGE_BYTES", 1000)
    heard = asyncio.Queue()
    ours = bind(zmq.ROUTER, heard.put_nowait)
    peer = connect(ours)
    with peer.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        await peer.send(bytes(1001))
        await monitor.recv_multipart()
        peer.disable_monitor()
    await connect(ours).send(b"next")
    assert (await heard.get())[1:] == [b"next"]


@pytest.mark.parametrize(
    "frames",
    [[bytes(501)] * 2, [bytes(600)] * 2 + [b"small"], [b""] * (2 * sockets.MAX_FRAMES + 1)],
)
async def test_a_message_over_the_limit_in_total_is_dropped_whole(
    bind, connect, monkeypatch, frames
):
    monkeypatch.setattr(sockets, "MAX_MESSAGE_BYTES", 1000)
    heard = asyncio.Queue()
    peer = connect(bind(zmq.DEALER, heard.put_nowait))
    await peer.send_multipart(frames)
    await peer.send_multipart([bytes(500)] * 2)
    assert await heard.get() == [bytes(500)] * 2


async def test_a_message_is_heard_though_a_send_consumed_its_signal(bind, connect):
    heard = asyncio.Queue()
    ours = bind(zmq.DEALER, heard.put_nowait)
    peer = connect(ours)
    await peer.send(b"connected")
    await heard.get()
    await until(lambda: not ours._is_scheduled)
    peer.send(b"question").result()
    assert ours._socket.poll(30_000)  # This consumes the signal, as a send may.
    ours.send([b"anything"])
    assert await asyncio.wait_for(heard.get(), 30) == [b"question"]


async def test_a_flood_leaves_other_work_its_turns(bind, connect, monkeypatch):
    monkeypatch.setattr(sockets, "_MAX_UNREAD_MESSAGES", 1000)
    turn, heard = 0, Counter()
    peer = connect(bind(zmq.ROUTER, lambda _: heard.update([turn])))
    for _ in range(500):
        peer.send(b"").result()
    while heard.total() < 500:
        turn += 1
        await asyncio.sleep(0)
    assert max(heard.values()) <= sockets.MESSAGES_A_TURN


async def test_a_receiver_that_fails_still_gets_the_later_messages(bind, connect):
    def hear(frames):
        heard.append(frames)
        raise ValueError

    heard, failures = [], []
    asyncio.get_running_loop().set_exception_handler(lambda _, failure: failures.append(failure))
    peer = connect(bind(zmq.DEALER, hear))
    for _ in range(5):
        peer.send(b"").result()
    await until(lambda: len(heard) == len(failures) == 5)


async def test_a_pause_delivers_nothing_makes_the_sender_wait_and_loses_nothing(bind, connect):
    def hear(frames):
        heard.append(int(frames[1]))
        if len(heard) == 3:
            ours.pause()

    heard, sent = [], 0
    ours = bind(zmq.ROUTER, hear)
    peer = connect(ours, sndhwm=1)
    while sent < 200 and (len(heard) < 3 or await peer.poll(200, zmq.POLLOUT)):
        await peer.send_multipart([b"%d" % sent, bytes(1_000_000)])
        sent += 1
    assert (heard, sent < 30) == ([0, 1, 2], True)
    ours.resume()
    await until(lambda: heard == list(range(sent)))


async def test_no_reply_is_dropped_while_a_peer_is_slow_to_read(bind, connect):
    heard = asyncio.Queue()
    ours = bind(zmq.ROUTER, heard.put_nowait)
    peer = connect(ours, rcvhwm=1)
    await peer.send(b"")
    name, _ = await heard.get()
    # As many as can be open, and as many again that were held back for an interrupt.
    replies = [b"%10000d" % number for number in range(2 * MAX_OPEN_REQUESTS)]
    for reply in replies:
        ours.send([name, reply])
    assert [await asyncio.wait_for(peer.recv(), 30) for _ in replies] == replies


async def test_there_are_sockets_for_more_kernels_than_zeromq_allows_by_default(path, connect):
    count = 3 * 400
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 3 * count), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        heard = asyncio.Queue()
        for number in range(count):
            last = LoopSocket(zmq.DEALER, path.with_name(str(number)), heard.put_nowait)
            stack.callback(last.close)
        await connect(last).send(b"hello")
        assert await heard.get() == [b"hello"]
    assert zmq.Context.instance().get(zmq.MAX_SOCKETS) == 1023


async def test_a_path_that_cannot_be_bound_raises_oserror(path):
    with pytest.raises(FileNotFoundError):
        LoopSocket(zmq.ROUTER, path / "missing", print)


def test_a_forked_child_of_the_host_binds_sockets_of_its_own(path):
    program = f"""
import asyncio, os, zmq
from hermes_host.kernels.sockets import LoopSocket

async def hear(word):
    heard = asyncio.Queue()
    ours = LoopSocket(zmq.DEALER, "{path}" + word, heard.put_nowait)
    with zmq.Context() as context, context.socket(zmq.DEALER) as peer:
        peer.connect(ours.endpoint)
        peer.send_string(word)
        print((await asyncio.wait_for(heard.get(), 30))[0].decode(), flush=True)
    ours.close()

asyncio.run(hear("before"))
if not os.fork():
    asyncio.run(hear("child"))
    os._exit(0)
os.wait()
asyncio.run(hear("after"))
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.split() == ["before", "child", "after"]


@pytest.mark.slow
def test_sessions_are_refused_before_the_host_runs_out_of_descriptors(rig):
    """Otherwise libzmq would abort the process."""
    program = f"""
import asyncio, resource
from hermes_host import Host

async def main():
    async with Host("{rig.path}") as host:
        sessions = [await host.session() for _ in range(14)]
        results = await asyncio.gather(*(session.execute("1") for session in sessions))
        print({{(each.status, "ulimit -n" in (each.error or "")) for each in results}})

resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
asyncio.run(main())
"""
    rig.configure(max_sessions=20)
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert eval(output) == {("success", False), ("error", True)}


@pytest.mark.parametrize("text", ["short", "x" * 100_000, "\ud800"], ids=len)
def test_a_packed_message_is_its_id_and_then_its_body(text):
    request_id = bytes(range(wire.ID_BYTES))
    assert wire.pack_message(request_id, {"ok": text}) == request_id + wire.pack({"ok": text})
