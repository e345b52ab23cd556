"""What d257f98 stored still opens. `write_d257f98.py` made the files, with that commit.

Snapshots, kernelspecs and clients' entries hold module paths, so these tests fail if a module that
they name is moved. They use only the public API and the commands, which do not move.
"""

import ast
import hashlib
import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from jupyter_client.manager import run_kernel

from tests.formats.write import WORKSPACE
from tests.formats.write_d257f98 import CLIENT_FILE, HOME, SCRIPT, SHOP, put_shop_on_path
from tests.frontends.endpoint import Endpoint
from tests.frontends.wire import Wire, served
from tests.support import run_program

STORED = Path(__file__).with_name("d257f98")
FOREVER = {"max_age": 1e10}
KERNEL_MODULES = [
    *("calling", "errors", "helpers", "module", "namespaces", "pickling", "recall", "reporting"),
    *("stub", "toolkit.commands", "toolkit.files", "toolkit.plain", "toolkit.search", "values"),
]
"""Those that a snapshot names. They cannot move, and the names in them cannot change."""

on_its_python = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="the snapshots were made by Python 3.11"
)


@pytest.fixture
def shop(rig, monkeypatch):
    server, path = put_shop_on_path(rig.folder)
    monkeypatch.setenv("PATH", path)
    rig.configure_server("shop", **SHOP)
    return server


@pytest.fixture
def state(rig):
    folder = shutil.copytree(STORED / "state", rig.folder / "state", copy_function=shutil.copyfile)
    rig.configure(state_dir=str(folder), history=FOREVER, artifacts=FOREVER, snapshots=FOREVER)
    (rig.workspace / ".hermes/scripts").mkdir(parents=True)
    (rig.workspace / ".hermes/scripts/tidy.py").write_text(SCRIPT)
    return folder


@pytest.fixture
def home(rig, monkeypatch):
    """The home folder after `setup cursor`. The client's own file is exactly as it was written."""
    folder = shutil.copytree(STORED / "home", rig.folder / "home", copy_function=shutil.copyfile)
    journal = folder / ".local/state/hermes-kernel/setup/cursor/journal.json"
    journal.write_text(journal.read_text().replace(f'"path": "{HOME}', f'"path": "{folder}'))
    monkeypatch.setenv("HOME", str(folder))
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name)
    return folder


def digest(text, length):
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def test_the_stored_snapshot_names_each_of_these_kernel_modules():
    [snapshot] = STORED.glob("state/snapshots/snap-*")
    # In a pickle, each of these strings is followed by the opcode `r` and a small 32-bit number.
    named = re.findall(rb"hermes_kernel\.([a-z_.]+)r..\0\0", snapshot.read_bytes(), re.DOTALL)
    assert sorted({name.decode() for name in named}) == KERNEL_MODULES


@on_its_python
async def test_a_snapshot_gives_back_every_kind_of_variable(rig, shop, state):
    expected = {
        "plain, fetched": ({"rows": [1, 2.5, None]}, {"n": 1}),
        "page['content']": "1|one",
        "priced(2)": {"n": 4},
        "price is tools.shop.price is shop.price is hermes_tools.mcp__shop__price": True,
        "call('shop/price')['tool']": "price",
        "(await methods[0](n=5))['arguments']": {"n": 5},
        "price.map([{'n': 6}])[0]['arguments']": {"n": 6},
        "'content' in methods[1]()": True,
        "repr(signature.parameters['n'].default)": "...",
        "type(picture) is Media, bytes(picture), picture.uri": (True, b"\x89PNG", "file:///a.png"),
        "[type(error).__name__ for error in errors]": [
            *("ToolDenied", "MissingTool", "InvalidArguments", "ToolFailed", "_Unreachable"),
            *("ToolUnavailable", "BudgetExceeded"),
        ],
        "{isinstance(error, hermes_tools.ToolError) for error in errors}": {True},
        "errors[0].reason, errors[5].may_have_run": ("unknown_tool", True),
        "type(point) is Point, point.x, type(Tree.root) is Tree": (True, 3, True),
        "colour is Colour(1), str(late), lock.acquire()": (True, "4 days late", True),
        "view.tolist(), view.base is array, closed.closed": ([2, 3], True, True),
        "write_file('b.txt', 'two') and read_file('b.txt')['content']": "1|two",
        "terminal('echo ' + shell_quote('a b'))['output']": "a b",
        "describe('shop/price')[:16], budget()['used']": ("mcp__shop__price", 5),
        "[script['name'] for script in list_scripts()]": ["tidy"],
        "'plain' in [variable['name'] for variable in variables()]": True,
    }
    [snapshot] = state.glob("snapshots/snap-*")
    assert await (await rig.session()).restore(snapshot.name) == {}
    result = await rig.run(f"print([{', '.join(f'({code})' for code in expected)}])")
    assert result.error is None
    assert dict(zip(expected, ast.literal_eval(result.output), strict=True)) == expected
    assert shop.calls == ["price"] * 5


@on_its_python
async def test_a_named_session_resumes_with_its_variables_and_its_files(rig, shop, state):
    old, new = (digest(json.dumps([str(w), "analysis"]), 32) for w in (WORKSPACE, rig.workspace))
    for name in ("snapshots/session-{}", "session-files/v1/{}"):
        (state / name.format(old)).rename(state / name.format(new))
    session = await (await rig.host()).session("analysis")
    result = await session.execute("point.x, open('/tmp/note.txt').read()")
    assert (result.result, result.kernel.restored) == ("(3, 'kept')", True)


