"""Nothing outlives its host, and hosts do not get in each other's way."""

import asyncio
import os
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from hermes_host import Host
from tests.support import PROGRAM, until, until_gone

SPAWNS_AND_HANGS = """
import ctypes, subprocess
from hermes_tools import tools
tools.s.f()
subprocess.Popen(["sleep", "600"])
subprocess.Popen(["sleep", "600"], start_new_session=True)
print("ready")
ctypes.PyDLL(None).sleep(600)
"""


@pytest.fixture
def temp_folder(monkeypatch):
    """Short, so that the host uses it, and private, so that no other host sweeps it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


async def test_a_killed_host_leaves_no_process_and_the_next_sweeps_its_files(rig, temp_folder):
    rig.add_server(stubborn=True)
    command = [PROGRAM, "exec", SPAWNS_AND_HANGS, "--config", str(rig.path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        assert host.stdout.readline() == "ready\n"
        descendants = psutil.Process(host.pid).children(recursive=True)
        [its_folder] = temp_folder.glob("*/*")
        async with Host():
            assert its_folder.exists(), "a live host's folder must not be swept"
        host.kill()

    assert len(descendants) >= 6  # The reaper, a server and its child, a kernel and its two.
    await until_gone(descendants)
    assert its_folder.exists()
    async with Host():
        assert not its_folder.exists()


async def test_a_closed_host_leaves_no_process_descriptor_or_file(rig, server, temp_folder):
    async def use_a_host():
        async with Host(rig.path) as host:
            code = SPAWNS_AND_HANGS.replace("ctypes.PyDLL(None).sleep(600)", "print('x' * 10**6)")
            assert (await (await host.session()).execute(code)).stdout_truncated
            return set(psutil.Process().children(recursive=True)) - others

    others = set(psutil.Process().children(recursive=True))  # Of other tests' libraries.
    await use_a_host()  # ZeroMQ's context opens its descriptors once, and keeps them.
    descriptors = psutil.Process().num_fds()
    descendants = await use_a_host()
    await until_gone(descendants)
    await until(lambda: psutil.Process().num_fds() <= descriptors)
    assert list(temp_folder.glob("*/*")) == []


@pytest.mark.slow
async def test_sixteen_hosts_start_at_once_under_a_very_deep_temp_folder(rig, monkeypatch):
    deep = rig.folder.joinpath(*["deep" * 10] * 5)
    deep.mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", os.fspath(deep))
    monkeypatch.setattr(tempfile, "tempdir", None)

    async def square(n):
        async with Host(rig.path) as host:
            return (await (await host.session()).execute(f"{n} ** 2")).result

    assert await asyncio.gather(*map(square, range(16))) == [str(n**2) for n in range(16)]
