"""`host/write_file`: what the gate lets it write, what a person is shown, and how it writes."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hermes_host.frontends.ui import views
from hermes_host.serving.mcp.elicitation import _form
from hermes_host.storage.user_files import FileChanged, replace_file
from hermes_host.tools.approvals.diffs import MAX_DIFF_LENGTH, diff_of
from tests.support import run_program
from tests.tools.test_approvals import Person

TOOL = "host/write_file"
ALLOWED, ASKED = {"allow": [TOOL]}, {"ask": [TOOL]}


@pytest.fixture
def project(rig, monkeypatch):
    """An agent's workspace, as it is by default: read-only, and with no MCP tool exposed."""
    (rig.workspace / "src").mkdir()
    (rig.workspace / "src/app.py").write_text("one\ntwo\n")
    (rig.workspace / ".env").write_text("KEY=a-made-up-value\n")
    subprocess.run(["git", "init", "--quiet", rig.workspace], check=True)
    del rig.settings["workspace"], rig.settings["expose_mcp_tools"]
    rig.save()
    monkeypatch.chdir(rig.workspace)
    return rig.workspace


def contents(folder):
    paths = (path for path in folder.rglob("*") if ".hermes/out" not in str(path))
    return {path: path.is_file() and path.read_bytes() for path in paths if path.name != ".hermes"}


async def write(rig, *paths, content="new\n", person=None, **more):
    async with rig.cell(approve=person and person.answer) as cell:
        return [await cell.attempt(TOOL, path=str(path), content=content, **more) for path in paths]


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
async def test_the_helpers_edit_a_read_only_workspace_after_a_yes(rig, project, backend):
    rig.configure(grants=ASKED, sandbox={"backend": backend})
    try:
        await (await rig.host()).sandbox()
    except Exception as error:
        pytest.skip(str(error))
    (project / "src/app.py").chmod(0o750)
    person = Person("call", "call", "no")
    code = """
from hermes_tools import OUT, patch, write_file
write_file(OUT / "own.txt", "x")
[patch("src/app.py", "two", "2")["success"], write_file("a/b/c.bin", b"\\xff\\0"),
 attempt(write_file, "README.md", "x"), hermes_tools.budget()["used"]]"""
    made = {"bytes_written": 2, "dirs_created": True}
    assert await rig.value(code, approve=person.answer) == [True, made, "not_approved", 2]
    assert "\n one\n-two\n+2\n" in person.asked[0].question
    assert (project / "src/app.py").read_text() == "one\n2\n"
    assert (project / "src/app.py").stat().st_mode & 0o777 == 0o750
    assert (project / "a/b/c.bin").read_bytes() == b"\xff\0"
    assert not (project / "README.md").exists()


async def test_by_default_it_is_refused_with_the_cure_and_is_in_no_listing(rig, project):
    before = contents(project)
    result = await rig.run("from hermes_tools import write_file\nwrite_file('src/app.py', '')")
    assert [(c.server, c.tool, c.reason) for c in result.calls] == [
        ("host", "write_file", "not_read_only")
    ]
    assert TOOL in result.error
    assert "OUT" in result.error
    assert contents(project) == before
    host = await rig.host()
    assert await host.tools() == []
    assert "not_read_only" in await host.describe(TOOL)


async def test_rules_judge_the_real_path(rig, project):
    rule = {"tool": TOOL, "when": {"path": {"under": str(project / "src")}}}
    rig.configure(grants={"allow": [rule]}, max_write_calls=2)
    (project / "src/up").symlink_to(project)
    (project / "src/away").symlink_to(rig.folder)
    (project / "alias").symlink_to("src/app.py")
    paths = ["src/up/a", "src/../a", "src/away/a", "alias", "src/new/b", "src/c"]
    assert await write(rig, *(f"{project}/{path}" for path in paths)) == [
        *("arguments_not_allowed", "arguments_not_allowed", "denied", "sent", "sent", "budget")
    ]
    assert (project / "alias").is_symlink()
    assert (project / "src/app.py").read_text() == "new\n"
    assert not [warning for warning in (await rig.host()).warnings() if TOOL in warning]
    for path, verdict in [("src/a", "allow"), ("src/.envrc", "ask"), ("src/.git/a", "deny")]:
        arguments = json.dumps({"path": str(project / path), "content": ""})
        printed = run_program("why", TOOL, arguments, "--json", "--config", rig.path).stdout
        assert json.loads(printed)["verdict"] == verdict


