"""`inputs=` and `get`, and the form in which their values cross."""

import asyncio
import datetime as dt
import decimal
import gc
import random
import tracemalloc
import uuid
from collections import Counter
from zoneinfo import ZoneInfo

import msgpack
import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pytest

from hermes_host import NotFound, SessionError
from hermes_host.kernels.connection import KernelConnection
from hermes_kernel.codec import frames
from hermes_kernel.codec import variables as codec
from hermes_kernel.codec.encoder import tagged
from hermes_kernel.codec.errors import UnsupportedValue
from tests.support import until

PARIS = ZoneInfo("Europe/Paris")
COLUMNS = {
    "numbers": [1.5, np.nan, 3],
    "flags": [True, False, True],
    "text": ["é", None, ""],
    "python text": pd.array(["a", None, "c"], dtype="string[python]"),
    "objects": [{"a": (1, 2)}, dt.date(2026, 1, 2), pd.NA],
    "money": [decimal.Decimal("1.10"), None, decimal.Decimal(3)],
    "ids": [uuid.UUID(int=1), None, uuid.UUID(int=2)],
    "masked": pd.array([1, None, 2**60], dtype="Int64"),
    "masked flags": pd.array([True, None, False]),
    "kinds": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True),
    "bins": pd.cut([1, 5, 9], 2),
    "moments": pd.to_datetime(["2026-01-01", None, "2026-03-01"]),
    "zoned": pd.date_range("2026-03-28", periods=3, tz=PARIS),
    "offset": pd.date_range("2026-03-28", periods=3, tz="UTC"),
    "spans": pd.to_timedelta([1, None, 3], "s"),
    "months": pd.period_range("2026-01", periods=3, freq="M"),
    "arrow": pd.array([1, None, 3], dtype="int32[pyarrow]"),
    "arrow dates": pd.array([dt.date(2026, 1, 1), None, None], dtype="date32[pyarrow]"),
}
FRAME = pd.DataFrame(COLUMNS)
MONEY = decimal.Decimal("1.10")
ARROW = [
    pa.array([1, None, 2**60], pa.timestamp("ns", "Europe/Paris")),
    pa.array([1, None, 3], pa.time64("ns")),
    pa.array([1.5, None, float("inf")]),
    pa.array([True, None, False]),
    pa.array([None] * 3),
    pa.array([MONEY, None, -MONEY], pa.decimal128(9, 2)),
    pa.array([MONEY, None, -MONEY], pa.decimal256(50, 2)),
    pa.array([b"ab", None, b"cd"], pa.binary(2)),
    pa.array([bytes(16), None, b"x" * 16], pa.uuid()),
    pa.array(["{}", None, "1"], pa.json_()),
    pa.array([[1, None], None, []], pa.list_(pa.field("element", pa.int16()))),
    pa.array([[["a"]], None, [None, ["é", "b"]]], pa.large_list(pa.list_(pa.string()))),
    pa.array([[1, 2], None, [3, 4]], pa.list_(pa.float32(), 2)),
    pa.array([{"a": [MONEY], "b": "x"}, None, {"a": None, "b": "y"}]),
    pa.array([[("a", 1)], None, [("b", None), ("c", 3)]], pa.map_(pa.string(), pa.int8())),
    pa.DictionaryArray.from_arrays(pa.array([1, None, 0]), pa.array(["b", "a"]), ordered=True),
]
ARROW_FRAME = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, ARROW))))


def encoded(value):
    parts = codec.encode({"v": value}, 2**40)
    (data := codec.allocate(parts.size))[:] = b"".join(parts.chunks())
    return data


def crossed(value):
    return codec.decode(encoded(value))["v"]


@pytest.mark.parametrize(
    "value",
    [
        {"a": [1, 2.5, None, True, "\ud800"], 1: (b"x", ()), None: -(2**80)},
        b"x" * 5_000_000,
        [dt.date(2026, 1, 2), dt.time(1, 2), dt.timedelta(-1, 2, 3), float("inf")],
        [dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=PARIS), dt.datetime(2026, 1, 1)],
        [decimal.Decimal("-1.10"), decimal.Decimal("NaN"), uuid.UUID(int=7)],
        [np.float32(1.5), np.bool_(True), np.datetime64("2026-01-01"), np.str_("a")],
        [pd.Timestamp("2026-01-01 00:00:00.000000001", tz=PARIS), pd.NaT, pd.Timedelta(1)],
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_value_comes_back_the_same(value):
    assert repr(crossed(value)) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24.0).reshape(2, 3, 4).T,
        np.arange(10, dtype=">i2")[::-3],
        np.zeros((0, 3)),
        np.array(5),
        np.array([(1, "a")], dtype=[("n", "i4"), ("s", "U3")]),
        np.array([[1], None], dtype=object),
        np.array(["a", "bc"], dtype="T"),
    ],
)
def test_an_array_comes_back_the_same_and_can_be_written(array):
    np.testing.assert_array_equal(found := crossed(array), array, strict=True)
    assert found.flags.writeable


