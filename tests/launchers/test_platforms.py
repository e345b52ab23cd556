"""Other systems' ways, with stand-ins for the programs that are not here."""

import asyncio
import os
import resource
import sys
from pathlib import Path

import pytest

from hermes_host.launchers.packages import installer
from hermes_host.launchers.remote import container, launcher
from hermes_host.sandbox.backends import bubblewrap, selection
from hermes_host.sandbox.spec import SandboxSpec
from hermes_kernel import confine
from tests.support import mentions

SSHD_THAT_DROPS = """
mkdir "$0.first" 2>/dev/null && { echo "kex_exchange_identification: read: reset" >&2; exit 255; }
for last; do :; done
exec sh -c "$last"
"""


@pytest.fixture
def program(rig, monkeypatch):
    (folder := rig.folder / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def write(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}")
        (folder / name).chmod(0o755)
        return folder / name

    return write


@pytest.mark.parametrize(("enforces", "options"), [("0", []), ("1", []), ("1", ["label=type:x"])])
async def test_docker_gets_no_proxy_and_selinux_changes_no_file(
    rig, program, monkeypatch, enforces, options
):
    docker = program("docker", '[ "$1" = run ] && printf "%s\\n" "$@" >"$0.words"; exit 1')
    (switch := rig.folder / "enforce").write_text(enforces)
    monkeypatch.setattr(container, "_SELINUX_SWITCH", switch)
    rig.configure(
        launcher={"type": "container", "runtime": "docker", "image": "i", "options": options}
    )
    assert (await rig.run("1")).error_kind == "not_started"
    words = docker.with_suffix(".words").read_text().split()
    assert {"--env=HTTPS_PROXY=", "--env=all_proxy=", "--env=ftp_proxy="} < {*words}
    assert ("label=disable" in words) == (enforces == "1" and not options)


async def test_a_path_entry_that_is_a_link_into_the_store_still_finds_its_programs(
    rig, monkeypatch
):
    (rig.folder / "current-system").symlink_to("/usr")
    monkeypatch.setenv("PATH", f"{rig.folder}/current-system/bin")
    assert (await rig.run("!ls -d /usr")).output == "/usr\n"


def test_apparmors_refusal_names_its_cure(rig, program):
    bwrap = program("bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    problem = bubblewrap.problem(SandboxSpec(rig.workspace))
    assert f"profile bwrap {bwrap} flags=(unconfined) {{ userns, }}" in problem


def test_on_macos_a_refused_memory_limit_is_a_warning(rig, monkeypatch):
    def refuse(*_):
        raise ValueError("current limit exceeds maximum limit")

    started = []
    settings = confine.encode_settings({}, {"memory": 2**30}, os.getcwd())
    parts = iter([settings[: confine.LENGTH_BYTES], settings[confine.LENGTH_BYTES :]])
    monkeypatch.setattr(confine, "_read_exactly", lambda _: next(parts))
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(resource, "setrlimit", refuse)
    for owner, name in ((os, "setpgid"), (confine.signal, "signal"), (os, "execve")):
        monkeypatch.setattr(owner, name, lambda *_, name=name: started.append(name))
    confine.main(["python"])
    assert started[-1] == "execve"
    sandbox = selection.prepare(SandboxSpec(rig.workspace, backend="none", memory=2**30))
    assert mentions(sandbox.confinement.warnings[0], "macOS", "sandbox.memory")


@pytest.mark.parametrize(
    ("variables", "uv_toml", "is_pips"),
    [
        ({"UV_FIND_LINKS": "/wheels"}, "", True),
        ({"UV_INDEX": "https://more.test"}, "", True),
        ({}, '# no index\nindex-strategy = "first-index"', True),
        ({}, '[[index]]\nurl = "https://more.test"', True),
        ({}, '[[index]]\nurl = "https://uv.test"\ndefault = true', False),
        ({}, '[pip]\nindex-url = "https://uv.test"', False),
        ({"UV_INDEX_URL": "https://uv.test"}, "", False),
    ],
)
async def test_pips_index_reaches_uv_unless_uv_has_a_default_of_its_own(
    project, monkeypatch, variables, uv_toml, is_pips
):
    project.forget_the_machines_index()
    (file := Path(os.environ["XDG_CONFIG_HOME"], "uv/uv.toml")).parent.mkdir(parents=True)
    file.write_text(uv_toml)
    pips = {"PIP_INDEX_URL": "https://pip.test", "PIP_PROXY": "http://proxy.test"}
    pips |= {"PIP_CLIENT_CERT": "/me.pem", "PIP_TRUSTED_HOST": "a.test\nb.test"}
    for name, value in (pips | variables).items():
        monkeypatch.setenv(name, value)
    got = installer.uv_environment((await project.host()).context.launch_context(), None)
    assert got.get("UV_DEFAULT_INDEX") == ("https://pip.test" if is_pips else None)
    carried = [got[name] for name in ("HTTPS_PROXY", "SSL_CLIENT_CERT", "UV_INSECURE_HOST")]
    assert carried == ["http://proxy.test", "/me.pem", "a.test b.test"]


@pytest.mark.slow
async def test_a_login_that_sshd_drops_is_tried_again(rig, program):
    ssh = program("ssh", SSHD_THAT_DROPS)
    launcher = {"type": "ssh", "host": "far", "python": sys.executable}
    rig.configure(launcher=launcher | {"workspace": str(rig.workspace)})
    result = await rig.run("6 * 7")
    assert (result.result, ssh.with_suffix(".first").exists()) == ("42", True), result.error


async def test_few_log_in_at_once():
    pacing, inside, counts = launcher.Logins(), set(), []

    async def connect():
        inside.add(asyncio.current_task())
        await asyncio.sleep(0)
        counts.append(len(inside))
        inside.remove(asyncio.current_task())

    await asyncio.gather(*(pacing.run(connect) for _ in range(30)))
    assert max(counts) == launcher.LOGINS_AT_ONCE < 10
