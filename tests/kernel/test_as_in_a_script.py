"""Code that works in a script works in a cell, an agent's or a notebook's."""

import pytest

from hermes_host.cells.output import Redraws
from tests.support import mentions

BROKEN_STREAMS = [
    'with open("o.txt", "w") as f: sys.stdout = f; print(1)',
    'with open("o.txt", "w") as sys.stderr: pass',
    "raw = sys.stdout.detach()",
    "sys.stdout = sys.stderr = object()",
    "sys.stdout = None",
]
LOOPS = [
    "asyncio.run(job())",
    "asyncio.new_event_loop().run_until_complete(job())",
    "asyncio.get_event_loop().run_until_complete(job())",
    "loop = asyncio.get_event_loop()\nx, = loop.run_until_complete(asyncio.gather(job()))\n"
    "loop.close()\nx",
    "asyncio.set_event_loop(loop := asyncio.new_event_loop())\n"
    "x, = loop.run_until_complete(asyncio.gather(job()))\nloop.close()\nx",
    "with asyncio.Runner() as runner: x = runner.run(job())\nx",
    "await job(); asyncio.get_event_loop().run_until_complete(job())",
]
JOB = """
import asyncio, hermes_tools
async def job():
    await asyncio.sleep(0.001)
    return (await hermes_tools.tools.s.f.aio())["tool"]
"""
POOLS = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
def square(n): return n * n
with ProcessPoolExecutor(2) as pool, multiprocessing.Pool(1) as other:
    squares = list(pool.map(square, [1, 2])) + other.map(square, [3])
squares"""


async def test_a_cell_that_breaks_a_stream_ends_and_the_next_can_print(rig):
    await rig.run("import sys")
    for code in BROKEN_STREAMS:
        assert (await rig.run(code)).status == "success", code
        assert (await rig.run("print(1); print(2, file=sys.stderr)")).output.endswith("2\n")
    await rig.run("del sys.stdout")
    assert (await rig.run("print(f.name)")).output == "o.txt\n"


async def test_every_way_to_run_a_coroutine_and_a_pool_of_processes(rig, server):
    await rig.run(JOB)
    for code in LOOPS:
        result = await rig.run(code)
        assert (result.result, result.output) == ("'f'", ""), result.error
    assert mentions((await rig.run("asyncio.get_event_loop().run_forever()")).hint, "await")
    waits = "asyncio.get_event_loop().run_until_complete(asyncio.sleep(600))"
    assert (await rig.run(waits, timeout=0.2)).status == "timeout"
    pooled = await rig.run(POOLS)
    assert (pooled.result, pooled.output, pooled.kernel.state_reset) == ("[1, 4, 9]", "", False)


@pytest.mark.shared_kernel
async def test_a_progress_bar_leaves_its_last_drawing(rig):
    result = await rig.run(r"""
import subprocess
for i in range(5000): print(f"\r{i}/5000 done", end="")
print("\r\nkept\r")
subprocess.run(r"printf '1%%\r50%%\r100%%\r' >&2", shell=True);""")
    assert result.output == "4999/5000 done\r\nkept\r\n--- stderr ---\n100%"
    bar = await rig.run("from tqdm.auto import tqdm\nfor _ in tqdm(range(50), mininterval=0): pass")
    assert (bar.output.count("%|"), "100%|" in bar.output) == (1, True)


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_redraws_do_not_depend_on_how_the_text_arrives(size):
    text, redraws = "a\rbb\r\nc\n\r\rd\r\r\ne\rf", Redraws()
    fed = [redraws.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(fed) + redraws.flush() == "bb\r\nc\nd\r\nf"
    assert redraws.feed("\rg\rh\n") == "\nh\n"


@pytest.mark.shared_kernel
async def test_the_file_functions_take_hermes_agents_arguments(rig):
    code = """
import os
from hermes_tools import patch, search_files, write_file
for age, name in enumerate("bca"):
    write_file(name, "x", cross_profile=False), os.utime(name, (0, 1000 - age))
patch(path="c", old_string="x", new_string="", mode="replace", patch=None, cross_profile=True)
[search_files("*", "files", order=order)["files"] for order in ("discovery", "modified")]"""
    assert await rig.value(code) == [["./a", "./b", "./c"], ["./c", "./b", "./a"]]
    assert "V4A" in (await rig.run("patch(mode='patch', patch='*** Begin Patch')")).error
    assert mentions((await rig.run("patch('a', 'x')")).error, "InvalidArguments", "new_string")
