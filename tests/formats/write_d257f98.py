"""Writes what a user of d257f98 would have stored, for test_d257f98.py to open.

Install that commit with its extra `search`, and `onnx`, in a venv at /tmp/release. The stored files
name their interpreter, home folder and workspace, so all three have fixed places. Then run:

    /tmp/release/bin/python -m tests.formats.write_d257f98 tests/formats/d257f98
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from jupyter_client.manager import run_kernel

from hermes_host import BlockingHost
from tests.formats.surface import surface
from tests.formats.write import PROGRAM, WORKSPACE
from tests.servers.handle import RawServer

HOME = Path("/tmp/home")
SHOP = {"command": "shop"}
TOOLS = [
    {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}},
        "annotations": {"readOnlyHint": name == "price"},
    }
    for name, description in [("price", "What an item costs."), ("refund", "Give money back.")]
]
CLIENT_FILE = '{"mcpServers": {"shop": {"command": "shop"}}, "theme": "dark"}\n'
SCRIPT = "def double(n):\n    return 2 * n\n"
CELL = """
import enum, inspect, threading
import hermes_tools, numpy
from hermes_scripts.tidy import double
from hermes_tools import *

plain = {"rows": [1, 2.5, None]}
shop, price = tools.shop, mcp__shop__price
methods, signature = [price.aio, price.raw], inspect.signature(price)
picture = Media(b"\\x89PNG", "image/png", "file:///a.png")
fetched = price(n=1)["arguments"]
write_file("a.txt", "one\\n")
page = read_file("a.txt")

def failure_of(work):
    try:
        work()
    except ToolError as error:
        return error.with_traceback(None)

def unreachable():
    from unittest.mock import patch
    with patch("hermes_kernel.channel.rpc.host.request", side_effect=ToolUnavailable("Down.")):
        hermes_tools.mcp__shop__price

errors = [
    failure_of(lambda: call("shop/missing")),
    failure_of(lambda: shop.missing),
    failure_of(lambda: price(n="one")),
    failure_of(lambda: read_file("missing.txt")),
    failure_of(unreachable),
    ToolUnavailable("Lost.", "shop/refund", may_have_run=True),
    BudgetExceeded("Spent."),
]
del unreachable

def priced(n):
    return price(n=double(n))["arguments"]

class Point:
    def __init__(self, x):
        self.x = x

class Tree:
    pass

Tree.root = Tree()  # A class that its own body refers to is saved in two steps.

class Colour(enum.Enum):
    RED = 1

class Late(Exception):
    def __init__(self, days):
        super().__init__(f"{days} days late")

point, colour, late, lock = Point(3), Colour.RED, Late(4), threading.RLock()
array = numpy.arange(4)
view = array[2:]
with open("/tmp/note.txt", "w") as closed:
    closed.write("kept")
print(fetched)
artifact("sums.csv", "a,b\\n1,2\\n");
"""


def put_shop_on_path(folder):
    """Makes the command `shop`, since a stored listing is found by its server's command.

    Returns the server, and a value for PATH.
    """
    server = RawServer(folder / "shop", tools=TOOLS)
    (program := folder / "shop/shop").write_text(
        f"#!/bin/sh\nexec {shlex.join([server.entry['command'], *server.entry['args']])}\n"
    )
    program.chmod(0o755)
    return server, f"{program.parent}{os.pathsep}{os.environ['PATH']}"


def write_model(folder):
    """A sentence model of four words, in which `cheap` means `costs` and `return` means `money`."""
    from onnx import TensorProto, helper

    words = {"?": [0, 0, 0.1], "costs": [1, 0, 0], "money": [0, 1, 0]}
    words |= {"cheap": words["costs"], "return": words["money"]}
    numbers = [number for vector in words.values() for number in vector]
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["vectors"])],
        "words",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, None])],
        [helper.make_tensor_value_info("vectors", TensorProto.FLOAT, [1, None, 3])],
        [helper.make_tensor("table", TensorProto.FLOAT, [len(words), 3], numbers)],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    (folder / "onnx").mkdir(parents=True)
    (folder / "onnx/model.onnx").write_bytes(model.SerializeToString())
    vocabulary = {word: number for number, word in enumerate(words)}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}}
    tokenizer["model"] = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer) + "\n")


def write_session(out, config):
    """Snapshots, a session's files, the history, an artifact and search vectors."""
    (WORKSPACE / ".hermes/scripts").mkdir(parents=True)
    (WORKSPACE / ".hermes/scripts/tidy.py").write_text(SCRIPT)
    write_model(out / "model")
    settings = config["code_execution"] | {"search": {"model": str(out / "model")}}
    with BlockingHost(config | {"code_execution": settings}) as host:
        session = host.session("analysis")
        result = session.execute(CELL, label="sums")
        assert result.status == "success", result.error
        assert (skipped := session.snapshot().skipped) == {}, skipped
        (out / "hermes_tools.txt").write_text(host.stubs()["hermes_tools.py"])
        while not host.search_tools("cheap"):
            assert host.warnings() == [], host.warnings()
            time.sleep(0.1)


