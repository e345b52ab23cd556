"""Notebooks on the real kernelspec. A host and its kernel are costly, so each test has a theme."""

import base64
import json
import re
import zipfile

import pytest

from hermes_host.sandbox.backends import landlock
from tests.launchers.project import wheel_files
from tests.support import PRELUDE, mentions, numbers, reading, until, writing

SECRET = "sk-notebook-0123456789abcdef"


async def with_prelude(notebook):
    assert (await notebook.run(PRELUDE)).status == "ok"
    return notebook


async def test_each_cell_has_a_budget_of_its_own_and_no_code_can_renew_it(
    rig, server, open_notebook
):
    rig.configure(max_tool_calls=50, notebook={"max_tool_calls": 3})
    notebook = await with_prelude(await open_notebook())

    spend = "[attempt(tools.s.f) == 'budget' for _ in range(4)]"
    for queued in [notebook.start(spend) for _ in range(3)]:
        assert (await notebook.finish(queued)).result == "[False, False, False, True]"
    assert len(server.calls) == 9

    imitation = await notebook.run(f"""
{spend}
shell = get_ipython()
kernel, parent = shell.kernel, shell.get_parent()
for event, arguments in [("post_execute", ()), ("pre_execute", ())]:
    shell.events.trigger(event, *arguments)
shell.run_cell("nested = attempt(tools.s.f)", store_history=True)
for kind, content in [
    ("status", {{"execution_state": "idle"}}),
    ("status", {{"execution_state": "busy"}}),
    ("execute_request", {{"code": "1"}}),
    ("comm_msg", {{"comm_id": "x", "data": {{}}}}),
]:
    kernel.session.send(kernel.iopub_socket, kind, content, parent)
await kernel.do_execute(
    code="own = attempt(tools.s.f)", silent=True, cell_meta={{"hermes_ticket": "mine"}}
)
nested, own, attempt(tools.s.f), raw_call("s/f"), raw_call("s/f", ticket="mine")
""")
    assert imitation.result == "('budget', 'cell_ended', 'budget', 'budget', 'cell_ended')"
    assert [each["execution_state"] for each in imitation.of("status")] == ["busy", "idle"]
    assert len(server.calls) == 12

    # A reply of the cell's own making ends the cell, and with it the ticket.
    await notebook.run("""
import time
stream = kernel.shell_channel_thread.manager.get_subshell_to_shell_channel_socket(None)
address = kernel._shell_parent_ident.get()
kernel.session.send(stream, "execute_reply", {"status": "ok"}, shell.get_parent(), ident=address)
while attempt(hermes_tools.budget) != "cell_ended":
    time.sleep(0.01)
after = attempt(tools.s.f)
""")
    chosen = {"hermes_ticket": "chosen"}
    check = "after, raw_call('s/f', ticket='chosen'), raw_call('s/f')"
    assert (await notebook.run(check, metadata=chosen)).result == (
        "('cell_ended', 'cell_ended', 'sent')"
    )

    rig.configure(notebook={"max_tool_calls": 1})
    assert (await notebook.run(spend)).result == "[False, True, True, True]"

    failing, next_one = notebook.start("tools.s.w()"), notebook.start("tools.s.f()")
    assert (await notebook.finish(next_one)).status == "aborted"
    assert failing.status == "error"
    failing, next_one = notebook.start("1 / 0", stop_on_error=False), notebook.start("2")
    assert (await notebook.finish(next_one)).result == "2"


