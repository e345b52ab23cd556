"""The host's end of a link, against a relay that sends whatever it likes."""

import asyncio
import os
import socket
from contextlib import asynccontextmanager, suppress

import psutil
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from hermes_host.launchers.remote.stream import MAX_BACKLOG_BYTES, MAX_NOISE_BYTES, RelayStream
from hermes_kernel.relay import frames, tunnels
from hermes_kernel.relay.frames import MARKER, Decoder, Kind, ProtocolError, encode
from tests.remote_machines import short_folder
from tests.support import mentions, until

GREETING = MARKER + encode(Kind.REPORT, 0, b"{}")
OPEN = encode(Kind.OPEN, 1, b"rpc")

numbers = st.integers(0, 3) | st.integers(0, 2**32 - 1)
payloads = st.sampled_from([b"rpc", b"../rpc", b"x" * 200_000]) | st.binary(max_size=20)
any_frames = st.tuples(st.sampled_from(Kind), numbers, payloads)
# Most random frames end the link at once, so these keep it going.
likely_frames = st.one_of(
    st.tuples(st.just(Kind.OPEN), st.integers(1, 50), st.just(b"rpc")),
    st.tuples(st.sampled_from([Kind.DATA, Kind.OUTPUT, Kind.CLOSE]), st.integers(1, 2), payloads),
)
pieces = st.lists(likely_frames.map(lambda frame: encode(*frame)), max_size=12).flatmap(
    lambda likely: st.lists(
        any_frames.map(lambda frame: encode(*frame)) | st.binary(max_size=30), max_size=4
    ).map(lambda wild: [OPEN, *likely, *wild])
)
cuts = st.lists(st.integers(0, 300), max_size=8).map(sorted)


def fuzz(examples):
    options = settings(max_examples=examples, deadline=None, database=None)
    return lambda test: seed(7)(options(test))


def cut(data, places):
    return [data[start:end] for start, end in zip([0, *places], [*places, None], strict=True)]


class Bench:
    """A link whose one channel is a socket that nobody reads, unless the test does."""

    def __init__(self, folder):
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(f"{folder}/rpc")
        self.listener.listen(2 * tunnels.MAX_CONNECTIONS)
        (source, self.to_host), (self.from_host, sink) = os.pipe(), os.pipe()
        os.set_blocking(self.from_host, False)
        self.output = []
        endpoints = {"rpc": f"ipc://{folder}/rpc"}
        self.link = RelayStream(source, sink, endpoints, lambda *part: self.output.append(part))
        self._decoder = Decoder()

    def answers(self):
        with suppress(BlockingIOError):
            return list(self._decoder.feed(os.read(self.from_host, 1 << 20)))
        return []

    @property
    def fault(self):
        return self.link.ended.done() and self.link.ended.result()


@asynccontextmanager
async def bench():
    with short_folder() as folder:
        made = Bench(folder)
        try:
            yield made
        finally:
            made.link.close()
            made.listener.close()
            os.close(made.to_host)
            os.close(made.from_host)


@fuzz(200)
@given(st.lists(any_frames, max_size=8), cuts)
def test_frames_come_out_as_they_went_in_however_the_stream_is_cut(sent, places):
    decoder, stream = Decoder(), b"".join(encode(*frame) for frame in sent)
    assert [frame for part in cut(stream, places) for frame in decoder.feed(part)] == sent


@fuzz(300)
@given(st.binary(max_size=64), cuts)
def test_any_bytes_give_frames_that_spell_them_or_a_protocol_error(stream, places):
    decoder, decoded = Decoder(), b""
    with suppress(ProtocolError):
        for part in cut(stream, places):
            for frame in decoder.feed(part):
                decoded += encode(*frame)
    assert stream.startswith(decoded)


@fuzz(300)
@given(st.binary(max_size=20), pieces, cuts, st.booleans())
def test_no_stream_raises_leaks_or_is_read_differently_when_cut(noise, parts, places, paused):
    async def outcome(chunks):
        escaped = []
        asyncio.get_running_loop().set_exception_handler(lambda _, news: escaped.append(news))
        descriptors = psutil.Process().num_fds()
        async with bench() as rig:
            if paused:
                rig.link.pause_output()
            for chunk in chunks:
                rig.link.feed(chunk)
                await asyncio.sleep(0)
            status = rig.link.status.done() and rig.link.status.result()
            fault = rig.fault
        assert escaped == []
        # libzmq's own thread may still be closing the sockets of an earlier test.
        assert psutil.Process().num_fds() <= descriptors
        assert not fault or mentions(fault, "relay")
        assert -256 <= status < 256
        return rig.output, status

    stream = noise + GREETING + b"".join(parts)
    assert asyncio.run(outcome(cut(stream, places))) == asyncio.run(outcome([stream]))


