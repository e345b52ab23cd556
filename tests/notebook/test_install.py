"""`install`, and the life of the process that its kernelspec starts."""

import json
import subprocess
import sys

import psutil
import pytest
from click.testing import CliRunner

from hermes_host.frontends.cli import main
from hermes_host.frontends.jupyter import kernelspec
from tests.notebook.frontend import install
from tests.support import until_gone


def arguments(folder):
    argv = json.loads((folder / "kernel.json").read_text())["argv"]
    return argv[argv.index("kernel") + 1 : -2]


def test_the_kernelspec_remembers_the_config_and_the_flags(rig, prefix, monkeypatch):
    monkeypatch.chdir(rig.folder)
    install(prefix, "--config", "config.json", "--network", "--pip", "--max-tool-calls", 0)
    flags = ["--network", "--pip", "--max-tool-calls", "0"]
    kernels = prefix / "share/jupyter/kernels"
    assert arguments(kernels / "hermes") == [*flags, "--config", str(rig.path)]

    assert CliRunner().invoke(main, ["install", "--max-tool-calls", "7"]).exit_code == 0
    assert arguments(kernels / "hermes") == [*flags[:-1], "7", "--config", str(rig.path)]
    install(prefix, "--config", "config.json")
    assert arguments(kernels / "hermes") == ["--config", str(rig.path)]

    assert CliRunner().invoke(main, ["install"]).exit_code == 0
    assert arguments(rig.folder / "jupyter_data_dir/kernels/hermes") == []

    monkeypatch.setenv("HERMES_KERNEL_CONFIG", "config.json")
    install(prefix, "--name", "Work")
    assert arguments(kernels / "work") == ["--config", str(rig.path)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--config", "missing.yaml"], "missing.yaml"),
        (["--user", "--sys-prefix"], "--sys-prefix"),
        (["--name", "../up"], "Invalid kernel name"),
        (["--prefix", "config.json"], "config.json"),
    ],
)
def test_bad_options_install_nothing(rig, monkeypatch, options, message):
    monkeypatch.chdir(rig.folder)
    result = CliRunner().invoke(main, ["install", *options])
    assert (result.exit_code, message in result.stderr) == (2, True), result.output
    assert not list(rig.folder.rglob("kernel.json"))


@pytest.mark.slow
async def test_the_host_and_all_that_it_started_end_when_jupyter_is_killed(rig, server, prefix):
    install(prefix, "--config", rig.path)
    script = """
import sys
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(kernel_name="hermes")
client.execute("import hermes_tools; hermes_tools.tools.s.f()", reply=True)
client.execute("while True: pass")
print(flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as jupyter:
        jupyter.stdout.readline()
        family = psutil.Process(jupyter.pid).children(recursive=True)
        jupyter.kill()
    assert server.pids[0] in [process.pid for process in family]
    await until_gone(family)


def test_lab_adds_its_options_to_those_that_are_installed(rig, prefix, monkeypatch):
    def lab(*options):
        specs = []
        monkeypatch.setattr(kernelspec, "run_lab", lambda _, spec, name: specs.append(spec) or 0)
        done = CliRunner().invoke(main, ["lab", *map(str, options)])
        assert done.exit_code == 0, done.output
        return specs[0]["argv"][specs[0]["argv"].index("kernel") + 1 : -2], done.stderr

    (other := rig.folder / "other.json").write_text("{}")
    assert lab("--config", other) == (["--config", str(other)], "")
    install(prefix, "--config", rig.path, "--pip", "--max-tool-calls", 5)
    install(prefix, "--network")
    flags = ["--network", "--pip", "--max-tool-calls"]
    words, told = lab("--config", other)
    assert words == [*flags, "5", "--config", str(other)]
    assert "--network --pip" in told
    assert lab("--max-tool-calls", 0)[0] == [*flags, "0", "--config", str(rig.path)]
    install(prefix)
    assert lab("--config", other) == (["--config", str(other)], "")
