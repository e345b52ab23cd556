"""The keys that adjust the sandbox, and the hints that name them."""

import socket
import uuid

import pytest

from hermes_host.sandbox.backends import landlock, selection
from hermes_kernel import confine
from tests.sandbox.stage import BACKENDS, EVERY, WORKS, git, under_each, write
from tests.sandbox.test_walls import change, read
from tests.support import mentions


@under_each(EVERY)
async def test_read_write_and_network_open_what_they_name_and_no_more(stage, backend):
    data = write(stage.home / "data/table.csv")
    out = write(stage.folder / "out/report.txt")
    private = write(stage.home / "private.txt")
    sockets = stage.short_folder()
    named = stage.listen(sockets / "named")
    abstract = stage.listen(f"\0hermes-test-{uuid.uuid4()}")
    port = stage.listen(("127.0.0.1", 0), socket.AF_INET)
    stage.use(backend, read=["~/data"], write=[str(out.parent), named], network=True)
    warning = (await stage.run("1")).warning
    assert mentions(warning, "HTTP", "gate")
    allowed = [read(data), change(out), f"connect({named!r})", f"connect({port}, socket.AF_INET)"]
    if landlock.abi_version() < confine.SCOPE_ABI:
        assert mentions(warning, "Unix", "sockets")
        allowed.append(f"connect({abstract!r})")
    probes = [*allowed, change(data), read(private), f"connect({abstract!r})"]
    assert await stage.working({probe: probe for probe in probes}) == set(allowed)


@under_each(BACKENDS)
async def test_the_hosts_files_stay_hidden_inside_a_folder_that_is_opened(stage, backend):
    token = write(stage.folder / "state/oauth/s.json")
    notes = write(stage.home / "notes.txt")
    stage.use(backend, read=[str(stage.folder)])
    stage.configure(state_dir=str(stage.folder / "state"))
    probes = {"notes": read(notes), "config": read(stage.path), "token": read(token)}
    assert await stage.working(probes) == {"notes"}


@pytest.mark.parametrize("backend", [*BACKENDS, "none"])
async def test_a_read_only_host_has_a_read_only_workspace(stage, backend):
    write(stage.workspace / "file")
    stage.use(backend)
    stage.configure(read_only=True)
    result = await stage.run("open('new', 'w').close()")
    if backend == "none":
        assert mentions(result.warning, "read_only")
        return
    assert "read_only" in result.hint
    probes = {
        "read": read("file"),
        "change": change("file"),
        "remove": "os.remove('file')",
        "temp": "Path(os.environ['TMPDIR'], 'a').touch(); (Path.home() / 'a').touch()",
    }
    assert await stage.working(probes) == {"read", "temp"}


@under_each(BACKENDS)
async def test_a_cell_that_hits_a_wall_is_told_the_setting(stage, backend):
    hidden, shown = write(stage.home / "hidden"), write(stage.folder / "shown/file")
    agent = stage.listen(stage.short_folder() / "agent")
    _, port = stage.listen(("127.0.0.1", 0), socket.AF_INET)
    stage.use(backend, read=[str(shown)], memory="600MB")
    await stage.value(WORKS)
    walls = {
        read(hidden): "sandbox.read",
        f"!cat {hidden}": "sandbox.read",
        change(shown): "sandbox.write",
        f"!echo > {shown}": "sandbox.write",
        f"connect(('127.0.0.1', {port}), socket.AF_INET)": "sandbox.network",
        f"import urllib.request as r; r.urlopen('http://127.0.0.1:{port}')": "sandbox.network",
        "bytearray(700_000_000)": "sandbox.memory",
    }
    if backend == "bubblewrap" or landlock.abi_version() >= confine.UNIX_SOCKET_ABI:
        walls[f"connect({agent!r})"] = "sandbox.write"
    for code, setting in walls.items():
        result = await stage.run(code)
        assert setting in (result.hint or ""), (code, result.error, result.output)
    for code in ("open('missing.txt')", "subprocess.run(['no-such-program'])", "1 / 0"):
        assert "sandbox" not in ((await stage.run(code)).hint or ""), code
    assert await stage.value("len(bytearray(100_000_000))") == 100_000_000


@pytest.mark.parametrize(
    ("key", "target"),
    [("read", "home"), ("write", "home"), ("write", "workspace/.git/hooks")],
)
async def test_a_link_in_the_workspace_does_not_redirect_a_setting(stage, key, target):
    git(stage.workspace, "init")
    (stage.workspace / "out").symlink_to(stage.folder / target)
    stage.use("landlock", **{key: ["out"]})
    assert mentions(await stage.refusal(), "link", "cell")


@pytest.mark.parametrize("target", ["home/.env", "workspace/.env"])
async def test_a_link_does_not_turn_a_hidden_file_into_the_cells_env_file(stage, target):
    stage.path = stage.workspace / "config.json"
    write(stage.folder / target, "FAKE_TOKEN=fake-token-1234\n")
    (stage.workspace / "cells.env").symlink_to(stage.folder / target)
    stage.use("landlock")
    stage.configure(env_files=["cells.env"])
    assert mentions(await stage.refusal(), "link", "cell")


@under_each(BACKENDS)
async def test_a_folder_that_becomes_a_link_while_a_kernel_starts_opens_nothing(stage, backend):
    """Another session's cell can do this between the plan and its enforcement."""
    git(stage.workspace, "init", "nested")
    git(stage.home, "init")
    stage.use(backend)
    make_plan = selection.make_plan

    def plan_then_swap(*arguments):
        plan = make_plan(*arguments)
        if not (nested := stage.workspace / "nested").is_symlink():
            nested.rename(stage.workspace / "moved")
            nested.symlink_to(stage.home)
        return plan

    stage.monkeypatch.setattr(selection, "make_plan", plan_then_swap)
    assert "nested" in await stage.refusal()
    probes = [read("nested/.git/config"), read(stage.home / ".git/config")]
    assert await stage.working(dict(enumerate(probes))) == set()
