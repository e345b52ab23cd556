"""Reading a notebook's code, for `run` and for the pytest plugin alike."""

import json
import subprocess
import sys

import pytest

from hermes_host import HostError
from hermes_host.storage.notebooks import CodeCell, read_notebook

OLD_CELL = {"cell_type": "code", "input": ["a\n", "b"], "language": "python", "outputs": []}


@pytest.mark.parametrize(
    "notebook",
    [
        {"cells": [{"cell_type": "code", "source": ["a\n", "b"]}]},
        {"cells": [{"cell_type": "code", "source": "a\nb", "metadata": None}], "nbformat": 4},
        {"nbformat": 3, "metadata": {}, "worksheets": [{"cells": [OLD_CELL], "metadata": {}}]},
    ],
)
def test_a_bare_notebook_and_an_old_one_are_read(notebook):
    assert read_notebook(json.dumps(notebook), "n").cells == [CodeCell(1, "a\nb", False)]


@pytest.mark.parametrize("text", ["", "{", "[]", "{}", "7", '{"cells": [{}]}', '{"cells": 1}'])
def test_what_is_no_notebook_is_named(text):
    with pytest.raises(HostError, match=r"n\.ipynb.*Jupyter"):
        read_notebook(text, "n.ipynb")


WATCHES_THE_IMPORTS = """
import asyncio, sys, threading
from hermes_host import Host
from hermes_host.serving.operations.directory import Names
from hermes_host.serving.operations.handlers import Handlers
from hermes_host.serving.operations.requester import Requester
from hermes_host.cells.request import Origin

def watch(event, arguments):
    if event == "import" and arguments[0].startswith("nbformat"):
        on_the_loop.add(threading.current_thread() is threading.main_thread())

async def main(config, script):
    async with Host(config) as host:
        if script:
            assert (await host.run_script(script)).status == "success"
        else:
            cell = await (await host.session()).execute("1")
            wanted = {"notebook": True, "id": cell.id}
            handlers = Handlers(host, Names(host))
            await handlers.perform("get_history", wanted, Requester(Origin("cli")))

on_the_loop = set()
sys.modules["rfc3987_syntax"] = None
sys.addaudithook(watch)
asyncio.run(main(*sys.argv[1:]))
print(on_the_loop)
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_read", [True, False], ids=["read", "exported"])
def test_nbformat_is_not_imported_on_the_event_loop(rig, is_read):
    cells = [OLD_CELL | {"input": "1"}]
    old = {"nbformat": 3, "metadata": {}, "worksheets": [{"cells": cells, "metadata": {}}]}
    (script := rig.workspace / "old.ipynb").write_text(json.dumps(old))
    command = [sys.executable, "-c", WATCHES_THE_IMPORTS, rig.path, script if is_read else ""]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "{False}\n", done.stderr
