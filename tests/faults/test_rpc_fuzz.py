"""Fuzzes the RPC decoder, and behind it a real host. FUZZ_EXAMPLES sets the length."""

import os
import random
from typing import get_args

import msgpack
import pytest

from hermes_host.kernels import messages
from hermes_kernel.channel import wire
from hermes_kernel.errors import BadRequest

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 20_000))
TICKET = "t" * 32
ODD_VALUES = [
    *(None, True, 0, 1, -1, 2**63, 2**64 - 1, 10**30, -(10**5000), 1.5, float("nan")),
    *("", "s", "s/f", "f", "mcp__s__f", "tools.s.f", "/", "..", "\0", "\ud800", "{0}", "%s", "*"),
    *("x" * 5000, "text/plain", "info", b"", b"\xff", [], ["s", "f"], ["s", ""], [["s"], 1], {}),
    *({"value": 1}, {"": {}}, {b"k": 1}, {"value": b"x"}, {"image/png": 5}, {"text/plain": [1]}),
    *(msgpack.Timestamp(1), {"value": msgpack.Timestamp(1)}, wire.Unsendable("no")),
    msgpack.ExtType(1, b""),
]
# The first bytes of msgpack's long and nested forms, with lengths that promise much.
ODD_BYTES = [
    *(b"\xc1", b"\xc6\xff\xff\xff\xff", b"\xdb\x7f\xff\xff\xff", b"\xdd\x00\xff\xff\xff"),
    *(b"\xdf\x00\xff\xff\xff", b"\xc7\xff\x01", b"\xd6\xff", b"\xd7\xff" + b"\xff" * 8),
    *(b"\x91" * 600, b"\x81\xa1k" * 600, b"\x91" * 2000, b"\xa2\xed\xa0", b"\x81\x90"),
]


def well_formed(kind, chance):
    """Made from the request's own fields, so that a new request is fuzzed from its first day."""
    body = {"ticket": TICKET}
    for name, field in kind.model_fields.items():
        if name != "ticket" and (field.is_required() or chance.random() < 0.5):
            body[name] = chance.choice(FITTING[kind, name])
    return body


def fitting_values(kind, name):
    def fits(value):
        try:
            kind.model_validate({name: value})
        except ValueError as error:
            return all(name not in found["loc"] for found in error.errors())
        return True

    literals = [each for each in get_args(kind.model_fields[name].annotation) if type(each) is str]
    return literals or [value for value in ODD_VALUES if fits(value)] or ODD_VALUES


KINDS = get_args(messages.Request)
FITTING = {(kind, name): fitting_values(kind, name) for kind in KINDS for name in kind.model_fields}


def bodies(seed, count):
    chance = random.Random(seed)
    for _ in range(count):
        body = well_formed(chance.choice(KINDS), chance)
        if chance.random() < 0.3:
            body[chance.choice([*body, "other"])] = chance.choice(ODD_VALUES)
        data = bytearray(wire.pack(body))
        for _ in range(chance.choice([0, 0, 0, 1, 1, 3])):
            at = chance.randrange(len(data) + 1)
            patch = chance.choice([b"", chance.randbytes(1), chance.choice(ODD_BYTES)])
            data[at : at + chance.choice([0, 1, 1, 4, len(data)])] = patch
        yield bytes(data)


def test_any_bytes_give_a_request_or_a_short_refusal():
    accepted, refusals = set(), set()
    for body in bodies("decoder", EXAMPLES):
        try:
            accepted.add(type(messages.parse(memoryview(body))))
        except BadRequest as refusal:
            refusals.add(str(refusal))
    assert accepted == set(KINDS)
    assert len(refusals) > len(KINDS)
    assert max(map(len, refusals)) < 300


@pytest.mark.slow
@pytest.mark.timeout(3600)
async def test_a_host_answers_every_message_and_goes_on_serving(rig, server, caplog):
    """The messages carry the live ticket, so those that are well formed reach their handlers."""
    rig.configure(max_tool_calls=EXAMPLES, timeout=3600)
    sent = [body for body in bodies("host", EXAMPLES // 5) if not is_left_out(body)]
    call = {"op": "call", "ticket": TICKET, "arguments": {}}  # Chance alone may give no such pair.
    sent += [bytes(wire.pack(call | {"target": target})) for target in ("s/f", "s/w")]
    (rig.workspace / "bodies").write_bytes(msgpack.packb(sent))
    kinds = await rig.value(f"""
import msgpack, zmq
from hermes_kernel.channel import rpc, tickets, wire
kinds = set()
with zmq.Context.instance().socket(zmq.DEALER) as socket, open("bodies", "rb") as file:
    socket.connect(rpc.host.endpoint)
    for number, body in enumerate(msgpack.unpackb(file.read())):
        body = body.replace(b"{TICKET}", tickets.current.get().encode())
        socket.send(number.to_bytes(8) + body)
        reply = socket.recv()
        assert reply[:8] == number.to_bytes(8)
        kinds.add(wire.unpack(reply[8:]).get("error", dict(kind="ok"))["kind"])
kinds""")
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
    assert kinds >= {"ok", "BadRequest", "ToolDenied", "InvalidArguments"}
    assert set(server.calls) == {"f"}
    assert await rig.value("tools.s.f()['tool']") == "f"


def is_left_out(body):
    """A cancellation gets no answer, and an installation would go to a package registry."""
    try:
        return isinstance(messages.parse(memoryview(body)), messages.Cancel | messages.Install)
    except BadRequest:
        return False
