"""What a cell gets back from a call."""

import base64

import pytest

from hermes_kernel.values import Media, value_of
from hermes_stubs.spec import ToolId, ToolSpec
from tests.support import PRELUDE, mentions, reading, text_reply

PNG = base64.b64encode(b"\x89PNG...").decode()
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}
LINK = {"type": "resource_link", "uri": "file:///a", "name": "a"}


async def values_of(rig, *replies):
    return await rig.value(f"[tools.s.f(reply=reply) for reply in {list(replies)}]")


@pytest.mark.shared_kernel
async def test_only_text_that_is_a_json_object_or_array_is_parsed(rig, server):
    texts = ['[{"id":1}]', "007", "1.10", "true", '"a"', "[INFO] up", "[NaN]", ' {"a": 1}\n']
    values = await values_of(rig, *map(text_reply, texts))
    assert values == [[{"id": 1}], "007", "1.10", "true", '"a"', "[INFO] up", "[NaN]", {"a": 1}]


@pytest.mark.shared_kernel
async def test_a_value_that_looks_like_an_error_or_a_wrapper_is_returned_as_it_is(rig, server):
    values = [{"error": "none"}, {"result": 1}, {}, [], 0]
    replies = [{"content": [], "structuredContent": value} for value in values]
    assert await values_of(rig, *replies, text_reply('{"error": 1}')) == [*values, {"error": 1}]


@pytest.mark.shared_kernel
async def test_every_block_is_reachable(rig, server):
    both = text_reply("prose", structuredContent={"n": 1}, _meta={"k": "v"})
    unknown = {"type": "hologram", "depth": 3}
    values = await values_of(rig, text_reply(), {}, text_reply("a", "[1]"), both)
    assert values == [None, None, ["a", [1]], {"n": 1}]
    assert await values_of(rig, {"content": [LINK, unknown]}) == [[LINK, unknown]]
    assert await rig.value(f"tools.s.f.raw(reply={both})") == both


@pytest.mark.shared_kernel
async def test_a_tools_error_is_an_ordinary_exception_and_the_loop_goes_on(rig, server):
    failure = text_reply("no such row", isError=True)
    result = await rig.run(f"""
from hermes_tools import ToolFailed, mcp__s__f
for _ in range(7):
    try:
        mcp__s__f(reply={failure})
    except ToolFailed as error:
        print(error.tool, error)""")
    assert result.status == "success"
    assert result.output == "mcp__s__f mcp__s__f failed: no such row\n" * 7
    assert server.calls == ["f"] * 7
    assert [error["reason"] for error in result.to_dict()["tool_errors"]] == ["failed"] * 5


@pytest.mark.shared_kernel
async def test_raw_returns_a_failure_whole_and_it_is_still_recorded(rig, server):
    failure = text_reply("no", isError=True, structuredContent={"code": 7})
    result = await rig.run(f"from hermes_tools import tools\ntools.s.f.raw(reply={failure})")
    assert "'code': 7" in result.result
    assert [call.outcome for call in result.calls] == ["failed"]


@pytest.mark.shared_kernel
async def test_a_protocol_error_or_an_unreadable_reply_fails_that_call_alone(rig, server):
    deep = '{"jsonrpc":"2.0","id":ID,"result":{"a":' + "[" * 1_000_000 + "]" * 1_000_000 + "}}"
    asks = {"resultType": "input_required", "requestState": "x", "inputRequests": {"a": {}}}
    code = f"""[
    attempt(tools.s.f, error={{"code": -32602, "message": "bad"}}),
    attempt(tools.s.f, line='{{"jsonrpc":"2.0","id":ID,"result":5}}'),
    attempt(tools.s.f, line={deep!r}),
    attempt(tools.s.f, reply={asks}),
    tools.s.f(line='banner\\nno newline {{"jsonrpc":"2.0","id":ID,"result":{{"content":[]}}}}'),
]"""
    assert await rig.value(code) == ["ToolFailed"] * 4 + [None]
    assert (len(server.calls), len(server.pids)) == (5, 1)