@pytest.mark.parametrize("has_arrow", [True, False])
def test_frames_come_back_the_same(has_arrow, monkeypatch):
    monkeypatch.setattr(frames, "find_spec", lambda _: has_arrow)
    shapes = [FRAME, FRAME[1:], FRAME[:0], FRAME[[]], FRAME[["text", "text"]], pd.DataFrame()]
    shapes += [FRAME.set_index(key) for key in ("zoned", "text", "bins", ["flags", "months"])]
    shapes += [FRAME.groupby("flags")[["numbers"]].describe(), pd.concat([FRAME, FRAME])]
    shapes += [FRAME.set_index("zoned")[["numbers"]].resample("D").sum()]
    for frame in shapes:
        loose = {} if has_arrow else {"check_dtype": False, "check_index_type": False}
        loose |= {} if has_arrow else {"check_column_type": False, "check_categorical": False}
        pd.testing.assert_frame_equal(crossed(frame), frame, check_exact=True, **loose)
    pd.testing.assert_series_equal(crossed(FRAME["money"]), FRAME["money"])
    assert crossed(Counter("aab")) == {"a": 2, "b": 1}


def test_arrow_columns_come_back_with_their_types():
    whole = ARROW_FRAME
    for frame in (whole, whole[1:], whole[2:], whole[:0], pd.concat([whole, whole[1:]])):
        found = crossed(frame)
        for name in frame:
            ours, theirs = (each[name].array.__arrow_array__() for each in (found, frame))
            assert (str(ours.type), ours.equals(theirs)) == (str(theirs.type), True)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16", "F"])
def test_an_image_comes_back_the_same(mode):
    noise = PIL.Image.frombytes("RGB", (9, 2), random.Random(1).randbytes(54))
    image = (noise.convert("L") if mode == "I;16" else noise).convert(mode)
    image.info["transparency"] = 0
    assert crossed(image) == image


def forged(value, buffers=bytes(64)):
    body = msgpack.packb({"v": value})
    head = len(body).to_bytes(8) + body
    return memoryview(bytearray(head + bytes(-len(head) % 64) + buffers))


def ends(numbers):
    return tagged("objects", numbers, [len(numbers)], "O")


NONE, ONE, GAP = (tagged("arrow items", items, ["named", "int8"]) for items in ([], [1], [None]))
NO_KEY = tagged("arrow struct", [["key", False, GAP], ["value", True, ONE]], None)


@pytest.mark.parametrize(
    "value",
    [
        tagged("array", tagged("buffer", 0, 8), "O", [1], "C"),
        tagged("array", tagged("buffer", 0, 8), [["a", "O"]], [1], "C"),
        tagged("array", tagged("buffer", 0, 8), "i8", [2], "C"),
        tagged("array", tagged("buffer", 0, 0), "V0", [10**15], "C"),
        [tagged("bytes", tagged("buffer", 0, 64))] * 2,
        tagged("series", 0, tagged("range", 0, 10**8, 1, None), None),
        tagged("eval", "1"),
        tagged("image", "RGB", 10**5, 10**5, tagged("buffer", 0, 8), None, {}),
        tagged("arrow items", [None] * 100, ["binary", 2**30]),
        tagged("arrow lists", "list", ["a", True, ONE], ends([0, 5]), None),
        tagged("arrow lists", "list", ["a", True, ONE], ends([]), None),
        tagged("arrow lists", "map", ["a", False, ONE], ends([0, 1]), None),
        tagged("arrow lists", "map", ["a", False, NO_KEY], ends([0, 1]), None),
        tagged("arrow struct", [["a", True, ONE], ["b", True, NONE]], None),
        tagged("arrow rows", ["a", True, ONE], -1, None),
        tagged("arrow numbers", tagged("buffer", 0, 8), None, ["named", "string"]),
        tagged("arrow items", tagged("range", 0, 10**8, 1, None), ["named", "int64"]),
        tagged("arrow dictionary", ONE, ONE, False),
    ],
)
def test_what_a_kernel_forges_is_refused(value):
    with pytest.raises(UnsupportedValue):
        codec.decode(forged(value))


