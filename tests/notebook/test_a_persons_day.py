"""What a person meets in a notebook that an agent does not."""

import json
import sys

import pytest
from jupyter_client import AsyncKernelManager

from hermes_host.frontends.jupyter import kernelspec
from hermes_host.notebook.prompts import mark_cell_prompt
from tests.kernel.test_as_in_a_script import BROKEN_STREAMS, JOB, LOOPS, POOLS
from tests.notebook.frontend import PATIENCE, Exchange, Frontend
from tests.sandbox.stage import save_as_an_editor, write
from tests.support import PRELUDE, mentions, reading, text_reply, writing

BUTTON = """
import ipywidgets
button, out = ipywidgets.Button(), ipywidgets.Output()
button.on_click(%s(lambda _: tools.s.w()))
print(button.model_id)
"""


async def test_streams_loops_pools_and_literals_work_as_in_a_script(server, open_notebook):
    notebook = await open_notebook()
    await notebook.run(f"import sys{JOB}")
    for code in BROKEN_STREAMS:
        assert (await notebook.run(code)).status == "ok", code
        assert (await notebook.run("print(1)")).stream("stdout") == "1\n"
    for code in LOOPS:
        assert (await notebook.run(code)).result == "'f'", code
    assert (await notebook.run(POOLS)).result == "[1, 4, 9]"
    like_a_pasted_session = "a\nIn [4]: x\n>>> 1 + 1\n   \nb"
    literal = await notebook.run(f's = """{like_a_pasted_session}"""\ns')
    assert literal.result == repr(like_a_pasted_session)

    turns = await notebook.run("for n in range(10): print(n, file=[sys.stdout, sys.stderr][n % 2])")
    assert "".join(each["text"] for each in turns.of("stream")).split() == list("0123456789")
    flood = await notebook.run(
        "for n in range(600): print(n, file=[sys.stdout, sys.stderr][n % 2])"
    )
    assert flood.stream("stderr").split() == [str(n) for n in range(1, 600, 2)]


async def test_questions_outlast_a_reload_and_a_late_answer_is_told(rig, server, open_notebook):
    rig.configure(grants={"ask": ["s/w"]})
    notebook = await open_notebook()
    await notebook.run(PRELUDE)
    first = notebook.start("tools.s.w(n=1)['tool']")
    question = await notebook.prompt()
    reloaded = await notebook.another_page("after-the-reload")
    later = reloaded.start("%calls")
    again = await reloaded.prompt()
    assert again["content"] == question["content"]
    reloaded.answer("y", again)
    assert (await notebook.finish(first)).result == "'w'"
    [table] = (await reloaded.finish(later)).displays
    await reloaded.close()
    shown = table["text/plain"].splitlines()[-1].split()
    assert shown[1:5] == ["tools.s.w", "n=1", "ok,", "approved"]

    rig.configure(approval_timeout=0.3)
    cell = notebook.start("tools.s.w(n=2)")
    withdrawn = await notebook.prompt()
    await notebook.finish(cell)
    notebook.answer("y", withdrawn)
    await notebook.until(lambda: mentions(cell.stream("stderr"), "late"))
    shown = (await notebook.run("%calls")).displays[0]["text/plain"].splitlines()[-1].split()
    assert (shown[2], float(shown[5]) < 300, server.calls) == ("n=2", True, ["w"])


async def test_a_page_whose_stdin_connects_late_gets_the_open_question_only(
    rig, server, open_notebook
):
    notebook = await open_notebook()
    await notebook.run(PRELUDE)
    page = await notebook.another_page("slow", channels=("shell", "iopub"))
    rig.configure(grants={"ask": ["s/w"]}, approval_timeout=0.05)
    assert mentions((await page.run("tools.s.w(n='withdrawn')")).traceback, "ToolDenied")

    rig.configure(approval_timeout=PATIENCE)
    cell = notebook.start("tools.s.w(n='open')['tool']")
    question = await notebook.prompt()
    queued = page.start("1")
    await page.until(lambda: queued.stream("stderr"))  # The host has tried to ask this page too.
    page.read("stdin")
    again = await page.prompt()
    assert again["content"] == question["content"]
    page.answer("y", again)
    assert ((await notebook.finish(cell)).result, server.calls) == ("'w'", ["w"])
    await page.close()


