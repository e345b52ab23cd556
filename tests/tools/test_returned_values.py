"""What a cell receives of the value that a registered function returns."""

import dataclasses
import datetime as dt
import decimal
from typing import Annotated, Any

import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pydantic
import pytest

from hermes_host import Image
from hermes_kernel.values import Media

pytestmark = pytest.mark.shared_kernel

SECRET = "sk-live-0123456789"
PNG = b"\x89PNG\r\n"
FRAME = pd.DataFrame({"n": [1.5, np.nan], "text": ["a", None]}, index=[3, 4])


class Scan(pydantic.BaseModel):
    data: bytes
    day: dt.date = dt.date(2026, 1, 2)
    more: Any = None


class Login(pydantic.BaseModel):
    password: Annotated[str, pydantic.PlainSerializer(lambda _: "hidden", when_used="json")]
    score: float


@dataclasses.dataclass
class Reading:
    values: object
    price: decimal.Decimal


async def returned(rig, value, code="got = hermes_tools.call('give')"):
    """Return the result of a cell that calls a function, and the value that the cell had."""
    session = await rig.session()
    session.tool(lambda: value, name="give", read_only=True)
    result = await session.execute(f"import hermes_tools\ngot = None\n{code}")
    return result, await session.get("got")


async def test_what_json_lacks_arrives_as_it_is_and_the_rest_as_json(rig):
    same = [b"abc", PNG, np.int64(3), np.bool_(True), np.arange(3), float("nan"), -float("inf")]
    same += [pd.NaT, pd.NA, {"deep": [[b""]]}]
    day = "2026-01-02"
    changed = [
        (Image(PNG, "image/png"), Media(PNG, "image/png")),
        ({1: (dt.date(2026, 1, 2),), np.int64(2): np.float64(0.5)}, {"1": [day], "2": 0.5}),
        (Reading(np.ones(1), decimal.Decimal("1.10")), {"values": np.ones(1), "price": "1.10"}),
        (Scan(data=PNG), {"data": PNG, "day": day, "more": None}),
        (
            Scan(data=b"a", more={1: [np.ones(1), np.nan]}),
            {"data": b"a", "day": day, "more": {"1": [np.ones(1), np.nan]}},
        ),
        (Login(password="p", score=np.nan), {"password": "hidden", "score": np.nan}),
        (iter([b"a"]), [b"a"]),
    ]
    for given, wanted in [*zip(same, same, strict=True), *changed]:
        result, got = await returned(rig, given)
        assert (result.error, repr(got)) == (None, repr(wanted))
    picture = PIL.Image.new("RGB", (2, 1), "red")
    assert (await returned(rig, [picture]))[1] == [picture]


async def test_every_way_to_call_gives_a_frame_that_can_be_changed(rig):
    code = """
give = hermes_tools.give
got = [give(), await give.aio(), *give.map([{}]), give.raw()["structuredContent"]["result"]]
got[0].iloc[0, 0] = 1.5"""
    result, got = await returned(rig, FRAME, code)
    assert (result.error, len(got)) == (None, 4)
    _, kept = await returned(rig, None, "got = hermes_tools.last_results()[0]['result']")
    for frame in [*got, kept]:
        pd.testing.assert_frame_equal(frame, FRAME)


async def test_a_secret_is_redacted_wherever_such_a_value_holds_it(rig, server):
    rig.configure_server(env={"API_KEY": SECRET})

    def holders(text):
        arrow = pd.array([text], dtype="string[pyarrow]")
        return [
            *(text.encode(), b"\xff" * 5000 + text.encode(), [np.nan, {text: text}]),
            *(np.array([text, "b"]), np.array([text.encode()]), np.array([text], dtype="T")),
            np.array([(1, text)], dtype=[("n", "i4"), ("s", f"U{len(text)}")]),
            *(pd.Series(arrow), pd.Series([text], dtype=object), pd.Series([1], index=[text])),
            *(pd.Series([text], dtype="category"), pd.DataFrame({text: [1]})),
            pd.Series([text], dtype="large_string[pyarrow]"),
            pd.Series(pd.arrays.ArrowExtensionArray(pa.array([[{"a": text}]]))),
            Image(text.encode(), "image/png"),
        ]

    for given, wanted in zip(holders(SECRET), holders("[REDACTED]"), strict=True):
        result, got = await returned(rig, given)
        if isinstance(wanted, Image):
            got, wanted = got.data, wanted.data
        assert repr(got) == repr(wanted)
        assert "[REDACTED]" in result.warning
    noise = np.random.default_rng(1).bytes(100_000)
    result, got = await returned(rig, noise)
    assert (got, result.warning) == (noise, None)


async def test_a_value_that_cannot_be_sent_fails_the_call_and_is_never_pickled(rig):
    rig.configure(max_value_size="1MB")
    trap = pd.Series([type("Trap", (), {"__reduce__": lambda _: pytest.fail("pickled")})()])
    for given, words in [(np.zeros(200_000), "max_value_size"), (trap, "Trap"), (object(), "obj")]:
        result, _ = await returned(rig, given)
        assert words in result.error
        assert [call.outcome for call in result.calls] == ["failed"]


async def test_a_program_that_reads_only_json_gets_no_bytes(rig):
    host = await rig.host()
    host.tool(lambda: [float("nan")], name="gap", read_only=True)
    host.tool(lambda: b"abc", name="blob", read_only=True)
    async with rig.cell() as cell:
        assert (await cell.attempt("gap"), await cell.attempt("blob")) == ("sent", "ToolFailed")


async def test_a_stub_does_not_call_bytes_a_text(rig):
    def blob() -> bytes: ...

    (host := await rig.host()).tool(blob, read_only=True)
    assert "-> str" not in await host.describe("blob")