async def test_ipython_works_as_people_expect(rig, open_notebook):
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    rig.add_server(tools=[{**reading("find", description="Finds things."), "inputSchema": schema}])
    rig.configure(max_output_bytes=500, timeout=0.001, kernel_idle_timeout=0.001)
    rig.configure(env={"API_TOKEN": SECRET})
    notebook = await with_prelude(await open_notebook())

    completion = await notebook.ask("complete", code="tools.s.fi", cursor_pos=10)
    assert [match.lstrip(".") for match in completion["matches"]] == ["find"]
    completion = await notebook.ask("complete", code="tools.s.find(qu", cursor_pos=15)
    assert "query=" in completion["matches"]
    tooltip = await notebook.ask("inspect", code="tools.s.find(", cursor_pos=13, detail_level=0)
    assert "Finds things." in tooltip["data"]["text/plain"]
    assert "query" in tooltip["data"]["text/plain"]
    assert "positional" not in tooltip["data"]["text/plain"]
    assert (await notebook.run("type(get_ipython()).__name__")).result == "'ZMQInteractiveShell'"

    ordered = await notebook.run("""
import os
print("a"); os.system("echo b"); display("c"); os.write(1, "é\\n".encode()); print("\\ud800")
word = "d"
!echo {word}
""")
    shown = [
        content.get("text") or content["data"]["text/plain"]
        for content in ordered.of("stream", "display_data")
    ]
    assert "".join(shown).replace("\r", "") == "a\nb\n'c'é\n\\ud800\nd\n"

    flood = await notebook.run("for n in range(20_000): print(n, flush=True)")
    assert flood.stream("stdout").split() == [str(n) for n in range(20_000)]

    first = await notebook.run("""
import threading
go = threading.Event()
thread = threading.Thread(target=lambda: (go.wait(), print(attempt(tools.s.find)), display("late")))
thread.start()
""")
    second = await notebook.run("go.set(); thread.join(); print('mine')")
    assert (first.stream("stdout"), second.stream("stdout")) == ("cell_ended\n", "mine\n")
    assert first.displays == [{"text/plain": "'late'"}]

    leaks = await notebook.run("""
import sys, comm
secret = os.environ["API_TOKEN"]
for character in secret:
    sys.stdout.write(character)
os.system("echo $API_TOKEN >&2")
display({"text/html": secret}, raw=True, metadata={"k": secret})
comm.create_comm(target_name="t", data={secret: secret}, buffers=[secret.encode()])
raise ValueError(secret[:9] + "\\x1b[0m" + secret[9:])
""")
    tooltip = await notebook.ask("inspect", code="secret", cursor_pos=6, detail_level=0)
    buffers = [bytes(buffer) for message in leaks.messages for buffer in message["buffers"]]
    assert leaks.stream("stdout") == "[REDACTED]"
    assert buffers == [b"[REDACTED]"]
    assert SECRET[9:] not in repr([leaks.messages, leaks.reply, tooltip])

    asking = notebook.start("input('Name? ')")
    assert (await notebook.prompt())["content"] == {"prompt": "Name? ", "password": False}
    notebook.answer("Ada")
    assert (await notebook.finish(asking)).result == "'Ada'"
    await notebook.run("def fail(n): 1 / 0\nfail(42)")
    debugging = notebook.start("%debug")
    for line in ("p n + 1", "q"):
        notebook.answer(line, await notebook.prompt())
    assert "43\n" in (await notebook.finish(debugging)).stream("stdout")
    unable = await notebook.run("input()", allow_stdin=False)
    assert unable.reply["ename"] == "StdinNotImplementedError"


