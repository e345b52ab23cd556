"""What must go on working inside each sandbox."""

import asyncio

import pytest

from tests.sandbox.stage import BACKENDS, EVERY, UNMOUNTED, git, under_each
from tests.support import until

PROCESSES = """
import concurrent.futures, multiprocessing, os, sqlite3, subprocess, tempfile
from multiprocessing import shared_memory
from hermes_tools import tools

def square(n):
    print(f"child {n}\\n", end="")
    return n * n

with multiprocessing.Pool(2) as pool:
    assert pool.map(square, [1, 2]) == [1, 4]
with multiprocessing.Manager() as manager:
    assert manager.dict(a=1)["a"] == 1
with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
    assert pool.submit(abs, -3).result() == 3
block = shared_memory.SharedMemory(create=True, size=10)
block.close(), block.unlink()
with tempfile.TemporaryDirectory() as folder:
    sqlite3.connect(f"{folder}/db").execute("create table t (a)")
subprocess.run("python -c 'print(6 * 7)' | cat > /dev/stdout", shell=True, check=True)
tools.s.f()
"""

GIT = """
import subprocess
open("file", "w").write("text")
subprocess.run(
    "git add file && git -c user.name=Test -c user.email=test@example.com commit -qm first && "
    "git switch -qc topic && git gc -q && git clone -q . $TMPDIR/clone && git log --format=%s",
    shell=True,
    check=True,
);
"""


@under_each(EVERY)
async def test_processes_git_and_interrupts(stage, backend):
    stage.use(backend, write=[".git"])
    server = stage.add_server()
    git(stage.workspace, "init")
    if backend == UNMOUNTED:  # An agent could add no file beside git's config there.
        await stage.be_a_person()

    result = await stage.run(PROCESSES)
    assert result.status == "success", (result.error, result.output)
    assert sorted(result.output.splitlines()) == ["42", "child 1", "child 2"]
    assert server.calls == ["f"]

    result = await stage.run(GIT)
    assert (result.status, result.output) == ("success", "first\n")

    running = asyncio.create_task(stage.run("subprocess.run('touch began; sleep 600', shell=True)"))
    await until((stage.workspace / "began").exists)
    await (await stage.session()).interrupt()
    assert (await running).status == "interrupted"
    assert await stage.value("square(3)") == 9


@pytest.mark.slow
@under_each([*BACKENDS, "landlock-1"])
async def test_pandas_and_matplotlib(stage, backend):
    stage.use(backend, memory="4GiB")
    result = await stage.run(
        "import pandas as pd, matplotlib.pyplot as plt\n"
        "pd.DataFrame({'a': [1, 2, 3]}).to_csv('table.csv')\n"
        "table = pd.read_csv('table.csv')\n"
        "table.plot(); plt.savefig('plot.png'); plt.show()\n"
        "int(table.a.sum())"
    )
    assert (result.result, len(result.images), result.hint) == ("6", 1, None), result.error
    assert (stage.workspace / "plot.png").read_bytes().startswith(b"\x89PNG")