async def test_the_history_and_its_artifact_open(rig, state):
    host = await rig.host()
    [cell] = await host.history(whole=True)
    assert (cell["label"], cell["session"], cell["output"]) == ("sums", "analysis", "{'n': 1}\n")
    assert sorted(call["outcome"] for call in cell["calls"]) == ["denied", "invalid", "ok"]
    artifact, path = await host.artifact(cell["artifacts"][0]["uri"])
    assert (artifact.name, path.read_text()) == ("sums.csv", "a,b\n1,2\n")


async def test_search_vectors_are_used_and_not_made_again(rig, shop, state):
    def vectors():
        return {path.name: path.read_bytes() for path in state.glob("*vectors*")}

    before = vectors()
    rig.configure(search={"model": str(STORED / "model")})
    host = await rig.host()
    while not (found := await host.search_tools("return", 1)):
        assert host.warnings() == []
    assert (found[0]["name"], vectors()) == ("mcp__shop__refund", before)


@pytest.mark.slow
def test_a_listing_describes_a_server_that_is_still_starting(rig, shop, state):
    (shop.folder / "shop").write_text("#!/bin/sh\ncat > /dev/null\n")  # It never answers.
    with served(rig) as client:
        client.greet()
        [tool] = [t for t in client.ask("tools/list")["tools"] if t["name"] == "execute_code"]
    assert "price" in tool["description"]


@pytest.mark.slow
def test_a_kernelspec_starts_and_finds_the_packages_of_its_workspace(rig, state, monkeypatch):
    [packages] = state.glob(f"notebook-packages/1-{digest(str(WORKSPACE), 16)}-pip-*")
    name = f"1-{digest(str(rig.workspace), 16)}-pip-{sysconfig.get_config_var('SOABI')}"
    packages.rename(packages.with_name(name))
    spec = (STORED / "kernel.json").read_text().replace(f"{HOME}/config.json", str(rig.path))
    (folder := rig.folder / "jupyter/kernels/hermes").mkdir(parents=True)
    (folder / "kernel.json").write_text(spec.replace("/tmp/release/bin/python", sys.executable))
    monkeypatch.setenv("JUPYTER_PLATFORM_DIRS", "1")
    for variable in ("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(rig.folder / "jupyter"))
    code = "import tiny, hermes_tools; print(tiny.version, hermes_tools.budget()['limit'])"
    messages = []
    with run_kernel(kernel_name="hermes", cwd=rig.workspace) as client:
        client.execute_interactive(code, output_hook=messages.append)
    assert "".join(each["content"].get("text", "") for each in messages) == "1.0 7\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    # The script that pip wrote, and what `setup` registers where there is no such script.
    [[STORED / "hermes-kernel.txt"], ["-P", "-m", "hermes_host"]],
    ids=["script", "module"],
)
def test_the_entry_that_setup_registered_serves_the_clients_server(rig, shop, home, program):
    entry = json.loads((home / ".cursor/mcp.json").read_text())["mcpServers"]["hermes"]
    arguments = [word.replace(str(HOME), str(home)) for word in entry["args"]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, *program, *arguments]
    with subprocess.Popen(command, cwd=rig.workspace, **pipes) as process:
        client = Wire(process, "test", "2025-11-25", {})
        client.greet()
        client.call(code="from hermes_tools import tools\ntools.shop.price(n=1)")
    assert shop.arguments == [{"n": 1}]


@pytest.mark.slow
@pytest.mark.parametrize("theme", ["dark", "edited since"])
def test_the_journal_undoes_the_setup(rig, home, theme):
    file = home / ".cursor/mcp.json"
    file.write_text(file.read_text().replace("dark", theme))
    result = run_program("setup", "cursor", "--undo", "--yes", cwd=rig.workspace)
    assert result.returncode == 0, result.stderr
    assert json.loads(file.read_text()) == json.loads(CLIENT_FILE) | {"theme": theme}
    assert not (home / ".config/hermes-kernel/config.yaml").exists()


@pytest.mark.slow
def test_setup_converts_the_copy_and_can_still_be_undone(rig, shop, home):
    file = home / ".cursor/mcp.json"
    file.write_text(file.read_text().replace(str(HOME), str(home)))
    assert run_program("setup", "cursor", "--yes", cwd=rig.workspace).returncode == 0
    assert not (home / ".config/hermes-kernel/servers/cursor.json").exists()
    assert "shop" not in json.loads(file.read_text())["mcpServers"]
    code = "from hermes_tools import tools\ntools.shop.price(n=1)"
    assert run_program("exec", code, cwd=rig.workspace).returncode == 0
    assert shop.arguments == [{"n": 1}]
    assert run_program("setup", "cursor", "--undo", "--yes", cwd=rig.workspace).returncode == 0
    assert json.loads(file.read_text()) == json.loads(CLIENT_FILE)


@pytest.mark.slow
def test_a_module_that_was_written_out_still_reaches_the_host(rig, shop):
    shutil.copy(STORED / "hermes_tools.txt", rig.folder / "hermes_tools.py")
    program = """
from hermes_tools import *
with connect() as cell:
    print(mcp__shop__price.map([{"n": 1}])[0]["arguments"], budget()["used"], emit(1))
print(cell.result["status"], cell.result["emits"])
"""
    with Endpoint(rig) as endpoint:
        environment = endpoint.environment | {"HERMES_KERNEL_ENDPOINT": endpoint.url}
        output = subprocess.check_output(
            [sys.executable, "-S", "-c", program], cwd=rig.folder, env=environment, text=True
        )
    assert output == "{'n': 1} 1 None\nsuccess [1]\n"