@pytest.mark.slow
async def test_refusals_hints_tables_and_progress(rig, open_notebook):
    markup = "<img src=x onerror=alert(1)>"
    rig.add_server(tools=[reading("f", description=f"Reads {markup}"), writing("w")])
    hidden = rig.add_server("hidden")
    rig.configure(expose_mcp_tools=["s"], max_tool_calls=5)
    notebook = await with_prelude(await open_notebook())

    refusal = await notebook.run("def deep():\n    tools.s.w()\ndeep()")
    message, place = refusal.traceback.splitlines()
    assert re.match("ToolDenied: .*'mcp__s__w'", message)
    assert place == "  cell 2, line 2: tools.s.w()"
    withheld = await notebook.run("from hermes_tools import mcp__s__w")
    assert re.match("ImportError: .*'mcp__s__w'", withheld.traceback)
    assert len(withheld.traceback.splitlines()) == 2

    mistake = await notebook.run("json.dumps(1)")
    kinds = [message["msg_type"] for message in mistake.messages]
    assert kinds[-3:] == ["error", "stream", "status"]
    assert re.fullmatch("Hint: .*`import json`.*\n", mistake.stream("stderr"))
    assert mistake.reply["traceback"][-1] == mistake.stream("stderr").rstrip()
    assert "--max-tool-calls" in (await notebook.run("tools.s.f.map([{}] * 6)")).stream("stderr")
    assert "--pip" in (await notebook.run("import no_such_package")).stream("stderr")

    assert "install --pip" in (await notebook.run("%pip install a")).stream("stderr")

    (table,) = (await notebook.run("%tools")).displays
    rows = [line.split(maxsplit=3)[:3] for line in table["text/plain"].splitlines()[2:]]
    assert rows == [
        ["tools.s.f", "callable", "Reads"],
        ["mcp__hidden__*", "refused:", "not_exposed"],
        ["tools.s.w", "refused:", "not_read_only"],
    ]
    assert "&lt;img src=x" in table["text/html"]
    assert "<img" not in table["text/html"]
    assert hidden.pids == []
    (found,) = (await notebook.run("%tools reads")).displays
    assert "tools.s.f" in found["text/plain"]
    assert "tools.s.w" not in found["text/plain"]

    batch = await notebook.run(
        f"for _ in range(2): tools.s.f.map([{{}}] * 2)\nattempt(call, {markup!r});"
    )
    assert len(batch.of("display_data")) == 1
    assert batch.displays[0]["text/plain"] == "mcp__s__f: 0 of 2"
    assert batch.displays[-1]["text/plain"] == "mcp__s__f: 4 of 4"
    for _ in range(2):
        (calls,) = (await notebook.run("%calls")).displays
        caption, _, *lines = calls["text/plain"].splitlines()
        assert numbers(caption) == [4, 5, 1]
        assert [" ms" in line and " ok " in line for line in lines] == [True] * 4 + [False]
        assert "<img" not in calls["text/html"]

    told = await notebook.run("""
hermes_tools.log("noted")
hermes_tools.emit([1])
hermes_tools.artifact("a.txt", "text");
""")
    emitted, stored = told.displays
    assert (told.stream("stderr"), emitted["application/json"]) == ("[info] noted\n", [1])
    assert "a.txt (text/plain, 4 bytes)" in stored["text/plain"]

    rig.configure(notebook={"check": "syntax"})
    checked = await notebook.run("print('ran')\nfrom hermes_tools import mcp__s__g")
    assert (checked.reply["ename"], checked.stream("stdout")) == ("CheckFailed", "")


async def test_the_host_asks_for_approvals_and_keeps_the_answers(rig, server, open_notebook):
    rig.configure(grants={"ask": ["s/w"]})
    notebook = await with_prelude(await open_notebook())

    for answer, expected in [("y", "True"), ("", "False")]:
        cell = notebook.start("attempt(tools.s.w, n=1) != 'not_approved'")
        prompt = await notebook.prompt()
        notebook.answer(answer, prompt)
        assert (await notebook.finish(cell)).result == expected
    real = prompt["content"]["prompt"]
    assert {line[:2] for line in real.splitlines()} == {"┃ "}
    assert '"s/w"' in real
    assert "n: 1" in real
    assert server.calls == ["w"]

    cell = notebook.start("for _ in range(3): tools.s.w()")
    notebook.answer("a", await notebook.prompt())
    assert (await notebook.finish(cell)).status == "ok"
    assert len(server.calls) == 4

    for answer, sent in [("x", 4), ("b", 7)]:
        cell = notebook.start("attempt(tools.s.w.map, [{'n': n} for n in range(3)])")
        prompt = await notebook.prompt()
        notebook.answer(answer, prompt)
        assert ((await notebook.finish(cell)).status, len(server.calls)) == ("ok", sent)
        assert mentions(prompt["content"]["prompt"], '"s/w"', 3)

    cell = notebook.start(f"input({real!r})")
    imitation = await notebook.prompt()
    notebook.answer("y", imitation)
    await notebook.finish(cell)
    lines = imitation["content"]["prompt"].splitlines()
    assert len(lines) == len(real.splitlines())
    assert all(line.startswith("(from the cell) ") and "┃" not in line for line in lines)

    # A yes that was typed for a cell's own prompt is not the host's, whatever the cell does next.
    cell = notebook.start("""
from concurrent.futures import ThreadPoolExecutor
from hermes_kernel.channel import tickets
from hermes_kernel.notebook import channel
with channel.host.exchange() as exchange:
    fields = {"request": get_ipython().request_id, "prompt": "Go on? ", "password": False}
    exchange.send("input", fields)
attempt(channel.host.request, "calls")
attempt(tools.s.w)
""")
    own = await notebook.prompt()
    assert own["content"]["prompt"] == "Go on? "
    notebook.answer("y")
    approval = await notebook.prompt()
    notebook.answer("y", own)
    notebook.answer("n", approval)
    assert (await notebook.finish(cell)).result == "'not_approved'"

    # Nor does an answer that comes too late for the host go to the cell.
    rig.configure(approval_timeout=0.05)
    for names_its_prompt in (True, False):
        cell = notebook.start("attempt(tools.s.w), input()")
        withdrawn, own = await notebook.prompt(), await notebook.prompt()
        notebook.answer("y", withdrawn if names_its_prompt else None)
        notebook.answer("typed", own if names_its_prompt else await notebook.prompt())
        assert (await notebook.finish(cell)).result == "('not_approved', 'typed')"

    headless = await notebook.run("tools.s.w()", allow_stdin=False)
    assert mentions(headless.traceback, "ToolDenied", "frontend")
    assert len(server.calls) == 7