@pytest.mark.parametrize(
    ("sent", "fault"),
    [
        (b"x" * (MAX_NOISE_BYTES + 1), "text"),
        (MARKER + OPEN, "OPEN report"),
        (GREETING + b"\x05\0\0\0\1\xff\xff\xff\xff", "4,294,967,295"),
        (GREETING + b"\xff" * 9, "kind"),
        (GREETING + encode(Kind.REPORT), "REPORT"),
        (GREETING + encode(Kind.OPEN, 1, b"/etc/rpc"), "OPEN"),
        (GREETING + OPEN + OPEN, "open"),
        (GREETING + OPEN + encode(Kind.CREDIT, 1), "sent"),
        (GREETING + OPEN + encode(Kind.DATA, 1, bytes(tunnels.WINDOW)) * 4, "data"),
        (GREETING + encode(Kind.OUTPUT, 1, bytes(1 << 20)) * 9, "output"),
        (GREETING + encode(Kind.OUTPUT, 1) * 70_000, "output"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_relay_that_passes_a_limit_loses_its_link(sent, fault):
    async with bench() as rig:
        rig.link.pause_output()
        rig.link.feed(sent)
        assert mentions(rig.fault, *fault.split())


async def test_connections_are_limited_and_so_are_answers_that_nobody_reads(monkeypatch):
    monkeypatch.setattr(tunnels, "MAX_CONNECTIONS", 8)
    async with bench() as rig:
        rig.link.feed(GREETING + b"".join(encode(Kind.OPEN, n, b"rpc") for n in range(10)))
        assert rig.answers() == [(Kind.CLOSE, 8, b""), (Kind.CLOSE, 9, b"")]
        assert not rig.fault
        rig.link.outlet.write(bytes(MAX_BACKLOG_BYTES))
        rig.link.feed(encode(Kind.OPEN, 10, b"rpc") * 10_000)
        assert mentions(rig.fault, "relay")


async def test_a_connection_waits_for_credit_and_a_stuck_one_holds_up_no_other():
    async with bench() as rig:
        rig.link.feed(GREETING + OPEN + encode(Kind.OPEN, 2, b"rpc"))
        with rig.listener.accept()[0] as busy, rig.listener.accept()[0] as quiet:
            busy.setblocking(False)
            flood = asyncio.create_task(
                asyncio.get_running_loop().sock_sendall(busy, bytes(4 * tunnels.WINDOW))
            )
            received = {1: 0, 2: 0}

            def has_received(expected):
                for _, number, payload in rig.answers():
                    received[number] += len(payload)
                return received == expected

            await until(lambda: has_received({1: tunnels.WINDOW, 2: 0}))
            quiet.send(b"hello")
            await until(lambda: has_received({1: tunnels.WINDOW, 2: 5}))
            rig.link.feed(encode(Kind.CREDIT, 1))
            await until(lambda: has_received({1: tunnels.WINDOW * 5 // 4, 2: 5}))
            flood.cancel()
            await asyncio.wait([flood])

            # What came before a CLOSE is still delivered.
            rig.link.feed(encode(Kind.DATA, 2, b"y" * tunnels.WINDOW) + encode(Kind.CLOSE, 2))
            with quiet.makefile("rb") as file:
                assert await asyncio.to_thread(file.read) == b"y" * tunnels.WINDOW


async def test_paused_output_is_held_and_earns_no_credit_until_it_is_drained():
    async with bench() as rig:
        rig.link.pause_output()
        part = b"o" * frames.OUTPUT_WINDOW
        rig.link.feed(GREETING + encode(Kind.OUTPUT, 1, part) + encode(Kind.OUTPUT, 2, b"e"))
        assert (rig.output, rig.answers()) == ([], [])
        rig.link.drain_output()
        assert rig.output == [("stdout", part), ("stderr", b"e")]
        assert rig.answers() == [(Kind.TAKEN, len(part) + 1 + 2 * frames.OUTPUT_OVERHEAD, b"")]
