"""The shared kernel must not let one test decide the outcome of the next."""

import pytest

from tests.shared_kernel import SharedKernel


async def test_the_next_test_finds_nothing_of_the_last_one(tmp_path_factory):
    def new_folder():
        return tmp_path_factory.mktemp("shared")

    shared = SharedKernel(new_folder)
    try:
        first = await shared.lend(new_folder())
        first.add_server()
        first.configure(max_tool_calls=1)
        (await first.host()).tool(lambda: 1, name="one", read_only=True)
        await first.value("x = tools.s.f(); open('file', 'w').close()")
        with pytest.raises(AssertionError, match="sandbox"):
            first.configure(sandbox={"backend": "none"})
        await shared.take_back(keep=True)

        second = await shared.lend(new_folder())
        assert second is first
        code = "import os; 'x' in dir(), os.path.exists('file'), raw_call('s/f'), raw_call('one')"
        assert await second.value(code) == (False, False, "unknown_tool", "unknown_tool")
        second.add_server()
        assert await second.attempts("s/f", "s/f") == ("sent", "sent")
        await second.run("os.environ['LEFT'] = 'behind'")
        await shared.take_back(keep=True)

        third = await shared.lend(new_folder())
        assert await third.value("import os; 'LEFT' in os.environ") is False
    finally:
        await shared.close()
