"""What the host stores on a full disk is whole, or else is known to be lost."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from hermes_host import Host
from hermes_host.config.models import Config
from hermes_host.storage import kept_files
from tests.launchers.project import wheel_files
from tests.support import Rig, mentions, run_program

MODULE = "tests.storage.test_full_disk"
SIZES = "import os; {e.name: e.stat().st_size for e in os.scandir('/tmp') if not e.is_dir()}"


def with_disks_of_its_own(scenario):
    """Make a test that runs the scenario in a namespace, where it may mount small disks."""

    @pytest.mark.slow
    def test(tmp_path):
        command = ["unshare", "--map-root-user", "--mount", sys.executable, "-m", MODULE]
        done = subprocess.run(
            [*command, scenario.__name__, tmp_path],
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr

    test.scenario = scenario
    return test


def mount(folder, size):
    folder.mkdir(exist_ok=True)
    options = f"size={size},mode=700" + ",remount" * folder.is_mount()
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
    return folder


async def in_a_new_host(rig, code):
    async with Host(rig.path) as host:
        return await (await host.session("a")).execute(code)


@with_disks_of_its_own
async def test_kept_files_are_whole_or_reported_as_lost(rig):
    state = mount(rig.folder / "state", "4m")
    rig.configure(state_dir=str(state))
    await in_a_new_host(rig, "x = open('/tmp/big', 'wb').write(bytes(10_000_000))")
    assert not list(state.rglob("big"))

    result = await in_a_new_host(rig, SIZES)
    assert (result.result, result.kernel.restored) == ("{}", True)
    assert mentions(result.warning, "/tmp", "state_dir")

    # This cell leaves no variable, and a pipe, which cannot be copied.
    await in_a_new_host(rig, "%reset -f\n!head -c 3000000 /dev/zero > /tmp/big; mkfifo /tmp/pipe")
    with tempfile.TemporaryDirectory(dir="/tmp") as temp:
        os.environ["TMPDIR"] = tempfile.tempdir = str(mount(Path(temp), "2m"))
        refused = await in_a_new_host(rig, SIZES)
        mount(Path(temp), "8m")
        result = await in_a_new_host(rig, SIZES)
        subprocess.run(["umount", "--lazy", temp], check=True)
    assert refused.error_kind == "not_started"
    assert mentions(refused.error, "/tmp", "No space left")
    assert (result.result, result.warning) == ("{'big': 3000000}", None)


@with_disks_of_its_own
async def test_a_package_that_did_not_fit_does_not_count_as_installed(rig):
    (index := rig.folder / "index/large").mkdir(parents=True)
    with zipfile.ZipFile(index / (name := "large-1.0-py3-none-any.whl"), "w") as wheel:
        for path, text in wheel_files("large", "1.0", code="#\n" * 1_500_000 + "end = 1").items():
            wheel.writestr(path, text)
    (index / "index.html").write_text(f'<a href="{name}">{name}</a>')
    rig.configure(dependencies={"allow": True, "index_url": index.parent.as_uri()})
    with tempfile.TemporaryDirectory(dir="/tmp") as temp:
        os.environ["TMPDIR"] = tempfile.tempdir = str(mount(Path(temp), "2m"))
        refused = await rig.run("%pip install large")
        absent = await rig.run("import large")
        mount(Path(temp), "16m")
        result = await rig.run("%pip install large\nimport large; large.end")
        await rig.close()
        subprocess.run(["umount", "--lazy", temp], check=True)
    assert "No space left" in str(refused.error), refused
    assert absent.status == "error"
    assert result.result == "1", result


@with_disks_of_its_own
async def test_a_kernelspec_and_stubs_stay_as_they_were(rig):
    disk = mount(rig.folder / "disk", "1m")
    commands = [
        ["install", "--prefix", disk, "--config", rig.path],
        ["install", "--prefix", disk, "--pip"],
        ["stubs", "--config", rig.path, "--out", disk],
    ]
    for command in commands:
        assert run_program(*command).returncode == 0
    before = {path: path.read_bytes() for path in disk.rglob("*.*")}
    # With a second name, a file gives no room back when it is removed.
    for number, path in enumerate(before):
        os.link(path, disk / str(number))
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(2_000_000))
    for command in commands:
        done = run_program(*command)
        assert done.returncode != 0
        assert "No space left" in done.stderr
    assert {path: path.read_bytes() for path in disk.rglob("*.*")} == before


def test_files_that_expired_or_were_cut_off_by_a_kill_are_reported_as_lost(tmp_path, monkeypatch):
    def config(max_age):
        settings = {"state_dir": str(tmp_path / "state"), "snapshots": {"max_age": max_age}}
        return Config.model_validate_json(json.dumps({"code_execution": settings}))

    def keep(key, max_age=1000):
        (folder := tmp_path / key).mkdir()
        (folder / "file").write_text("whole")
        kept_files.keep(config(max_age), key, folder)

    def killed_midway(source, target):
        target.mkdir()
        (target / "file").write_text("wh")
        raise KeyboardInterrupt

    keep("expired")
    keep("newer", max_age=1e-9)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(kept_files, "_move", killed_midway)
        keep("killed")
    for key, is_whole in {"expired": False, "newer": True, "killed": False}.items():
        assert kept_files.has_any(config(1000), key)
        assert kept_files.bring_back(config(1000), key, tmp_path / f"{key}-back") is is_whole
        assert (tmp_path / f"{key}-back/file").exists() is is_whole
        assert not kept_files.has_any(config(1000), key)


@pytest.mark.slow
async def test_a_restore_before_the_first_cell_keeps_the_files(rig):
    async with Host(rig.path) as host:
        session = await host.session("a")
        await session.execute("x = open('/tmp/note', 'w').write('kept')")
        await session.snapshot()
    session = await (await rig.host()).session("a")
    await session.restore()
    assert (await session.execute(SIZES)).result == "{'note': 4}"


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]].scenario(Rig(Path(sys.argv[2]))))