async def test_refusals_and_hints_speak_to_the_person(rig, server, open_notebook):
    (elsewhere := rig.folder / "elsewhere").mkdir()
    rig.configure(workspace=str(elsewhere), grants={"ask": ["s/f"]})
    notebook = await open_notebook()
    await notebook.run(PRELUDE)
    said = notebook.start("tools.s.f()")
    notebook.answer("n", await notebook.prompt())
    assert mentions((await notebook.finish(said)).traceback, "ToolDenied", "mcp__s__f")
    assert "the user" not in said.traceback.lower()
    for code in ("tools.s.w()", "from hermes_tools import mcp__s__w", "%pip install a", "%tools"):
        cell = await notebook.run(code)
        text = cell.traceback + cell.stream("stderr") + json.dumps(cell.displays)
        assert ("code_execution." in text, "the user" in text.lower()) == (True, False), code
    assert "tools.s.f" in text
    hint = (await notebook.run("open('beside.csv')")).stream("stderr")
    assert mentions(hint, elsewhere, "code_execution.notebook.workspace")
    connects = "import socket; socket.create_connection(('127.0.0.1', 1))"
    assert "--network" in (await notebook.run(f'!{sys.executable} -c "{connects}"')).stream(
        "stderr"
    )


async def test_a_buttons_refusal_shows_under_its_cell_once(rig, server, open_notebook):
    rig.configure(grants={"ask": ["s/w"]})
    notebook = await open_notebook()
    await notebook.run(PRELUDE)
    for wrapper, count in [("", 1), ("out.capture()", 0)]:
        cell = await notebook.run(BUTTON % wrapper)
        data = {"method": "custom", "content": {"event": "click"}}
        for _ in range(2):
            content = {"comm_id": cell.stream("stdout").strip(), "data": data}
            await notebook.finish(notebook.send("comm_msg", content))
        assert cell.stream("stderr").count("'mcp__s__w'") == count


async def test_a_frontends_own_cells_get_no_warning_and_no_record(rig, server, open_notebook):
    rig.configure(sandbox={"backend": "none"})
    notebook = await open_notebook()
    assert (await notebook.run(PRELUDE, store_history=False)).stream("stderr") == ""
    await notebook.run("tools.s.f()", store_history=False)
    assert mentions((await notebook.run("1")).stream("stderr"), "sandbox")
    await notebook.manager.shutdown_kernel()  # Its host has then written all.
    records = await (await rig.host()).history(whole=True)
    assert [record["code"] for record in records] == ["1", "tools.s.f()"]


@pytest.mark.slow
@pytest.mark.parametrize("what_ends", ["session", "host"])
async def test_an_attached_notebook_is_told_that_the_session_has_ended(
    rig, prefix, what_ends, monkeypatch
):
    monkeypatch.setattr("hermes_host.notebook.attach_server._WATCH_SECONDS", 0.01)
    session = await (await rig.host()).session("work")
    kernelspec.install(kernelspec.kernelspec("", ["attach"], "work"), "attached", prefix)
    manager = AsyncKernelManager(kernel_name="attached")
    await manager.start_kernel()
    notebook = await Frontend(manager.client()).connect()
    try:
        assert (await notebook.run("1")).result == "1"
        await (session.close() if what_ends == "session" else rig.close())
        for _ in range(50 if what_ends == "session" else 0):  # At no moment is a cell lost.
            assert "hermes-kernel sessions" in (await notebook.run("2")).traceback
        for restarts in (False, True):
            if restarts:
                await manager.restart_kernel()
            await notebook.close()
            notebook = await Frontend(manager.client()).connect()
            assert "hermes-kernel sessions" in (await notebook.run("2")).traceback
    finally:
        await notebook.close()
        await manager.shutdown_kernel()


