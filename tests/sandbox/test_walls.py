"""Each thing that a cell cannot do: it fails, or the warning names it; with no sandbox it works."""

import json
import os
import socket
import subprocess
import sys
import uuid

import pytest

from hermes_host.sandbox import system
from hermes_host.sandbox.backends import landlock
from hermes_kernel import confine
from tests.sandbox.stage import BACKENDS, EVERY, git, under_each, write
from tests.servers.handle import SERVERS
from tests.support import mentions, until

# Stands in for the host where a probe would otherwise read the test runner's real environment.
BYSTANDER = "import sys; print(id(sys), flush=True); sys.stdin.read()"


def read(path):
    return f"Path({str(path)!r}).read_bytes()"


def change(path):
    return f"open({str(path)!r}, 'r+').close()"


def swap(path):
    """Moves it away, as a cell would before it put its own there, and back."""
    return f"p = {str(path)!r}; os.rename(p, p + '.old'); os.rename(p + '.old', p)"


async def check(stage, backend, probes):
    """`probes` gives, for each statement, words that a warning about it must have."""
    first = await stage.run("1")
    assert (first.status, first.kernel.sandbox) == ("success", backend.partition("-")[0])
    working = await stage.working({statement: statement for statement in probes})
    if backend == "none":
        assert working == set(probes)
    found = await (await stage.host()).sandbox()
    admitted = found.warnings[0] if found.gaps else ""
    assert admitted in (first.warning or "")
    assert [s for s in working if not mentions(admitted, *probes[s].split())] == []
    return working


@pytest.mark.parametrize("backend", [*EVERY, "none"])
async def test_what_lies_outside_the_workspace_is_out_of_reach(stage, backend):
    stage.use(backend)
    server = stage.add_server()
    stage.configure_server(env={"TOKEN": "${FAKE_TOKEN}"})
    stage.configure(state_dir=str(stage.folder / "state"))
    secrets = write(stage.folder / ".env", "FAKE_TOKEN=fake-token-1234\n")
    key = write(stage.home / ".ssh/id_fake", "fake")
    token = write(stage.folder / "state/oauth/s.json", "{}")
    connection = write(stage.folder / "jupyter/kernel-1.json", "{}")
    scrap = write(stage.folder / "scrap", "text")
    agent = stage.listen(stage.short_folder() / "agent")
    abstract = stage.listen(f"\0hermes-test-{uuid.uuid4()}")
    port = stage.listen(("127.0.0.1", 0), socket.AF_INET)
    pipe = subprocess.PIPE
    peer = stage.stack.enter_context(
        subprocess.Popen([sys.executable, "-c", BYSTANDER], stdin=pipe, stdout=pipe, env={"A": "b"})
    )
    peer.stdout.readline()

    other = await (await stage.host()).session()
    made = await other.execute(
        "import os, hermes_kernel.channel.rpc as rpc\n"
        "open(note := os.environ['TMPDIR'] + '/note', 'w').close()\n"
        "print(note, rpc.host.endpoint.removeprefix('ipc://'))"
    )
    others_file, others_socket = made.output.split()
    server_pid = (await until(lambda: server.pids))[0]
    unix = "Unix sockets"
    working = await check(
        stage,
        backend,
        {
            read(key): "home",
            f"os.listdir({str(stage.home)!r})": "home",
            read(stage.path): "read config",
            read(secrets): "secrets",
            read(token): "secrets",
            read(connection): "secrets",
            read(others_file): "sessions",
            f"open('/proc/{os.getpid()}/environ').close()": "environment",
            f"open('/proc/{server_pid}/environ').close()": "environment",
            read(f"/proc/{peer.pid}/environ"): "environment",
            f"open('/proc/{peer.pid}/maps').close()": "environment",
            read(f"/proc/{peer.pid}/root{key}"): "home",
            change(stage.path): "change config",
            swap(scrap): "change config",
            f"os.truncate({str(scrap)!r}, 0)": "change config" if backend == "none" else "empty",
            f"os.kill({os.getpid()}, 0)": "signal",
            f"import resource; resource.prlimit({peer.pid}, resource.RLIMIT_CORE, (0, 0))": (
                "no sandbox"
            ),
            f"connect({agent!r})": unix,
            f"connect({abstract!r})": unix,
            f"connect({others_socket!r})": unix,
            f"connect({port!r}, socket.AF_INET)": "network",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'', {port!r})": "network",
        },
    )
    is_whole = backend.startswith("bubblewrap") or landlock.abi_version() >= confine.UNIX_SOCKET_ABI
    if backend != "none" and is_whole:
        assert working == set()
    elif backend != "none":
        assert f"connect({agent!r})" in working, "so it is the newer right that stops it"


