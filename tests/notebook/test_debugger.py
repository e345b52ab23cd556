"""The requests with which JupyterLab's debugger stops a cell, looks into it and lets it go on."""

import psutil
import pytest

from tests.support import PRELUDE

pytestmark = pytest.mark.slow

DEFINES = "\n\ndef double(n):\n    twice = 2 * n\n    return twice\n"


class Debugging:
    def __init__(self, notebook):
        self.notebook = notebook

    async def ask(self, command, **arguments):
        request = {"type": "request", "seq": 7, "command": command, "arguments": arguments}
        reply = await self.notebook.ask("debug", channel="control", **request)
        assert reply.get("success", True), reply
        return reply.get("body")

    async def start(self):
        assert not (await self.ask("debugInfo"))["isStarted"]
        await self.ask("initialize", adapterID="python", linesStartAt1=True, pathFormat="path")
        await self.ask("attach")

    async def stop_at(self, code, line):
        path = (await self.ask("dumpCell", code=code))["sourcePath"]
        await self.ask("setBreakpoints", source={"path": path}, breakpoints=[{"line": line}])
        return path

    def events(self, *names):
        exchanges = self.notebook.exchanges.values()
        events = [event for exchange in exchanges for event in exchange.of("debug_event")]
        return [event for event in events if not names or event.get("event") in names]

    async def until_stopped(self, code):
        before = len(self.events("stopped"))
        return self.notebook.start(code), await self._frames(before)

    async def step(self, command):
        before = len(self.events("stopped"))
        await self.ask(command, threadId=self.thread)
        frame = (await self._frames(before))[0]
        return frame["name"], frame["line"]

    async def _frames(self, before):
        await self.notebook.until(lambda: len(self.events("stopped")) > before)
        self.thread = self.events("stopped")[-1]["body"]["threadId"]
        return (await self.ask("stackTrace", threadId=self.thread))["stackFrames"]


@pytest.mark.parametrize("options", [[], ["--network"]], ids=["offline", "network"])
async def test_breakpoints_hold_with_no_port_and_behind_the_gate(server, open_notebook, options):
    notebook = await open_notebook(*options)
    assert "debugger" in (await notebook.ask("kernel_info"))["supported_features"]
    await notebook.run(PRELUDE)
    await notebook.run(DEFINES)
    await (debugging := Debugging(notebook)).start()
    path = await debugging.stop_at(DEFINES, 5)
    cell, frames = await debugging.until_stopped("double(21)")
    assert [(frame["name"], frame["line"]) for frame in frames] == [("double", 5), ("<module>", 1)]
    assert frames[0]["source"]["path"] == path

    async def evaluate(code):
        return (await debugging.ask("evaluate", expression=code, frameId=frames[0]["id"]))["result"]

    assert await evaluate("twice") == "42"
    assert await evaluate("tools.s.f()['tool']") == "'f'"
    assert "not_read_only" in await evaluate("attempt(tools.s.w)")
    assert server.calls == ["f"]
    inside = psutil.Process(notebook.manager.provisioner.pid).children(recursive=True)
    assert [socket for process in inside for socket in process.net_connections("inet")] == []
    await debugging.ask("continue", threadId=debugging.thread)
    assert (await notebook.finish(cell)).result == "42"
    assert not any("Debugger" in each.stream("stderr") for each in notebook.exchanges.values())
    pool = "import multiprocessing\nwith multiprocessing.Pool(1) as p: r = p.map(double, [4])\nr"
    assert (await notebook.run(pool)).result == "[8]"

    # This breakpoint is set before its cell has ever run.
    await debugging.stop_at(code := "a = 1\na = 2", 2)
    cell, frames = await debugging.until_stopped(code)
    await notebook.manager.interrupt_kernel()
    assert (await notebook.finish(cell)).reply["ename"] == "KeyboardInterrupt"
    await notebook.until(lambda: len(debugging.events("continued")) == 2)
    cell, frames = await debugging.until_stopped("double(a)")
    assert frames[0]["name"] == "double"
    await debugging.ask("disconnect", restart=False, terminateDebuggee=False)
    assert (await notebook.finish(cell)).result == "2"
    assert (await notebook.run("double(2)")).result == "4"

    await debugging.start()
    await debugging.stop_at(code := "tools.s.f()\ndouble(3)", 1)
    cell, _ = await debugging.until_stopped(code)
    steps = [await debugging.step(command) for command in ("stepIn", "stepIn", "next")]
    assert steps == [("<module>", 2), ("double", 4), ("double", 5)]
    await debugging.ask("continue", threadId=debugging.thread)
    assert (await notebook.finish(cell)).result == "6"


async def test_a_cell_cannot_ask_the_frontend_to_start_a_program(open_notebook):
    notebook = await open_notebook()
    sent = [
        {"type": "request", "command": "runInTerminal", "event": "stopped"},
        {"type": "event", "event": "debugpyAttach"},
        {"type": "event", "event": "continued"},
    ]
    await notebook.run(f"for each in {sent}: get_ipython().kernel._publish_debug_event(each)")
    assert Debugging(notebook).events() == sent[2:]
    await notebook.run(f"""
async def forged(request): return {sent[0]}
get_ipython().kernel.do_debug_request = forged""")
    assert (await notebook.ask("debug", channel="control", command="x"))["type"] == "response"


async def test_an_interpreter_without_debugpy_says_what_to_install(open_notebook):
    notebook = await open_notebook()
    await notebook.run("import sys; sys.modules['debugpy'] = None")
    refused = await notebook.ask("debug", channel="control", command="initialize", seq=1)
    assert (refused["success"], "%pip install debugpy" in refused["message"]) == (False, True)
    await notebook.run("del sys.modules['debugpy']")
    await Debugging(notebook).start()
