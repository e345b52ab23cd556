"""Hostile RPC messages get an error, and leave the host serving."""

from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_host.kernels import messages
from hermes_kernel.channel import wire
from hermes_kernel.errors import BadRequest
from tests.support import numbers


@pytest.mark.shared_kernel
async def test_malformed_and_oversized_messages_get_an_error(rig, server):
    code = r"""
import msgpack, pickle
ID, pack = b"12345678", msgpack.packb
hostile = [
    [b""], [b"\x01"], [ID], [ID + b"\xc1"], [ID + pack({"op": "budget"})[:-2]],
    [ID + pack({"op": "budget"}) + b"more"], [ID, pack({"op": "budget"})],
    [ID + pack([1, 2])], [ID + pack({})], [ID + pack({1: 2})], [ID + pack({"op": "open_cell"})],
    [ID + pack({"op": ["call"]})], [ID + pack({"op": "call"})],
    [ID + pack({"op": "call", "target": ["s"], "arguments": {}})],
    [ID + pack({"op": "call", "target": "s/f", "arguments": {}, "ticket": 5})],
    [ID + pack({"op": "afford", "target": "s/f", "count": -5})],
    [ID + pack({"op": "stub", "name": "x" * 10**6})],
    [ID + pack({"op": "stub", "name": "\ud800"}, unicode_errors="surrogatepass")],
    [ID + pack({"op": "display", "data": msgpack.ExtType(9, b"")})],
    [ID + b"\x91" * 100_000], [ID + b"\xdd\xff\xff\xff\xff"], [ID + pickle.dumps(print)],
    [ID + pack({"op": "call", "target": "s/f", "arguments": {"x": "x" * 40_000_000}})],
]
[raw_send(*frames)["error"]["kind"] for frames in hostile]"""
    assert await rig.value(code) == ["BadRequest"] * 23
    assert server.calls == []
    assert await rig.value("raw_call('s/f')") == "sent"


@pytest.mark.shared_kernel
async def test_a_reply_that_cannot_be_read_is_logged_and_ends_its_cell(rig, caplog):
    spoils_the_next_reply = """
session = get_ipython().kernel.session
def pack(part, real=session.pack):
    if "execution_count" in part and "status" in part:
        session.pack = real
        return b"[1"
    return real(part)
session.pack = pack
"""
    result = await rig.run(spoils_the_next_reply, timeout=30)
    assert (result.status, result.error_kind) == ("error", "exception")
    assert [r.levelname for r in caplog.records if r.name == "hermes_host.kernels"] == ["WARNING"]
    assert await rig.value("1 + 1") == 2


async def test_a_message_with_no_ticket_or_a_forged_one_is_refused(rig, server):
    code = "{raw_call('s/f', ticket=ticket) for ticket in (None, '', '0' * 32)}"
    assert await rig.value(code) == {"cell_ended"}
    assert server.calls == []


async def test_a_message_too_large_to_take_in_costs_only_its_senders_connection(rig, server):
    code = """
import zmq
from hermes_kernel.channel import rpc
with zmq.Context.instance().socket(zmq.DEALER) as socket:
    socket.linger = 0
    with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        socket.connect(rpc.host.endpoint)
        socket.send(bytes(70_000_000))
        monitor.recv_multipart()
        socket.disable_monitor()
raw_call("s/f")"""
    assert await rig.value(code) == "sent"


async def test_junk_on_the_jupyter_channels_is_ignored(rig):
    code = """
kernel = get_ipython().kernel
stream = kernel.shell_stream
[sender] = kernel._parent_ident["shell"]
stream.send_multipart([sender, b"junk"])
stream.send_multipart([sender, b"<IDS|MSG>", b"bad signature", b"{}", b"{}", b"{}", b"{}"])
kernel.session.send(stream, "execute_reply", {"status": "ok"}, {"msg_id": "none"}, ident=sender)
'the real reply'"""
    assert await rig.value(code) == "the real reply"


@pytest.mark.parametrize(
    ("spoil", "is_taken"),
    [
        ("pass", True),
        ("session.key = b'another key'", False),
        ("message['header']['dates'] = ['2026-01-01T00:00:00Z'] * 1000", False),
    ],
)
async def test_a_reply_needs_its_signature_and_headers_of_a_normal_size(rig, spoil, is_taken):
    code = f"""
kernel = get_ipython().kernel
session = kernel.session.clone()
content = {{"status": "ok", "is_early": True}}
message = session.msg("execute_reply", content, kernel.get_parent("shell"))
{spoil}
session.send(kernel.shell_stream.socket, message, ident=kernel._parent_ident["shell"])"""
    await rig.run("pass")
    kernel = (await rig.session())._supervisor.kernel
    with closing(kernel.execute(code, {"hermes_ticket": "t"})) as request:
        await request.ends_before()
    assert (request.reply["status"], "is_early" in request.reply) == ("ok", is_taken)
    assert kernel._jupyter.digest_history == set()


@pytest.mark.shared_kernel
async def test_a_flood_of_refused_calls_is_recorded_only_in_part(rig, server):
    await rig.value("w = tools.s.w")
    result = await rig.run("for _ in range(1100): attempt(w)\ntools.s.f()")
    assert [call.outcome for call in result.calls] == ["denied"] * 1000 + ["ok"]
    assert 1000 in numbers(result.warning)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)
fields = st.sampled_from(["ticket", "target", "arguments", "name", "count", "data", "server"])
requests = st.builds(
    lambda op, rest: wire.pack({"op": op, **rest}),
    st.sampled_from(["call", "afford", "stub", "display", "names"]) | values,
    st.dictionaries(fields, values),
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.binary() | requests)
def test_any_bytes_give_a_request_or_a_short_refusal(body):
    try:
        outcome = messages.parse(memoryview(body))
    except BadRequest as refusal:
        outcome = str(refusal)
    assert isinstance(outcome, messages.Request) or len(outcome) < 300


@pytest.mark.slow
def test_a_message_of_very_many_values_is_refused_before_they_are_all_made():
    def parse(value):
        body = wire.pack({"op": "call", "target": "s/f", "arguments": {"x": value}})
        return messages.parse(memoryview(body))

    assert len(parse([[0] * 9] * 199_000).arguments["x"]) == 199_000
    for value in ([[]] * 2_000_001, [[0] * 1000] * 2001, [{"a": 0}] * 1_000_001):
        with pytest.raises(BadRequest, match="2,000,000 values"):
            parse(value)
