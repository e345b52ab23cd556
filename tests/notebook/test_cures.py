"""Follows each cure word for word, under `lab`, an installed kernelspec and `serve`."""

import re
import socket
import zipfile

import pytest
from click.testing import CliRunner
from jupyter_client import AsyncKernelManager

from hermes_host.frontends.cli import main
from hermes_host.frontends.jupyter import kernelspec
from tests.frontends.wire import served
from tests.launchers.project import wheel_files
from tests.notebook.frontend import Frontend, install

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

KEY = r"(code_execution[\w.]*\w)"


def offer_a_package(rig):
    (folder := rig.folder / "index/tiny").mkdir(parents=True)
    with zipfile.ZipFile(folder / (name := "tiny-1.0-py3-none-any.whl"), "w") as wheel:
        for path, text in wheel_files("tiny", "1.0").items():
            wheel.writestr(path, text)
    (folder / "index.html").write_text(f'<a href="{name}">{name}</a>')
    rig.configure(dependencies={"index_url": folder.parent.as_uri()})


@pytest.fixture
def walls(rig, server):
    """Cells that each meet one."""
    offer_a_package(rig)
    rig.configure(expose_mcp_tools=[], max_tool_calls=1)
    (data := rig.folder / "data").mkdir()
    (data / "x.csv").touch()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield [
            "import hermes_tools; hermes_tools.call('s/f')",
            "import hermes_tools; hermes_tools.call('s/w')",
            f"import socket; socket.create_connection({listener.getsockname()}).close()",
            "%pip install tiny",
            "open('../data/x.csv').close()",
            "open('../data/x.csv', 'w').close()",
        ]


def follow(rig, text, *, by_command):
    """Does what the text says, and only that."""

    def put(key, value):
        *sections, last = key.split(".")[1:]
        place = rig.settings
        for section in sections:
            place = place.setdefault(section, {})
        place[last] = [*place.get(last, []), *value] if isinstance(value, list) else value
        rig.save()

    data = str(rig.folder / "data")
    if (command := re.search(r"`hermes-kernel (install .*?)`", text)) and by_command:
        words = command[1].replace(" N", " 5").split()
        assert CliRunner().invoke(main, words).exit_code == 0
    elif found := re.search(rf"{KEY} to (true|/\S+)", text):
        put(found[1], found[2] == "true" or found[2])
    elif found := re.search(rf"{KEY} is off.*[Ss]et it to true", text):
        put(found[1], True)
    elif found := re.search(rf"adding '(.*?)' to {KEY}", text):
        put(found[2], [found[1]])
    elif found := re.search(rf"add (?:it|its folder) to {KEY}", text):
        put(found[1], [data])
    else:
        put(re.search(rf"{KEY} does it too", text)[1], 5)


@pytest.mark.parametrize(
    ("start", "by_command"), [("lab", True), ("installed", True), ("installed", False)]
)
async def test_in_a_notebook(rig, walls, prefix, monkeypatch, start, by_command):
    if start == "lab":

        def run_lab(_, spec, name):
            kernelspec.install(spec, name, prefix)
            return 0

        monkeypatch.setattr(kernelspec, "run_lab", run_lab)
        assert CliRunner().invoke(main, ["lab", "--config", str(rig.path)]).exit_code == 0
    else:
        install(prefix, "--config", rig.path, "--name", "work")
    (rig.workspace / "beside.csv").touch()
    manager = AsyncKernelManager(kernel_name="hermes" if start == "lab" else "work")
    (elsewhere := rig.folder / "elsewhere").mkdir()
    rig.configure(workspace=str(elsewhere))
    await manager.start_kernel(cwd=rig.workspace)
    notebook = await Frontend(manager.client()).connect()
    try:
        twice = "import hermes_tools; [hermes_tools.call('s/f') for _ in range(2)]"
        for code in [*walls, twice, "open('beside.csv').close()"]:
            stopped = await notebook.run(code)
            assert stopped.status == "error", code
            text = stopped.traceback + stopped.stream("stderr")
            follow(rig, text, by_command=by_command)
            if "restart the kernel" in text:
                await notebook.close()
                await manager.restart_kernel()
                notebook = await Frontend(manager.client()).connect()
            assert (await notebook.run(code)).status == "ok", text
    finally:
        await notebook.close()
        await manager.shutdown_kernel()


def test_under_serve(rig, walls):
    with served(rig, name="claude-code") as wire:
        wire.greet()
        for code in walls:
            stopped = wire.call(code=code)
            assert stopped["isError"], code
            follow(rig, text := stopped["content"][0]["text"], by_command=False)
            assert not wire.call(code=code, reset="reset=true" in text)["isError"], text
