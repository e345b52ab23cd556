"""`tool_errors: return`."""

import pytest

FAILING = {"reply": {"content": [{"type": "text", "text": "no luck"}], "isError": True}}


@pytest.mark.shared_kernel
async def test_every_way_to_call_returns_its_failure_and_the_result_lists_it_once(rig, server):
    await rig.value("from hermes_tools import read_file")
    rig.configure(tool_errors="return")
    for code, words, reason in [
        (f"tools.s.f(**{FAILING})", "no luck", "failed"),
        ("tools.s.w()", "mcp__s__w", "not_read_only"),
        ("await tools.s.w.aio()", "mcp__s__w", "not_read_only"),
        ("tools.s.w.raw()", "mcp__s__w", "not_read_only"),
        ("tools.s.w.map([{}, {}])[1]", "mcp__s__w", "not_read_only"),
        ("tools.s.f.map([1])[0]", ".map", "invalid"),
        ("call('s/none')", "s/none", "unknown_tool"),
        ("call(1)", "call(", "invalid"),
        ("read_file('absent')", "No such file", "failed"),
    ]:
        result = await rig.run(f"answer = {code}\nassert [*answer] == ['error']\nprint(answer)")
        assert (result.status, words in result.output) == ("success", True), code
        assert [error["reason"] for error in result.to_dict()["tool_errors"]] == [reason]


@pytest.mark.shared_kernel
async def test_a_batch_goes_on_after_a_failure_and_the_setting_holds_from_the_next_cell(
    rig, server
):
    batch = f"tools.s.f.map([{FAILING}, {{}}], concurrency=1"
    rig.configure(tool_errors="return")
    first, second = await rig.value(f"{batch})")
    assert ([*first], second["tool"]) == (["error"], "f")
    assert await rig.value(f"type({batch}, return_exceptions=True)[0]).__name__") == "ToolFailed"
    rig.configure(tool_errors="raise")
    assert await rig.value(f"attempt(lambda: {batch}))") == "ToolFailed"