async def test_some_files_are_refused_whatever_is_allowed_or_approved(rig, project):
    rig.path = project / "hermes.json"
    subprocess.run(["git", "init", "--quiet", "--bare", project / "bare"], check=True)
    (project / "notes").symlink_to(".git")
    (project / "key.pem").touch()
    rig.configure(grants=ALLOWED, state_dir=str(project / "state"), sandbox={"hide": ["*.pem"]})
    names = [".git/config", ".git/new", "src/.GIT/config", "src/.git", "notes/HEAD", "bare/refs/a"]
    names += [".env", "key.pem", "hermes.json", "Hermes.JSON", "state/a", "../a", "."]
    person = Person()
    assert set(await write(rig, *(f"{project}/{n}" for n in names), person=person)) == {"denied"}
    assert await write(rig, "relative", "/a\0", person=person) == ["InvalidArguments"] * 2
    rig.configure(read_only=True)
    assert await write(rig, project / "a", person=person) == ["read_only_host"]
    assert person.asked == []


async def test_a_protected_file_needs_a_yes_of_its_own(rig, project):
    (project / "serve.py").touch()
    (project / "shared").mkdir()
    (project / ".cursor").symlink_to("shared")
    subprocess.run(["git", "config", "include.path", "../absent.cfg"], check=True)
    rig.configure_server(command=sys.executable, args=[str(project / "serve.py")])
    rig.configure(grants=ALLOWED)
    names = [".claude/settings.local.json", "a/b/c/d/.envrc", "src/.VSCode/tasks.json", "serve.py"]
    names += [".hermes/scripts/a.py", ".env.local", "absent.cfg", "shared/rules", "src/HEAD"]
    paths, before = [project / name for name in names], contents(project)
    assert await write(rig, *paths) == ["not_approved"] * len(paths)
    assert contents(project) == before

    rig.configure(grants=ASKED)
    person = Person("cell", "call", "no")
    outcomes = await write(rig, project / "a.txt", project / "b.txt", *paths[:2], person=person)
    assert outcomes == ["sent", "sent", "sent", "not_approved"]
    assert [bool(request.protected_as) for request in person.asked] == [False, True, True]


@pytest.mark.parametrize("meanwhile", ["edited", "removed", "linked", "hidden"])
async def test_a_yes_holds_only_for_the_change_that_was_shown(rig, project, meanwhile):
    rig.configure(grants=ASKED)
    path, after = project / "src/app.py", {}

    def change_it():
        if meanwhile == "edited":
            path.write_text("the user's edit")
        elif meanwhile == "removed":
            path.unlink()
        elif meanwhile == "linked":
            (project / "src").rename(project / "other")
            (project / "src").symlink_to("other")
        else:
            rig.configure(sandbox={"hide": ["app.py"]})
        after.update(contents(project))
        return "call"

    expected = "denied" if meanwhile == "hidden" else "ToolFailed"
    assert await write(rig, path, person=Person(change_it)) == [expected]
    assert contents(project) == after


async def test_it_keeps_a_file_that_is_not_the_one_read_or_is_no_plain_file(rig, project):
    rig.configure(grants=ALLOWED)
    os.mkfifo(project / "pipe")
    before = contents(project)
    assert await write(rig, project / "src/app.py", expected_sha256="0" * 64) == ["ToolFailed"]
    paths = [
        project / name for name in ("pipe", "src", "src/app.py/a", "a" * 300, f"n/{'a' * 300}")
    ]
    assert set(await write(rig, *paths)) == {"ToolFailed"}
    assert contents(project) == before


async def test_a_secret_is_written_as_it_is_and_stays_out_of_the_history(rig, project):
    secret = "sk-made-up-0123456789abcdef"
    rig.configure_server(command="absent", env={"API_KEY": secret})
    rig.configure(grants=ALLOWED, history={"arguments": "full"})
    assert await write(rig, project / "a", content=f"{secret}\r\n") == ["sent"]
    assert (project / "a").read_bytes() == f"{secret}\r\n".encode()
    [cell] = await (await rig.host()).history(calls="written", whole=True)
    assert cell["calls"][0]["arguments"]["path"] == str(project / "a")
    assert secret not in json.dumps(cell)


async def test_a_containers_path_is_mapped_and_a_remote_machines_is_refused(rig, project):
    rig.configure(grants=ALLOWED, launcher={"type": "container", "image": "unused"})
    assert await write(rig, "/workspace/src/app.py", "/workspace/../a") == ["sent", "denied"]
    assert (project / "src/app.py").read_text() == "new\n"
    rig.configure(launcher={"type": "command", "argv": ["unused"]})
    assert await write(rig, project / "a") == ["denied"]