@pytest.mark.slow
async def test_interrupts_timeouts_deaths_and_restarts(rig, server, open_notebook):
    rig.configure(grants={"ask": ["s/w"]})
    notebook = await with_prelude(await open_notebook())
    await notebook.run("import asyncio, os, time\nkept = 1")

    for code in (
        "while True: pass",
        "await asyncio.sleep(0)\ntime.sleep(600)",
        "tools.s.f(sleep=600)",
    ):
        cell, queued = notebook.start(f"print('go')\n{code}"), notebook.start("kept = 2")
        await notebook.until(lambda cell=cell: cell.stream("stdout"))
        await until(lambda code=code: "tools" not in code or server.calls)
        await notebook.manager.interrupt_kernel()
        assert (await notebook.finish(queued)).status == "aborted"
        assert cell.reply["ename"] == "KeyboardInterrupt"
        assert "hermes_kernel" not in cell.traceback
    await until(lambda: server.received("notifications/cancelled"))

    for code in ("input()", "tools.s.w()"):
        cell = notebook.start(code)
        await notebook.prompt()
        await notebook.manager.interrupt_kernel()
        assert (await notebook.finish(cell)).reply["ename"] == "KeyboardInterrupt"

    cell = notebook.start("""
try:
    print("go")
    time.sleep(600)
except KeyboardInterrupt:
    outcome = attempt(tools.s.f)
outcome, kept
""")
    await notebook.until(lambda: cell.stream("stdout"))
    await notebook.manager.interrupt_kernel()
    assert (await notebook.finish(cell)).result == "('cell_ended', 1)"

    rig.configure(notebook={"timeout": 0.2})
    assert "code_execution.notebook.timeout" in (await notebook.run("time.sleep(600)")).traceback
    rig.configure(notebook={})
    assert (await notebook.run("kept")).result == "1"

    host = notebook.manager.provisioner.pid
    died = await notebook.run("print('last words'); os._exit(3)")
    assert died.stream("stdout") == "last words\n"
    assert mentions(died.traceback, "status 3", "variables")
    assert (await notebook.run("kept = 'kept' in dir(); kept")).result == "False"
    await notebook.run("exit()")
    assert mentions((await notebook.run("1")).stream("stderr"), "variables")
    assert await notebook.manager.is_alive()

    process = notebook.manager.provisioner.process
    await notebook.manager.restart_kernel()
    assert (process.pid, process.returncode) == (host, 0)
    await notebook.close()
    notebook.client = notebook.manager.client()
    await notebook.connect()
    fresh = await notebook.run("from hermes_tools import tools\ntools.s.f()\n'kept' in dir()")
    assert (fresh.result, fresh.reply["execution_count"]) == ("False", 1)