@pytest.mark.shared_kernel
async def test_a_result_arrives_although_it_breaks_the_output_schema(rig):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    rig.add_server(tools=[reading("f", outputSchema=schema)])
    replies = text_reply("prose"), {"content": [], "structuredContent": {"n": "x"}}
    assert await values_of(rig, *replies) == ["prose", {"n": "x"}]


@pytest.mark.shared_kernel
async def test_huge_integers_and_lone_surrogates_in_a_result_arrive_unchanged(rig, server):
    line = '{"jsonrpc":"2.0","id":ID,"result":{"structuredContent":[-1' + "0" * 30 + ',"\\ud800"]}}'
    assert await rig.value(f"tools.s.f(line={line!r}) == [-(10**30), '\\ud800']")


async def test_a_large_result_works_and_one_past_the_limit_fails_alone(rig, server):
    code = """[
    len(tools.s.f(size=20_000_000)), len(tools.s.f(size=1)),
    attempt(tools.s.f, size=68_000_000), len(tools.s.f(size=2)),
]"""
    result = await rig.run(PRELUDE + code)
    assert result.result == "[20000000, 1, 'ToolFailed', 2]"
    assert mentions(result.tool_errors[0]["error"], "67,108,864")
    assert len(server.pids) == 1


@pytest.mark.shared_kernel
async def test_a_tools_image_shows_itself_and_never_as_base64_text(rig, server):
    result = await rig.run(f"{PRELUDE}tools.s.f(reply={{'content': [{IMAGE}]}})")
    assert [(image.mime_type, image.data) for image in result.images] == [
        ("image/png", b"\x89PNG...")
    ]
    assert result.result == "<Media image/png, 7 bytes>"
    assert PNG not in result.to_json()


def test_media_that_could_carry_a_script_is_not_offered_for_display():
    for kind in ("image/svg+xml", "text/html", "application/javascript"):
        blob = {"type": "resource", "resource": {"blob": PNG, "mimeType": kind, "uri": "x:y"}}
        media = value_of({"content": [blob]})
        assert media == Media(b"\x89PNG...", kind, "x:y")
        assert media._repr_mimebundle_() == {}


@pytest.mark.parametrize(
    ("output_schema", "is_wrapper"),
    [
        ({"type": "object", "properties": {"result": {}}, "required": ["result"]}, True),
        ({"type": "object", "properties": {"result": {}}, "required": []}, False),
        ({"title": "fOutput", "properties": {"result": {}}}, True),
        ({"title": "renamedOutput", "properties": {"result": {}}}, True),
        ({"x-fastmcp-wrap-result": True, "properties": {"result": {}}}, True),
        ({"title": "SearchOutput", "properties": {"result": {}}}, False),
        ({"title": "fOutput", "properties": {"result": {}, "more": {}}}, False),
        ({"properties": {"result": {}}}, False),
    ],
)
def test_a_wrapper_is_known_only_by_its_frameworks_mark(output_schema, is_wrapper):
    spec = ToolSpec(ToolId("s", "f"), "", {"title": "renamedArguments"}, output_schema)
    assert spec.wraps_result is is_wrapper


@pytest.mark.shared_kernel
async def test_a_wrapper_that_only_the_result_flags_is_removed(rig, server):
    reply = {"content": [], "structuredContent": {"result": [1, 2]}}
    flagged = reply | {"_meta": {"fastmcp": {"wrap_result": True}}}
    assert await values_of(rig, flagged, reply) == [[1, 2], {"result": [1, 2]}]


async def test_the_reply_says_when_redaction_has_changed_a_value(rig, server):
    rig.configure_server(env={"API_TOKEN": "k3y-9f8e7d6c5b", "DB_PASSWORD": "postgres"})
    await rig.run(PRELUDE)
    assert (await rig.run("tools.s.f(image='postgres:16')")).warning is None
    result = await rig.run("len(tools.s.f(text='k3y-9f8e7d6c5b'))")
    assert mentions(result.warning, "s/f", "[REDACTED]")
