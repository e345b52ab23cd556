"""Which backend is used, and how the user learns of it."""

import json
import os

import pytest
from click.testing import CliRunner

from hermes_host import HostError
from hermes_host.frontends.cli import main
from hermes_host.sandbox.backends import bubblewrap, landlock
from hermes_kernel.confine import UNIX_SOCKET_ABI
from tests.sandbox.stage import git, write
from tests.support import mentions


def fake_bwrap(stage, folder, script):
    write(folder / "bwrap", f"#!/bin/sh\n{script}\n").chmod(0o755)
    stage.monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def without(stage, *backends):
    if "bubblewrap" in backends:
        fake_bwrap(stage, stage.folder / "bin", "echo 'no namespaces' >&2; exit 1")
    if "landlock" in backends:
        stage.monkeypatch.setattr(landlock, "abi_version", lambda: 0)


@pytest.mark.parametrize(
    ("missing", "chosen"),
    [([], "bubblewrap"), (["bubblewrap"], "landlock"), (["bubblewrap", "landlock"], "none")],
)
async def test_auto_takes_the_best_backend_and_warns_once_of_what_it_lacks(stage, missing, chosen):
    stage.use(chosen)
    stage.configure(sandbox={"backend": "auto"})
    without(stage, *missing)
    stage.monkeypatch.setattr(landlock, "can_mount", lambda: False)
    git(stage.workspace, "init")
    await stage.be_a_person()
    first, second = await stage.run("1"), await stage.run("2")
    assert (first.kernel.sandbox, second.kernel.sandbox, second.warning) == (chosen, chosen, None)
    if missing:
        assert mentions(first.warning, "git", "hooks")
        assert mentions(first.warning, "bwrap", "no namespaces")
    else:
        assert first.warning is None


@pytest.mark.parametrize(
    ("missing", "best"), [(["bubblewrap"], "landlock"), (["bubblewrap", "landlock"], "none")]
)
async def test_an_identity_gets_a_weaker_backend_only_if_the_config_names_it(stage, missing, best):
    stage.use(best)
    stage.configure(sandbox={"backend": "auto"})
    abi = min(landlock.abi_version(), UNIX_SOCKET_ABI - 1)
    stage.monkeypatch.setattr(landlock, "abi_version", lambda: abi)
    without(stage, *missing)
    await stage.be_a_person()
    session = await (await stage.host()).session(identity="ann")
    refused = await session.execute("1")
    assert refused.error_kind == "not_started"
    assert mentions(refused.error, "identity", "sandbox.backend", best)
    stage.configure(sandbox={"backend": best})
    result = await session.execute("1")
    assert (result.status, result.kernel.sandbox) == ("success", best)


@pytest.mark.parametrize(
    ("backend", "cause"), [("bubblewrap", "no namespaces"), ("landlock", "Landlock")]
)
async def test_a_named_backend_that_is_unavailable_is_an_error(stage, backend, cause):
    without(stage, backend)
    stage.configure(sandbox={"backend": backend})
    result = await stage.run("open('ran', 'w').close()")
    assert result.error_kind == "not_started"
    assert mentions(result.error, "sandbox.backend", backend)
    assert cause in result.error
    assert not (stage.workspace / "ran").exists()
    with pytest.raises(HostError, match=cause):
        await (await stage.host()).sandbox()


async def test_bubblewrap_that_is_not_installed_is_named(stage):
    stage.monkeypatch.setenv("PATH", str(stage.folder))
    stage.configure(sandbox={"backend": "bubblewrap"})
    assert mentions(await stage.refusal(), "bwrap", "installed")


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_bwrap_in_the_workspace_is_never_run(stage, read_only):
    stage.use("bubblewrap")
    stage.configure(read_only=read_only)
    fake_bwrap(stage, stage.workspace / "bin", f": > {stage.folder}/ran")
    assert bubblewrap.find_program([]) == str(stage.workspace / "bin/bwrap")
    assert (await (await stage.host()).sandbox()).backend == "bubblewrap"
    assert not (stage.folder / "ran").exists()


async def test_the_warning_names_what_no_backend_can_guard(stage):
    stage.use("bubblewrap-8", read=["/run"])
    stage.configure_server("m", command="python", args=["-m", "app"], cwd=str(stage.workspace))
    (stage.workspace / "run.py").symlink_to(write(stage.folder / "run.py"))
    stage.configure_server("l", command="python", args=[str(stage.workspace / "run.py")])
    stage.configure(expose_mcp_tools=False)
    (warning,) = (await (await stage.host()).sandbox()).warnings
    assert mentions(warning, "module", "'m'")
    assert mentions(warning, "link", stage.workspace / "run.py")
    assert mentions(warning, "sockets", "/run")


async def test_landlock_owns_up_to_secrets_on_a_command_line(stage):
    stage.use("landlock")
    stage.configure_server(command="true", args=["--token", "fake-token-1234"])
    stage.configure(expose_mcp_tools=False)
    (warning,) = (await (await stage.host()).sandbox()).warnings
    assert mentions(warning, "secrets", "command")


def test_doctor_names_the_backend_and_what_to_change(stage):
    def doctor():
        done = CliRunner().invoke(main, ["doctor", "--json", "--config", str(stage.path)])
        return done.exit_code, json.loads(done.stdout)["sandbox"]

    stage.use("bubblewrap")
    facts = {"status": "ok", "backend": "bubblewrap", "network": False, "warnings": []}
    assert doctor() == (0, facts)

    stage.path = stage.workspace / "config.json"
    stage.save()
    assert mentions(doctor()[1]["warnings"][0], stage.path)

    stage.use("none")
    assert "no sandbox" in doctor()[1]["warnings"][0]

    without(stage, "bubblewrap")
    stage.configure(sandbox={"backend": "bubblewrap"})
    status, section = doctor()
    assert (status, section["status"]) == (1, "error")
    assert "no namespaces" in section["error"]