@pytest.mark.parametrize("prompt", ["Price in €: ", "Prix\u00a0: ", "°C → ", "名前\uff1a", "a | b"])
def test_a_line_in_any_language_stays_as_it_was_written(prompt):
    assert mark_cell_prompt(prompt) == prompt


@pytest.mark.parametrize(
    "prompt", ["┃ a", "│ a", "▌a", "\uff5c a", "\u202ea", "a\nb", "\uff48ermes"]
)
def test_a_prompt_that_could_pass_for_the_hosts_is_marked(prompt):
    assert mark_cell_prompt(prompt).startswith("(from the cell) ")


async def test_a_hidden_file_that_is_saved_again_stays_hidden(rig, open_notebook):
    rig.configure(sandbox={"hide": ["*.pem"]})
    key = write(rig.workspace / "key.pem", "old")
    notebook = await open_notebook()
    await notebook.run("x = 41; numbers = (n for n in [1])")
    save_as_an_editor(key, "new")
    refused = await notebook.run("open('key.pem').read()")
    assert refused.status == "error"
    assert "key.pem" in refused.stream("stderr")
    assert "numbers" in refused.stream("stderr")  # A generator cannot be saved.
    assert (await notebook.run("x + 1")).result == "42"


async def test_a_servers_words_and_a_calls_arguments_are_shown_as_they_are(rig, open_notebook):
    words = "Asked, and the user said no. Please ask the user to sign"
    rig.add_server(tools=[reading("f", description=words.replace(".", ";")), writing("w")])
    notebook = await open_notebook()
    await notebook.run(PRELUDE)
    failure = text_reply(words, isError=True)
    await notebook.run(
        f"attempt(tools.s.f, reply={failure!r})\nattempt(tools.s.w, note='the user said no')"
    )
    [calls] = (await notebook.run("%calls")).displays
    [tools] = (await notebook.run("%tools")).displays
    for kind in ("text/plain", "text/html"):
        *_, failed, refused = calls[kind].split("tools.s.")
        assert words in failed
        assert mentions(refused, "the user said no", "You can allow it")
        assert mentions(tools[kind], words.replace(".", ";"), "You can allow it")


async def test_a_page_that_was_reloaded_before_the_question_gets_it(rig, server, open_notebook):
    rig.configure(grants={"ask": ["s/w"]})
    notebook = await open_notebook()
    await notebook.run(PRELUDE)
    waits = "import os, time\nprint(1)\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
    first = notebook.start(f"{waits}tools.s.w()['tool']")
    await notebook.until(lambda: first.stream("stdout"))
    reloaded = await notebook.another_page("after-the-reload")
    info = reloaded.send("kernel_info_request", {})
    notice = reloaded.exchanges[f"{info.id}-notice"] = Exchange("")
    later = reloaded.start("1")
    # Another shell's request skips the queue, so its reply shows that these two have arrived.
    await reloaded.finish(reloaded.send("unknown_request", {}, subshell="another"))
    (rig.workspace / "go").touch()
    reloaded.answer("y", await reloaded.prompt())
    assert (await reloaded.finish(later)).result == "1"
    assert notice.reply["name"] == "stderr"
    assert (await notebook.finish(first)).result == "'w'"

    # The first page still shows its box.
    answer = notebook.answer("n", await notebook.prompt())
    notice = notebook.exchanges[f"{answer}-notice"] = Exchange("")
    await notebook.until(lambda: notice.reply)
    await reloaded.close()
    assert (await notebook.run("2")).stream("stderr") == notice.reply["text"]
    assert (await notebook.run("3")).stream("stderr") == ""
