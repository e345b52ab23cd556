"""What every remote launcher shares, shown on the cheapest one: `command`."""

import asyncio
import os
import signal
import subprocess
import sys
import time
import tomllib
import venv
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from hermes_host import ConfigError, Host
from hermes_host.cells.context import HostContext
from hermes_host.config.launcher_config import LauncherConfig
from hermes_host.launchers.base import KernelOptions
from hermes_host.processes import family
from hermes_kernel.relay import start
from tests.remote_machines import COMMAND, bare_packages, program, short_folder
from tests.support import is_gone, mentions, until, until_gone

pytestmark = pytest.mark.slow

WRITES = """
def writes(path):
    try:
        open(path, 'x' if path == 'new' else 'r+').close()
    except OSError:
        return False
    return True
"""


@pytest.fixture
def temp(rig):
    """The far side's temporary folder."""
    with short_folder() as folder:
        rig.configure(launcher={**COMMAND, "env": {"TMPDIR": str(folder)}})
        yield folder


def change(rig, **keys):
    rig.configure(launcher=rig.settings["launcher"] | keys)


def relay():
    [found] = [p for p in psutil.Process().children() if "sys.stdin.buffer" in str(p.cmdline())]
    return found


def bare_python(folder, *, with_packages):
    venv.create(folder, symlinks=True)
    if with_packages:
        bare_packages(next(folder.glob("lib/*/site-packages")))
    return str(folder / "bin/python")


def with_setup(monkeypatch, **setup):
    site = HostContext.launch_context
    monkeypatch.setattr(
        HostContext, "launch_context", lambda *a: replace(site(*a), options=KernelOptions(**setup))
    )


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock", "none"])
async def test_the_far_sandbox_is_the_one_that_is_reported(rig, temp, backend):
    if backend == "bubblewrap":
        program("bwrap")
    subprocess.run(["git", "init", "-q", rig.workspace], check=True)
    (rig.workspace / "json.py").write_text("raise SystemExit('a planted module ran')")
    (script := rig.workspace / "server.py").touch()
    rig.configure_server(command=sys.executable, args=[str(script)], enabled=False)
    rig.configure(sandbox={"backend": backend})
    surveyed = await (await rig.host()).sandbox()

    paths = ["new", str(rig.path), ".git/config", "server.py"]
    result = await rig.run(f"{WRITES}\n[writes(path) for path in {paths}]")
    assert surveyed.backend == result.kernel.sandbox == backend
    assert result.result == str([True, *[backend == "none"] * 3])
    assert (rig.workspace / "new").exists()
    warning = result.warning or ""
    assert ("no sandbox" in warning) == (backend == "none")
    hint = (await rig.run(f"open({str(rig.path)!r})")).hint or ""
    assert ("sandbox" in hint) == (backend != "none")


async def test_a_setup_holds_on_the_far_side_and_secrets_in_its_env_are_redacted(
    rig, temp, monkeypatch
):
    far = rig.folder / "far"
    (far / "sub").mkdir(parents=True)
    (far / ".env").write_text("A=far\nB=far\nFAR_TOKEN=not-for-a-model\n")
    (rig.workspace / "cells.env").write_text("B=file\nC=file\n")
    (far / ".venv").mkdir()
    python = bare_python(far / ".venv", with_packages=True)
    monkeypatch.setenv("PYTHONHOME", "/of/the/host")
    change(rig, workspace=str(far))
    monkeypatch.setenv("HOST_TOKEN", "of-the-host")
    rig.configure(env_files=["cells.env"], env={"C": "config"}, env_passthrough=["PYTHON*"])
    with_setup(monkeypatch, python=".venv/bin/python", dir="sub", workspace_env=True)
    await rig.be_a_person()  # An agent's run loads no .env.
    code = """
import dill, os, sys
names = ['A', 'B', 'C', 'FAR_TOKEN', 'PYTHONHOME']
sys.executable, os.getcwd(), 'extra' in dill.__file__, *map(os.environ.get, names)"""
    expected = (python, str(far / "sub"), True, "far", "file", "config", "[REDACTED]", None)
    assert await rig.value(code) == expected
    assert "HOST_TOKEN" not in relay().environ()


async def test_a_far_env_file_is_not_loaded_if_it_is_the_configs_or_a_link(rig, temp, monkeypatch):
    (rig.folder / ".env").write_text("OF_THE_SERVERS=1")
    (rig.workspace / ".env").symlink_to(rig.folder / "elsewhere")
    (rig.folder / "elsewhere").write_text("OUTSIDE=1")
    change(rig, workspace=str(rig.folder))
    with_setup(monkeypatch, dir="workspace", workspace_env=True)
    await rig.be_a_person()
    result = await rig.run("import os\nos.getenv('OF_THE_SERVERS'), os.getenv('OUTSIDE')")
    assert result.result == "(None, None)"
    assert result.warning.count(".env was not loaded") == 2


async def test_what_is_missing_on_the_far_side_is_named(rig, temp, monkeypatch):
    async def refusal(**keys):
        before = rig.settings["launcher"]
        change(rig, **keys)
        result = await rig.run("1")
        rig.configure(launcher=before)
        assert (result.error_kind, result.kernel.sandbox) == ("not_started", "none")
        return result.error

    empty = bare_python(rig.folder / "empty", with_packages=False)
    error = await refusal(python=empty)
    assert mentions(error, empty, "ipykernel", "ipython", "msgpack")
    assert "pip install 'ipykernel>=7.4" in error
    assert "No such file" in await refusal(python="/nowhere/python")
    assert mentions(await refusal(argv=["nowhere"]), "nowhere")
    assert "launcher.workspace" in await refusal(workspace="/nowhere")
    assert mentions(await refusal(argv="sh -c 'echo no entry >&2; exit 3'"), 3, "no entry")
    assert "connect_timeout" in await refusal(argv="sh -c 'sleep 600'", connect_timeout=0.2)
    assert mentions(await refusal(argv="sh -c yes"), "text")
    (planted := rig.workspace / "prefix").touch(mode=0o755)
    assert mentions(await refusal(argv=[str(planted)]), planted, "cells")
    for setup, words in [
        ({"metadata": "dependencies = ['x']"}, "PEP 723"),
        ({"python": "missing/python"}, "missing/python does not exist"),
        ({"dir": str(rig.folder)}, "dir must lie inside the workspace"),
    ]:
        with monkeypatch.context() as patch:
            with_setup(patch, **setup)
            assert words in await refusal()
    await rig.close()
    assert list(temp.glob("*/*")) == []


