"""A cell's output: whole where it fits, and bounded and recoverable where it does not."""

import asyncio
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_host import CallRecord, CellResult, End, KernelState, Output
from hermes_host.cells import output
from hermes_host.cells.output import OutputBuffer
from hermes_host.config.secrets.redaction import Redactor
from tests.support import mentions, numbers


@pytest.mark.shared_kernel
async def test_no_line_is_lost_however_many_or_however_late(rig):
    rig.configure(max_output_bytes=100_000)
    result = await rig.run("for n in range(10_000): print(n, flush=True)")
    assert result.output.split() == [str(n) for n in range(10_000)]
    for n in range(200):
        assert (await rig.run(f"print({n}, end='')")).output == str(n)


@pytest.mark.shared_kernel
async def test_a_flood_gives_a_bounded_reply_flat_memory_and_a_clean_next_cell(rig):
    await rig.run("1")
    tracemalloc.start()
    result = await rig.run(
        "print('first')\nfor _ in range(2000): print('x' * 99_999)\nprint('last')"
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30_000_000
    assert len(result.to_json()) < 100_000
    assert result.output.startswith("first\n")
    assert result.output.endswith("last\n")
    assert result.stdout_bytes_total == 200_000_011
    assert mentions(result.output, "start", "stdout_spill_path")
    assert (await rig.run("print('clean')")).output == "clean\n"


@pytest.mark.shared_kernel
async def test_a_cut_keeps_head_and_tail_and_the_next_cell_can_read_it_all(rig):
    rig.configure(max_output_bytes=10_000)
    code = "import sys\nfor n in range(9000): print('é', n)\nprint('trouble', file=sys.stderr)"
    reply = (await rig.run(code)).to_dict()
    whole = "".join(f"é {n}\n" for n in range(9000)) + "--- stderr ---\ntrouble\n"
    head, marker, tail = reply["output"].split("...")
    assert whole.startswith(head[:-1])
    assert whole.endswith(tail[1:])
    assert round(len(head.encode()) / len((head + tail).encode()), 1) == 0.4
    assert 9900 < len(reply["output"].encode()) <= 10_000
    assert (reply["stdout_truncated"], reply["stdout_bytes_total"]) == (True, len(whole.encode()))
    assert f"{len(whole.encode()):,} bytes" in marker
    assert await rig.value(f"open({reply['stdout_spill_path']!r}).read() == {whole!r}")


async def test_the_output_of_a_kernel_that_died_can_be_read_from_its_successor(rig):
    result = await rig.run("import os\nprint('x' * 100_000)\nos._exit(1)")
    assert await rig.value(f"len(open({result.stdout_spill_path!r}).read())") == 100_001


@pytest.mark.shared_kernel
async def test_only_the_latest_spill_files_are_kept(rig):
    rig.configure(max_output_bytes=1000)
    paths = [(await rig.run("print('x' * 2000)")).stdout_spill_path for _ in range(12)]
    kept = await rig.value(f"import os\n[os.path.exists(path) for path in {paths}]")
    assert kept == [False] * 2 + [True] * 10


async def test_output_from_c_and_children_is_the_cells_in_order(rig, capfd):
    result = await rig.run(r"""
import ctypes, os, subprocess, sys
print("a")
os.system("echo b; echo E >&2")
ctypes.PyDLL(None).puts(b"c")
subprocess.run(["echo", "d"], stdout=sys.stdout)
if (child := os.fork()) == 0:
    print("e")
    os._exit(0)
os.waitpid(child, 0)
os.write(1, b"\xff \xc3"), os.write(1, b"\xa9\n"), sys.stdout.buffer.write(b"f\n")
print("\ud800", "\x1b[1;31mred\x1b[0m", "\x1b]8;;url\x1b\\link")""")
    assert result.output == "a\nb\nc\nd\ne\n\ufffd é\nf\n\\ud800 red link\n--- stderr ---\nE\n"
    assert capfd.readouterr() == ("", "")


@pytest.mark.shared_kernel
async def test_c_code_that_holds_the_interpreter_can_write_more_than_a_pipe_holds(rig):
    code = "import ctypes\nctypes.PyDLL(None).write(1, 'é'.encode() * 500_000, 1_000_000)"
    result = await rig.run(code)
    assert (result.result, result.stdout_bytes_total) == ("1000000", 1_000_000)
    assert "\ufffd" not in result.output


async def test_a_cell_that_closes_or_replaces_the_streams_does_not_silence_the_next(rig):
    await rig.run("import logging, os, sys\nlogging.basicConfig()")
    await rig.run("sys.stdout.close(); sys.stdout = None; os.close(1)")
    result = await rig.run("print('seen'); logging.error('too')")
    assert result.output == "seen\n--- stderr ---\nERROR:root:too\n"


@pytest.mark.shared_kernel
async def test_an_earlier_cells_thread_is_reported_apart_from_this_cells_output(rig):
    await rig.run("""
import threading
go = threading.Event()
thread = threading.Thread(target=lambda: (go.wait(), print("from cell 1")))
thread.start()""")
    result = await rig.run("go.set(); thread.join(); print('from cell 2')")
    assert result.output == "from cell 2\n"
    assert "from cell 1" in result.warning


@pytest.mark.shared_kernel
async def test_a_megabyte_in_the_result_or_the_exception_leaves_the_reply_bounded(rig):
    for code, key in (("'é' * 10**6", "result"), ("raise OSError(chr(0) * 10**6)", "error")):
        text = (await rig.run(f"print('x' * 10**6)\n{code}")).to_json()
        assert len(text.encode()) < 100_000
        assert "[cut" in json.loads(text)[key]
    assert await rig.value("len(_)") == 10**6


@pytest.mark.shared_kernel
async def test_a_plot_is_an_image_and_never_text(rig):
    result = await rig.run("import matplotlib.pyplot as plt\nplt.plot([1, 2]);")
    assert [image.mime_type for image in result.images] == ["image/png"]
    assert result.images[0].data.startswith(b"\x89PNG")
    assert "iVBOR" not in result.to_json()


@pytest.mark.shared_kernel
async def test_images_past_the_limit_are_left_out_with_a_warning(rig):
    result = await rig.run("for _ in range(25): display({'image/png': b'x'}, raw=True)")
    assert len(result.images) == 20
    assert 20 in numbers(result.warning)


@pytest.mark.shared_kernel
async def test_a_slow_consumer_of_events_slows_the_cell_and_misses_nothing(rig):
    code = "for _ in range(200): print('x' * 99_999)\nopen('finished', 'w').close()"
    received = 0
    async for event in (await rig.session()).stream(code):
        if isinstance(event, Output):
            received += len(event.text)
            assert received > 17_000_000 or not (rig.workspace / "finished").exists()
            await asyncio.sleep(0.002)
    assert isinstance(event, End)
    assert received == 20_000_000


texts = st.builds(lambda text, times: text * times, st.text(max_size=5), st.integers(0, 3000))


@settings(derandomize=True, deadline=None)
@given(cap=st.integers(500, 5000), streams=st.tuples(texts, texts), others=st.tuples(*[texts] * 4))
def test_any_reply_stays_under_twice_the_cap(cap, streams, others):
    buffer = OutputBuffer(cap, Redactor())
    buffer.write("stdout", streams[0])
    buffer.write("stderr", streams[1])
    path = "/tmp/hermes-host-12345678/s-12345678/output-123456.txt"
    rendered = buffer.render("stdout_spill_path")
    buffer.close()
    result = CellResult(
        *("interrupted", rendered.text, -1, 50, 300.123, KernelState(False, 99, False, "none")),
        **dict(zip(("result", "error", "hint", "warning"), others, strict=True)),
        error_kind="kernel_died",
        stdout_truncated=rendered.is_cut,
        stdout_bytes_total=rendered.total_bytes,
        stdout_spill_path=path,
        calls=(CallRecord(others[0], error=others[1]),) * 9,
        max_reply_bytes=2 * cap,
    )
    assert len(rendered.text.encode()) <= cap
    assert len(result.to_json().encode()) < 2 * cap


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["a", "é", "\n", "\x1b[31m", "\x1b[2K", "\x1b]0;t\x07"])), st.data()
)
def test_escape_codes_are_removed_wherever_the_writes_split_them(parts, data):
    text = "".join(parts) * 40
    cut = data.draw(st.integers(0, len(text)))
    buffer = OutputBuffer(500, Redactor())
    buffer.write("stdout", text[:cut])
    buffer.write("stdout", text[cut:])
    buffer.finish()
    assert b"".join(buffer.chunks()).decode() == "".join(p for p in parts if len(p) == 1) * 40
    buffer.close()


def test_a_spill_says_how_much_it_could_not_keep(monkeypatch):
    monkeypatch.setattr(output, "MAX_SPILL_BYTES", 1000)
    buffer = OutputBuffer(500, Redactor())
    for _ in range(10):
        buffer.write("stdout", "x" * 300)
    buffer.finish()
    assert (
        b"".join(buffer.chunks()) == b"x" * 1000 + b"\n... [2,000 more bytes were not kept] ...\n"
    )
    buffer.close()