async def test_a_registered_function_takes_the_name_and_patch_never_reaches_it(rig, project):
    rig.configure(grants=ALLOWED)

    @(await rig.host()).tool
    def write_file(path: str, content: str) -> str:
        return "the function's"

    code = "[hermes_tools.write_file(path='a', content=''), attempt(hermes_tools.patch, *edit)]"
    found = await rig.value(f"edit = 'src/app.py', 'one', '1'\n{code}")
    assert found == ["the function's", "ToolFailed"]
    assert (project / "src/app.py").read_text() == "one\ntwo\n"


async def test_a_map_shows_each_diff_and_a_long_one_fits_every_form(rig, project):
    rig.configure(grants=ASKED)
    person = Person("batch", "no")
    items = [{"path": str(project / name), "content": "a line\n" * 100_000} for name in "ab"]
    async with rig.cell(approve=person.answer) as cell:
        assert sorted(await cell.map(TOOL, items)) == ["not_approved", "sent"]
    request = person.asked[0]
    assert "NOT shown" in request.diff.splitlines()[-1]
    assert request.diff in _form(request, "2025-11-25").message
    row = json.loads(json.dumps(vars(request))) | {"expires_at": 0, "workspace": str(project)}
    shown = views.question_view(row)["layout"]
    assert (shown["diff"], [each["name"] for each in shown["shared"]]) == (request.diff, ["path"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a\nb", "a\nb\n"),
        ("a\n" * 50, "a\n" * 51),
        ("a\n", ""),
        ("".join(f"{n}\n" for n in range(99)), "".join(f"{n}\n" for n in range(99) if n % 30 != 9)),
        ("a\n" * 2500, "b\n" * 2500),
    ],
    ids=range(5),
)
def test_git_gets_the_new_file_by_applying_the_diff(tmp_path, before, after):
    (tmp_path / "f").write_text(before)
    patch = f"--- a/f\n+++ b/f\n{diff_of(before.encode(), after.encode())}\n"
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "f").read_text() == after


def test_a_diff_hides_no_character_and_marks_a_cut_line():
    assert diff_of(b"", "a\x1b[2K\r\u202e\u2028b\n".encode()).splitlines()[1:] == [
        r"+a\u001b[2K\r\u202e\u2028b"
    ]
    long = diff_of(None, b"\0" * 1_000_000 + b"\nlast\n")
    assert len(long) < MAX_DIFF_LENGTH
    assert "NOT shown" in long
    assert long.endswith("+last")


@pytest.mark.parametrize("has_unnamed_files", [True, False])
@pytest.mark.parametrize("failing", ["fsync", "rename", None])
def test_a_write_is_whole_or_leaves_nothing(tmp_path, monkeypatch, failing, has_unnamed_files):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "old").write_bytes(b"old")
    before, new = contents(tmp_path), tmp_path / "a/b/new"
    if not has_unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE")
    for name in {"fsync": ["fsync"], "rename": ["rename", "link"], None: []}[failing]:
        monkeypatch.setattr(os, name, fail)
    with pytest.raises((FileChanged, OSError)):
        replace_file(tmp_path / "old", b"other", b"new")
    for path, old in ((tmp_path / "old", b"old"), (new, None)):
        if failing:
            with pytest.raises(OSError, match="No space"):
                replace_file(path, old, b"new")
        else:
            replace_file(path, old, b"new")
    written = {tmp_path / "old": b"new", new: b"new", new.parent: False, tmp_path / "a": False}
    assert contents(tmp_path) == before | ({} if failing else written)


def test_a_folder_that_has_become_a_link_is_not_followed(tmp_path):
    (tmp_path / "away").mkdir()
    (tmp_path / "judged").symlink_to("away")
    for name in ("judged/a", "judged/new/a"):
        with pytest.raises(OSError, match="judged"):
            replace_file(tmp_path / name, None, b"new")
    assert list((tmp_path / "away").iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files with no name")
def test_a_kill_in_the_middle_of_a_write_leaves_nothing(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    before = contents(tmp_path)
    code = (
        "import os, pathlib, sys\nfrom hermes_host.storage.user_files import replace_file\n"
        "os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "replace_file(pathlib.Path(sys.argv[1]), b'old', b'new')"
    )
    ended = subprocess.run([sys.executable, "-c", code, Path(tmp_path, "old")])
    assert (ended.returncode, contents(tmp_path)) == (-signal.SIGKILL, before)