def write_listing(config_file):
    """`serve` stores the listings once a client has connected."""
    client = {"protocolVersion": "2025-11-25", "capabilities": {}}
    client["clientInfo"] = {"name": "test", "version": "1"}
    messages = [
        {"id": 1, "method": "initialize", "params": client},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
    ]
    command = [PROGRAM, "serve", "--config", config_file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as serving:
        for message in messages:
            serving.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        serving.stdin.flush()
        while not list(HOME.glob("state/listings/[0-9a-f]*")):
            time.sleep(0.1)
        serving.communicate()


def write_notebook(out, config_file, index):
    """A kernelspec, and a package that its kernel installs."""
    (index / "tiny").mkdir(parents=True)
    (index / "tiny/index.html").write_text('<a href="tiny-1.0-py3-none-any.whl">tiny</a>')
    with zipfile.ZipFile(index / "tiny/tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", 'version = "1.0"\n')
        info = "tiny-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    flags = ["--config", config_file, "--max-tool-calls", "7", "--pip"]
    subprocess.run([PROGRAM, "install", "--user", *flags], check=True)
    shutil.copy(HOME / ".local/share/jupyter/kernels/hermes/kernel.json", out)
    with run_kernel(kernel_name="hermes", cwd=WORKSPACE) as client:
        for code in ("%pip install tiny", "import tiny"):
            assert client.execute_interactive(code)["content"]["status"] == "ok"


def write_setup(out):
    """A client's file with our entry in it, the config that the entry names, and the journal."""
    (HOME / ".cursor").mkdir()
    (HOME / ".cursor/mcp.json").write_text(CLIENT_FILE)
    subprocess.run([PROGRAM, "setup", "cursor", "--yes"], cwd=WORKSPACE, check=True)
    for name in (".cursor", ".config/hermes-kernel", ".local/state/hermes-kernel/setup"):
        shutil.copytree(HOME / name, out / "home" / name)
    shutil.copyfile(PROGRAM, out / "hermes-kernel.txt")


def write(out, scratch):
    for name in [name for name in os.environ if name.startswith(("XDG_", "JUPYTER_", "HERMES_"))]:
        del os.environ[name]
    os.environ.update(HOME=str(HOME), PATH=put_shop_on_path(scratch)[1])
    settings = {"expose_mcp_tools": True, "workspace": str(WORKSPACE)}
    settings["state_dir"] = str(HOME / "state")
    settings["dependencies"] = {"index_url": (scratch / "index").as_uri()}
    config = {"mcp_servers": {"shop": SHOP}, "code_execution": settings}
    (config_file := HOME / "config.json").write_text(json.dumps(config))

    write_session(out, config)
    shutil.copytree(HOME / "state", out / "state", ignore=shutil.ignore_patterns(".*", "locks"))
    write_listing(config_file)
    write_notebook(out, config_file, scratch / "index")
    for name in ("listings", "notebook-packages"):
        ignore = shutil.ignore_patterns(".*", "__pycache__")
        shutil.copytree(HOME / "state" / name, out / "state" / name, ignore=ignore)
    write_setup(out)
    (out / "surface.json").write_text(json.dumps(surface(), indent=1) + "\n")


if __name__ == "__main__":
    WORKSPACE.mkdir()
    HOME.mkdir()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(sys.argv[1]).absolute(), Path(scratch))
    finally:
        shutil.rmtree(WORKSPACE)
        shutil.rmtree(HOME)