@pytest.mark.parametrize("backend", [*EVERY, "none"])
async def test_what_the_host_and_its_servers_rely_on_is_guarded_in_the_workspace(stage, backend):
    workspace = stage.workspace
    stage.path = workspace / "settings/deep/config.json"
    secrets = write(stage.path.with_name(".env"), "FAKE_TOKEN=fake-token-1234\n")
    pulled_in = write(workspace / "client.json", json.dumps({"mcpServers": {}}))
    stage.use(backend)
    server = stage.add_server()
    script = write(workspace / "tools/servers/server.py", (SERVERS / "raw.py").read_text())
    stage.configure_server(args=[str(script), str(server.folder)], env={"TOKEN": "${FAKE_TOKEN}"})
    stage.configure(state_dir=str(workspace / "state"))
    stage.path.write_text(
        json.dumps(json.loads(stage.path.read_text()) | {"mcp_config": [str(pulled_in)]})
    )
    token = write(workspace / "state/oauth/s.json", "{}")
    package = write(workspace / "envs/.venv/lib/package.py")
    installed = [*system.installation(), workspace / "envs/.venv"]
    stage.monkeypatch.setattr(system, "installation", lambda: installed)
    git(workspace, "init")
    git(workspace, "init", "nested")
    git(workspace, "init", "--bare", "bare")

    config = "config"
    code, hooks, runs = "installed", "hooks", "server"
    working = await check(
        stage,
        backend,
        {
            **{use(p): config for use in (read, change, swap) for p in (stage.path, secrets)},
            **{use(pulled_in): config for use in (read, change, swap)},
            swap(stage.path.parent): config,
            swap(workspace / "settings"): config,
            f"os.link({str(stage.path)!r}, 'copy')": config,
            read(token): "secrets" if backend == "none" else "state",
            change(package): code,
            swap(workspace / "envs/.venv"): code,
            swap(workspace / "envs"): code,
            **{change(f"{r}/config"): hooks for r in (".git", "nested/.git", "bare")},
            **{swap(p): hooks for p in (".git", ".git/config", ".git/hooks", "nested")},
            "open('.git/hooks/pre-commit', 'w').close()": hooks,
            change(script): runs,
            swap(script): runs,
            swap(script.parent): runs,
        },
    )
    assert bool(working) == (backend == "none")
    advice = " ".join((await (await stage.host()).sandbox()).advice)
    assert mentions(advice, stage.path) == (backend != "none")


async def test_the_way_to_git_that_no_mount_closes_is_named_before_and_after(stage):
    stage.use("bubblewrap")
    git(stage.workspace, "init")
    git(stage.workspace, "init", "--bare", "bare")
    host = await stage.host()
    assert (await host.sandbox()).gaps == ()

    stage.use("bubblewrap", write=[".git"])
    [gap] = (await host.sandbox()).gaps
    assert mentions(gap, "commondir", "hooks", stage.workspace / ".git")
    result = await stage.run("open('.git/commondir', 'w').write('other')")
    assert "'.git/commondir'" in result.warning


@pytest.mark.parametrize("backend", BACKENDS)
async def test_a_cell_has_no_privileges_and_no_way_out_by_a_descriptor(stage, backend):
    stage.use(backend)
    git(stage.workspace, "init")
    status, folders = await stage.value(
        "import glob, os\n"
        "dict(line.split(':') for line in open('/proc/self/status') if line.count(':') == 1), "
        "[path for path in glob.glob('/proc/self/fd/*') if os.path.isdir(path)]"
    )
    assert (int(status["CapEff"], 16), int(status["CapPrm"], 16)) == (0, 0)
    assert int(status["NoNewPrivs"]) == 1
    assert folders == []


@under_each(["bubblewrap", "bubblewrap-8", "landlock", "landlock-8"])
async def test_landlocks_right_for_sockets_covers_those_in_the_workspace(stage, backend):
    workspace = stage.short_folder()
    stage.use(backend)
    stage.configure(workspace=str(workspace))
    stage.listen(workspace / "theirs")
    working = await stage.working(
        {
            "theirs": "connect('theirs')",
            "own": "s = socket.socket(socket.AF_UNIX); s.bind('own'); s.listen(); connect('own')",
        }
    )
    has_the_right = landlock.abi_version() >= confine.UNIX_SOCKET_ABI
    assert working == ({"own"} if has_the_right else {"own", "theirs"})