@pytest.mark.slow
async def test_widgets_callbacks_share_a_budget_and_subshells_have_their_own(
    rig, server, open_notebook
):
    rig.configure(grants={"ask": ["s/w"]})
    notebook = await with_prelude(await open_notebook("--max-tool-calls", 2))
    made = await notebook.run("""
import asyncio, ipywidgets, time
button, action = ipywidgets.Button(), lambda: print(attempt(tools.s.f) == "budget")
button.on_click(lambda _: action())
button.model_id
""")
    event = {"method": "custom", "content": {"event": "click"}}
    click = {"comm_id": made.result.strip("'"), "data": event}

    async def clicked(**options):
        return (await notebook.finish(notebook.send("comm_msg", click, **options))).stream("stdout")

    assert [await clicked() for _ in range(3)] == ["False\n", "False\n", "True\n"]
    await notebook.ask("complete", code="to", cursor_pos=2)
    assert await clicked() == "True\n"
    (calls,) = (await notebook.run("%calls")).displays
    assert (numbers(calls["text/plain"])[:3], "callbacks" in calls["text/plain"]) == (
        [2, 2, 0],
        True,
    )
    assert await clicked() == "False\n"
    assert len(server.calls) == 3

    await notebook.run("action = lambda: print(attempt(tools.s.w))")
    assert await clicked() == "not_approved\n"

    await notebook.run("action = lambda: (tools.s.f(), tools.s.f(), print('go'), time.sleep(600))")
    stuck = notebook.send("comm_msg", click)
    await notebook.until(lambda: stuck.stream("stdout"))
    await notebook.manager.interrupt_kernel()
    await notebook.finish(stuck)
    refused = await notebook.finish(notebook.send("comm_msg", click))
    assert refused.traceback.startswith("BudgetExceeded")

    waiting = notebook.start(
        "pressed = asyncio.Event(); action = pressed.set; print('go')\nawait pressed.wait()"
    )
    queued = notebook.start("1")
    await notebook.until(lambda: waiting.stream("stdout"))
    await clicked()
    assert (await notebook.finish(queued)).result == "1"

    subshell = (await notebook.ask("create_subshell", "control"))["subshell_id"]
    main = notebook.start("""
import threading
go = threading.Event()
tools.s.f(); print("main"); go.wait()
hermes_tools.budget()["used"]
""")
    await notebook.until(lambda: main.stream("stdout"))
    beside = await notebook.run(
        "tools.s.f(); tools.s.f(); print('beside'); go.set()", subshell=subshell
    )
    assert (beside.status, beside.stream("stdout")) == ("ok", "beside\n")
    assert ((await notebook.finish(main)).result, main.stream("stdout")) == ("1", "main\n")

    await notebook.manager.shutdown_kernel()
    history = await (await rig.host()).history(source="notebook", whole=True, limit=50)
    assert sum(call["outcome"] == "ok" for cell in history for call in cell["calls"]) == len(
        server.calls
    )
    assert (history[1]["output"], history[1]["result"], history[1]["status"]) == (
        "main\n",
        "1",
        "success",
    )
    assert sum(cell["label"] == "widgets' callbacks" for cell in history) == 5


@pytest.mark.slow
async def test_a_fault_at_the_start_is_shown_in_the_cell_and_can_be_mended(rig, open_notebook):
    notebook = await open_notebook(after_install=lambda: rig.path.write_text("{broken"))
    assert str(rig.path) in (await notebook.run("1")).traceback
    rig.configure(workspace=str(rig.folder / "missing"))
    assert str(rig.folder / "missing") in (await notebook.run("1")).traceback
    rig.configure(workspace=str(rig.workspace))
    assert (await notebook.run("1")).result == "1"


@pytest.mark.slow
async def test_a_cell_cannot_read_the_key_even_if_it_lies_in_the_workspace(rig, open_notebook):
    path = rig.workspace / "connection.json"
    notebook = await open_notebook(connection_file=str(path), transport_encryption="required")
    assert json.loads(path.read_text())["curve_secretkey"]
    cell = await notebook.run("open('connection.json').read()")
    assert cell.reply["ename"] == "PermissionError"
    assert "Warning" not in cell.stream("stderr")