@pytest.mark.parametrize("frame", [FRAME, ARROW_FRAME], ids=["numpy", "arrow"])
def test_damage_gives_a_value_or_the_one_error(frame):
    whole, chance, refused = bytes(encoded(frame)), random.Random(1), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        try:
            codec.decode(memoryview(damaged))
        except UnsupportedValue:
            refused += 1
    assert refused > 50


async def test_values_go_in_and_come_out_in_the_cells_order(rig):
    rig.configure(check="types")
    session = await rig.session()
    session.submit(
        "out = frame.groupby('flags').numbers.sum() * n", inputs={"frame": FRAME, "n": 2}
    )
    assert (await session.get("out")).to_dict() == {False: 0, True: 9}
    pd.testing.assert_frame_equal(await session.get("frame"), FRAME)
    assert (await session.execute("n", inputs={"n": 3}, reset=True)).result == "3"


@pytest.mark.shared_kernel
async def test_a_late_request_of_one_get_takes_nothing_from_the_next(rig, monkeypatch):
    session, exchange, sent = await rig.session(), KernelConnection.exchange_chunk, []
    await session.execute("first, second = 1, 2")

    async def after_the_first_one_again(kernel, content):
        sent.append(content)
        if content != sent[0]:
            await exchange(kernel, sent[0])
        return await exchange(kernel, content)

    monkeypatch.setattr(KernelConnection, "exchange_chunk", after_the_first_one_again)
    assert (await session.get("first"), await session.get("second")) == (1, 2)
    assert sent[-1] != sent[0]


async def test_a_value_that_arrives_in_part_is_not_filled_with_zeros(rig):
    session = await rig.session()
    await session.execute("""
import itertools, hermes_kernel.codec.variables as codec
whole = codec.Encoded.chunks
codec.Encoded.chunks = lambda self: itertools.islice(whole(self), 2)
data = b'x' * 3_000_000""")
    with pytest.raises(SessionError, match="announced"):
        await session.get("data")


@pytest.mark.shared_kernel
async def test_what_cannot_cross_is_named_and_nothing_is_unpickled_or_lost(rig):
    rig.configure(max_value_size="1MB")
    session, sign = await rig.session(), rig.folder / "unpickled"
    code = f"""
class Trap:
    def __reduce__(self): return open, ({str(sign)!r}, 'w')
traps, large, loop = {{'a': [Trap()]}}, b'x' * 2_000_000, []
loop.append(loop)"""
    await session.execute(code)
    for name, words in {"traps": "Trap", "large": "max_value_size", "loop": "itself"}.items():
        with pytest.raises(SessionError, match=words):
            await session.get(name)
    with pytest.raises(NotFound, match="'traps'"):
        await session.get("trapss")
    for inputs, words in [({"a": {1}}, r"\bset\b"), ({"a b": 1}, "name"), ([1], "dict")]:
        with pytest.raises(SessionError, match=words):
            await session.execute("del large", inputs=inputs)
    assert (await session.execute("len(large)")).result == "2000000"
    assert not sign.exists()


@pytest.mark.shared_kernel
async def test_the_host_makes_no_copy_of_a_frame_on_its_way_in(rig):
    session, frame = await rig.session(), pd.DataFrame({"a": np.arange(5_000_000.0)})
    await session.execute("pass", inputs={"warm": frame[:1]})
    tracemalloc.start()
    result = await session.execute("int(frame.a.iloc[-1])", inputs={"frame": frame})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.result, peak < 4_000_000) == ("4999999", True)


ENDLESS = """
import hermes_kernel.codec.exchange as exchange
def never_ends(*_):
    exchange.encode = encode
    open("begun", "w").close()
    while True: pass
encode, exchange.encode, x = exchange.encode, never_ends, 1
"""


async def test_cancelled_work_stops_or_never_begins_and_keeps_the_variables(rig, caplog):
    session = await rig.session()
    await session.execute("x = 0")
    earlier = await session.snapshot()
    await session.execute(ENDLESS)
    waits = [session.get("x"), session.get("missing"), session.restore(earlier)]
    waits = list(map(asyncio.create_task, waits))
    await until((rig.workspace / "begun").exists)
    for wait in waits:
        wait.cancel()
    await asyncio.wait(waits)
    assert await asyncio.wait_for(session.get("x"), 30) == 1

    # A restore that has begun goes on, and nobody is left to hear of its failure.
    failing = asyncio.create_task(session.restore(earlier))
    (next(rig.folder.rglob(earlier.id))).write_text("damaged")
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    failing.cancel()
    assert await session.get("x") == 1
    del waits, failing
    gc.collect()
    assert "never retrieved" not in caplog.text