async def test_a_login_that_prints_and_starts_at_home_gets_a_temporary_workspace(rig, temp):
    others = psutil.Process().children(recursive=True)
    change(rig, argv=["sh", "-c", 'echo Welcome; cd; exec "$@"', "-"])
    result = await rig.run("import os\nopen('file', 'w').close()\nprint(os.getcwd())")
    assert result.output.startswith(str(temp))
    assert "launcher.workspace" in result.warning
    assert (await rig.run("open('file').read()", reset=True)).result == "''"
    everything = [p for p in psutil.Process().children(recursive=True) if p not in others]
    await rig.close()
    assert list(temp.glob("*/*")) == []
    await until_gone(everything)


async def test_files_wait_for_an_evicted_session_and_go_once_it_is_closed(rig, temp):
    rig.configure(max_session_kernels=1)
    host = await rig.host()
    first, second = await host.session(), await host.session()
    code = "import os\nos.environ['TMPDIR']"
    folder = Path((await first.execute(code)).result.strip("'"))
    its_relay = relay()
    await second.execute(code)
    await until(lambda: is_gone(its_relay.pid))
    assert folder.exists()
    await first.close()
    await second.execute("1", reset=True)
    assert not folder.exists()


async def test_a_silent_link_is_given_up_but_a_busy_host_is_not(rig, server, temp):
    change(rig, heartbeat_timeout=3)
    await rig.value("x = 1")
    time.sleep(4.5)  # As a program might, between two cells.
    assert await rig.value("x") == 1

    far = [its_relay := relay(), *its_relay.children(recursive=True)]
    cell = asyncio.create_task(
        rig.run("from hermes_tools import call\ncall('s/f', {'sleep': 600})")
    )
    await until(lambda: server.calls)
    its_relay.send_signal(signal.SIGSTOP)
    result = await cell
    assert (result.error_kind, result.kernel.state_reset) == ("kernel_died", True)
    assert mentions(result.error, "3 s")
    await until(lambda: server.received("notifications/cancelled"))
    await until_gone(far)


def test_the_far_sides_requirements_are_the_projects():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())
    assert set(start.requirements()) <= set(project["project"]["dependencies"])


def test_descendants_are_found_without_psutil():
    command = ["sh", "-c", "sh -c 'sleep 600 & echo $$ $!; wait' & wait"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as top:
        expected = list(map(int, top.stdout.readline().split()))
        found = family.descendants_in_proc(top.pid)
        os.killpg(top.pid, signal.SIGKILL)
    assert found == expected


@pytest.mark.parametrize(
    ("launcher", "message"),
    [
        ({"image": "x"}, "image container local"),
        ({"type": "ssh"}, "host"),
        ({"type": "ssh", "host": "-oProxyCommand=x"}, "dash"),
        ({"type": "ssh", "host": "h", "network": False}, "network container"),
        ({"type": "command", "argv": "a 'b"}, "No closing quotation"),
        ({"type": "container", "image": "x", "mounts": ["/data"]}, "SOURCE:/TARGET"),
        ({"type": "container", "image": "x", "mounts": ["/a:/b:r0"]}, "SOURCE:/TARGET"),
        ({"type": "ray", "resources": {"memory": 4}}, "memory unit"),
        ({"type": "ray", "resources": {"cpu": -1}}, "resources.cpu"),
        ({"type": "docker"}, "'container'"),
    ],
)
def test_a_launcher_that_cannot_be_meant_is_refused(launcher, message):
    with pytest.raises(ConfigError) as error:
        Host({"code_execution": {"launcher": launcher}})
    assert mentions(error.value, *message.split())


def test_options_and_resources_are_read_as_people_write_them():
    def read(**keys):
        return LauncherConfig.model_validate(keys)

    options = {"Port": 2222, "Compression": True}
    assert read(type="SSH", host="h", options=options).options == (
        *("-o", "Port=2222", "-o", "Compression=yes"),
    )
    assert read(type="command", argv="srun -p a,b --pty=no").argv[:3] == ("srun", "-p", "a,b")
    resources = read(type="ray", resources={"CPU": "2", "memory": "1GiB", "TPU": 1}).resources
    assert resources == {"cpu": 2, "memory": 2**30, "TPU": 1}
    networks = [read(type="container", image="i", network=n).network for n in ("off", "none", "db")]
    assert networks == [False, False, "db"]


async def test_a_notebook_runs_on_a_far_kernel(rig, server, temp, open_notebook):
    notebook = await open_notebook()
    asking = notebook.start(
        "import hermes_tools\nprint(hermes_tools.tools.s.f()['tool'])\n"
        "display(input())\nimport hermes_kernel\nhermes_kernel.__file__"
    )
    await notebook.prompt()
    notebook.answer("typed")
    done = await notebook.finish(asking)
    assert (done.stream("stdout"), done.displays) == ("f\n", [{"text/plain": "'typed'"}])
    assert str(temp) in done.result