@pytest.mark.slow
async def test_the_flags_switch_on_pip_and_the_network(rig, open_notebook, start_http_server):
    (page := rig.folder / "index/alpha").mkdir(parents=True)
    name = "alpha-1.0-py3-none-any.whl"
    (page / "index.html").write_text(f'<a href="{name}">{name}</a>')
    with zipfile.ZipFile(page / name, "w") as wheel:
        for path, text in wheel_files("alpha", "1.0").items():
            wheel.writestr(path, text)
    rig.configure(dependencies={"index_url": page.parent.as_uri()})
    notebook = await open_notebook("--pip", "--network")
    assert (await notebook.run("%pip install alpha\nimport alpha; alpha.version")).result == "'1.0'"
    address = "127.0.0.1", start_http_server().port
    connected = await notebook.run(f"import socket; socket.create_connection({address}).close(); 1")
    assert connected.result == "1"


@pytest.mark.slow
async def test_shell_escapes_work_without_a_terminal(rig, open_notebook):
    if not landlock.abi_version():
        pytest.skip("this system has no Landlock")
    rig.configure(sandbox={"backend": "landlock"})
    cell = await (await open_notebook()).run("word = 'hello'\n!echo {word}; exit 3\n_exit_code")
    assert (cell.stream("stdout"), cell.result) == ("hello\n", "3")


@pytest.mark.slow
async def test_plots_frames_bars_and_large_or_many_displays_arrive_whole(open_notebook):
    notebook = await open_notebook()
    rich = await notebook.run("""
import matplotlib.pyplot as plt, pandas, tqdm, tqdm.auto
plt.plot([1, 2])
for _ in tqdm.tqdm(range(3)): pass
for _ in tqdm.auto.tqdm(range(3)): pass
pandas.DataFrame({"a": [1]})
""")
    assert "<table" in rich.of("execute_result")[0]["data"]["text/html"]
    assert "3/3" in rich.stream("stderr")
    assert "application/vnd.jupyter.widget-view+json" in rich.displays[0]
    assert base64.b64decode(rich.displays[-1]["image/png"]).startswith(b"\x89PNG")

    large = await notebook.run("display({'text/plain': 'x' * 40_000_000}, raw=True)")
    assert len(large.displays[0]["text/plain"]) == 40_000_000

    forked = await notebook.run("""
import multiprocessing
child = multiprocessing.get_context("fork").Process(target=lambda: (print("a"), display("b")))
child.start(); child.join()
""")
    assert (forked.stream("stdout"), forked.displays) == ("a\n", [{"text/plain": "'b'"}])

    # A second client subscribes and never reads, which must cost the first one nothing.
    stuck = notebook.manager.client()
    stuck.session.session = "another"
    stuck.start_channels(hb=False)
    await stuck.wait_for_ready()
    try:
        many = await notebook.run(
            "for n in range(4000): display({'text/plain': f'{n:>5000}'}, raw=True)"
        )
    finally:
        stuck.stop_channels()
    assert [int(each["text/plain"]) for each in many.displays] == list(range(4000))


async def test_the_frontends_socket_refuses_bad_messages_and_passes_a_typed_secret_on(
    rig, open_notebook
):
    rig.configure(env={"DB_PASSWORD": "sk-typed-0123456789"})
    notebook = await with_prelude(await open_notebook())
    refused = await notebook.run("""
import msgpack
from hermes_kernel.notebook.channel import host
part = dict(sender="a", start=0, last=True)
[
    attempt(host.request, "write", request="a", stream="stdin", data=b""),
    attempt(host.request, "publish", data=b"\\xc1", **part),
    attempt(host.request, "publish", data=msgpack.packb([b"no message"]), **part),
    attempt(host.request, "publish", data=msgpack.packb([[]] * 3_000_000), **part),
    attempt(hermes_tools.call.__globals__["rpc"].host.request, "publish", data=b"", **part),
]""")
    assert eval(refused.result) == ["BadRequest"] * 5

    cell = notebook.start("import os; input() == os.environ['DB_PASSWORD']")
    notebook.answer("sk-typed-0123456789", await notebook.prompt())
    assert (await notebook.finish(cell)).result == "True"
