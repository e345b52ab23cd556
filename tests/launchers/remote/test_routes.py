"""What is particular to containers, to SSH and to Ray."""

import asyncio
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.remote_machines import kill_tree, run
from tests.support import PROGRAM, mentions, run_program, until, until_gone

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

WAITS_ON_A_CALL = "from hermes_tools import call\ncall('s/f', {'sleep': 600})"
PROBE = """
import os, socket
def can(mode, path):
    try:
        with open(path, mode) as file:
            return mode == 'a' or bool(file.read())
    except OSError:
        return False
"""


@contextmanager
def host_process(rig, code="print('ready')\nimport ctypes; ctypes.PyDLL(None).sleep(600)"):
    command = [PROGRAM, "exec", code, "--config", str(rig.path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        try:
            assert host.stdout.readline() == "ready\n"
            yield host
        finally:
            host.kill()


def below(process):
    return psutil.Process(process.pid).children(recursive=True)


def named(name, processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] if name in " ".join(process.cmdline()) else []
    return found


def have_the_variable(name, processes):
    assert processes
    return [process for process in processes if name in process.environ()]


async def test_a_container_sees_the_workspace_its_mounts_and_nothing_else(rig, podman, monkeypatch):
    workspace, data = rig.folder / 'a, "b": c', rig.folder / "data"
    subprocess.run(["git", "init", "-q", workspace], check=True)
    (state := workspace / "deep/state").mkdir(parents=True)
    (state / "history").write_text("private")
    data.mkdir()
    (data / "rows").write_text("1")
    monkeypatch.setenv("VIRTUAL_ENV", "/of/the/host")
    monkeypatch.setenv("https_proxy", "http://user:password@127.0.0.1:9")
    rig.configure(
        launcher=podman.launcher | {"mounts": [f"{data}:/data:ro"]},
        workspace=str(workspace),
        state_dir=str(state),
        env={"GIVEN": "on-no-command-line"},
        env_passthrough=["VIRTUAL_*"],
    )
    await rig.value(PROBE)
    assert await rig.value("os.getcwd(), socket.if_nameindex()") == ("/workspace", [(1, "lo")])
    names = ["FROM_THE_IMAGE", "GIVEN", "VIRTUAL_ENV", "https_proxy"]
    assert await rig.value(f"[*map(os.getenv, {names})]") == [
        "yes",
        "on-no-command-line",
        None,
        None,
    ]
    assert named("on-no-command-line", below(psutil.Process())) == []
    code = "[can('a', path) for path in ('new', '.git/config', '.git/hooks/x', '/data/rows')]"
    assert await rig.value(code) == [True, False, False, False]
    assert (workspace / "new").exists()
    paths = ["/data/rows", "deep/state/history", str(rig.path)]
    assert await rig.value(f"[can('r', path) for path in {paths}]") == [True, False, False]
    result = await rig.run("os.rename('.git', 'moved')")
    assert (result.status, result.kernel.sandbox) == ("error", "container")
    assert "read-only" in (await rig.run("open('/data/rows', 'w')")).hint

    rig.configure(read_only=True)
    assert await rig.value(f"{PROBE}\ncan('a', 'new'), can('r', '.git/HEAD')", reset=True) == (
        False,
        True,
    )
    await rig.close()
    assert podman.containers() == []


async def test_a_container_is_removed_when_its_host_is_killed_even_if_its_relay_is_stuck(
    rig, podman
):
    rig.configure(launcher=podman.launcher)
    code = "import os, signal, time\nprint('ready')\ntime.sleep(600)"
    for is_stuck in (False, True):
        with host_process(rig, code):
            [container] = podman.containers()
            if is_stuck:
                words = [podman.program, "inspect", "--format", "{{.State.Pid}}", container]
                psutil.Process(int(subprocess.check_output(words))).send_signal(signal.SIGSTOP)
        await until(lambda: podman.containers() == [], 60)


async def test_a_mount_that_is_swapped_for_a_link_at_the_last_moment_is_noticed(rig, podman):
    (data := rig.workspace / "data").mkdir()
    (private := rig.folder / "private").mkdir()
    (runtime := rig.folder / "podman").write_text(
        f'#!/bin/sh\nrmdir {data} && ln -s {private} {data}\nexec {podman.program} "$@"\n'
    )
    runtime.chmod(0o755)
    rig.configure(launcher=podman.launcher | {"runtime": str(runtime), "mounts": ["data:/data"]})
    assert "/data was moved or replaced" in (await rig.run("1")).error


async def test_the_containerfile_builds_an_image_that_runs_a_kernel(rig, podman):
    # Offline, on a base that has the packages already, so pip only checks their versions.
    arguments = [f"--build-arg=BASE={podman.IMAGE}", "--build-arg=PACKAGES=--no-index --no-deps"]
    words = [podman.program, "build", "--network=none", *podman.LIMITS, "--tag=built", *arguments]
    run(
        *words, "--pull=never", "-", input=(Path(__file__).parents[3] / "Containerfile").read_text()
    )
    rig.configure(launcher=podman.launcher | {"image": "localhost/built"})
    assert await rig.value("6 * 7") == 42


async def test_a_missing_image_or_mount_is_named(rig, podman):
    rig.configure(launcher=podman.launcher | {"image": "localhost/absent"})
    doctor = run_program("doctor", "--config", rig.path)
    assert (doctor.returncode, "localhost/absent" in doctor.stdout) == (1, True)
    rig.configure(launcher=podman.launcher | {"mounts": ["absent:/data"]})
    assert "absent does not exist" in (await rig.run("1")).error


async def test_a_dropped_ssh_link_fails_the_cell_and_ends_the_far_kernel(
    rig, server, sshd, monkeypatch
):
    monkeypatch.setenv("HOST_TOKEN", "of-the-host")
    rig.configure(launcher=sshd.launcher)
    cell = asyncio.create_task(rig.run(WAITS_ON_A_CALL))
    await until(lambda: server.calls, 60)
    far = below(sshd.process)
    assert have_the_variable("HOST_TOKEN", far) == []
    [client] = named("ssh_config", psutil.Process().children())
    client.kill()
    result = await cell
    assert (result.error_kind, result.kernel.state_reset) == ("kernel_died", True)
    assert "far dropped (ssh was ended by SIGKILL" in result.error
    await until(lambda: server.received("notifications/cancelled"))
    await until_gone(far, 60)
    assert list(sshd.temp.glob("*/*")) == []
    assert await rig.value("tools.s.f()['tool']") == "f"
    assert server.arguments == [{"sleep": 600}, {}]


async def test_the_far_side_clears_up_after_a_host_that_is_killed_or_falls_silent(rig, sshd):
    rig.configure(launcher=sshd.launcher | {"heartbeat_timeout": 5})
    for number in (signal.SIGKILL, signal.SIGSTOP):
        with host_process(rig) as host:
            far = named("hermes", below(sshd.process))
            host.send_signal(number)
            await until_gone(far, 60)
        await until(lambda: list(sshd.temp.glob("*/*")) == [])


async def test_ssh_checks_the_host_key(rig, sshd):
    options = ["-o", "UserKnownHostsFile=/dev/null", *sshd.launcher["options"]]
    rig.configure(launcher=sshd.launcher | {"options": options})
    assert "Host key verification failed" in (await rig.run("1")).error


async def test_sessions_land_on_both_workers_and_a_lost_one_takes_only_its_own(
    rig, server, on_ray, monkeypatch
):
    monkeypatch.setenv("HOST_TOKEN", "of-the-host")
    resources = {"cpu": 1, "memory": "1GiB"}
    rig.configure(launcher=on_ray.launcher | {"resources": resources}, max_session_kernels=8)
    rig.configure(env_passthrough=["NODE_NAME"])
    host = await rig.host()
    sessions = [await host.session() for _ in range(4)]
    code = "import os\nnode = os.environ['NODE_NAME']\nprint(node, end='')"
    nodes = [r.output for r in await asyncio.gather(*(s.execute(code) for s in sessions))]
    assert sorted(nodes) == ["a", "a", "b", "b"], "each worker has two CPUs"
    relays = named("sys.stdin.buffer", below(on_ray.workers["a"]))
    assert have_the_variable("HOST_TOKEN", relays) == []

    launcher = rig.settings["launcher"]
    rig.configure(launcher=launcher | {"connect_timeout": 3})
    assert mentions((await rig.run("1")).error, "Ray", "free")
    rig.configure(launcher=launcher)

    cell = asyncio.create_task(sessions[nodes.index("b")].execute(WAITS_ON_A_CALL))
    await until(lambda: server.calls)
    kill_tree(on_ray.workers["b"].pid)
    try:
        result = await cell
        assert (result.error_kind, result.kernel.state_reset) == ("kernel_died", True)
        assert mentions(result.error, "Ray", "node")
        for session, node in zip(sessions, nodes, strict=True):
            if node == "a":
                assert (await session.execute("node")).result == "'a'"
    finally:
        on_ray.workers["b"] = on_ray.add_worker("b")
    for session, node in zip(sessions, nodes, strict=True):
        if node == "b":
            assert (await session.execute("'node' in globals()")).result == "False"
    assert server.calls == ["f"], "the cell must not run again"


async def test_ray_holds_the_memory_asked_for_and_frees_it_when_the_host_is_killed(rig, on_ray):
    launcher = on_ray.launcher | {"resources": {"cpu": 0, "memory": "3GiB", "node_a": 1}}
    rig.configure(launcher=launcher)
    with host_process(rig):
        far = named("relay/start.py", below(on_ray.workers["a"]))
        rig.configure(launcher=launcher | {"connect_timeout": 15})
        assert (await rig.run("1")).error_kind == "not_started", "the worker has 4 GiB"
    await until_gone(far, 60)
    rig.configure(launcher=launcher)
    assert "through Ray" not in (await rig.run("1")).warning
    rig.configure(sandbox={"network": True})
    result = await rig.run("1", reset=True)
    assert (result.result, "through Ray" in result.warning) == ("1", True)
