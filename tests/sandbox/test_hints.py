"""What the sandbox hides or loses is told, and each hint is followed until the error has gone."""

import os
import re
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.sandbox.stage import BACKENDS, EACH_MEANS, git, under_each, write
from tests.support import mentions

pytestmark = pytest.mark.slow


def paths_in(text):
    return re.findall(r"'([/~$][^']*)'", text or "")


@under_each([*BACKENDS, "none"])
async def test_files_in_the_sessions_own_folders_are_told_once(stage, backend):
    stage.use(backend)
    stage.name_no_workspace()
    await stage.run("import os, tempfile")
    saved = await stage.run("!echo > ~/a.csv; mkdir $TMPDIR/results")
    own = ["$TMPDIR/results"] if backend == "none" else ["$TMPDIR/results", "~/a.csv"]
    assert sorted(paths_in(saved.warning)) == own
    for code in (
        "folder = tempfile.mkdtemp(); file = tempfile.NamedTemporaryFile()",
        "!mkdir -p ~/.cache/a; mktemp",
        "print('a' * 1_000_000)",
        "import hermes_tools; (hermes_tools.OUT / 'a.csv').touch()",
    ):
        result = await stage.run(code)
        assert (result.status, result.warning) == ("success", None), code


@under_each(BACKENDS)
async def test_a_path_in_the_home_folder_leads_to_the_real_one(stage, backend):
    data = write(stage.home / "data.csv", "rows")
    stage.use(backend)
    read = "import os; open(os.path.expanduser('~/data.csv'))"
    for code in (read, "open('~/data.csv')", "!cat ~/data.csv"):
        hint = (await stage.run(code)).hint
        assert (paths_in(hint), mentions(hint, "sandbox.read")) == ([str(data)], True), code
    assert (await stage.run(read.replace("data", "none"))).hint == hint.replace("data.", "none.")
    assert paths_in((await stage.run("!ls ~")).hint) == [str(stage.home)]
    stage.use(backend, read=["~/data.csv"])
    hint = (await stage.run(read, reset=True)).hint
    assert not mentions(hint, "sandbox.read")
    assert await stage.value(f"open({paths_in(hint)[0]!r}).read()") == "rows"


@under_each(BACKENDS)
@pytest.mark.parametrize("name", ["../results", "results"])
async def test_an_entry_for_a_missing_path_is_named_until_the_path_is_made(stage, backend, name):
    stage.use(backend, write=[name])
    stage.name_no_workspace()
    code = f"open('{name}/out.csv', 'w').close()"
    first = await stage.run(f"!echo > {name}/out.csv")
    [missing] = paths_in(first.hint)
    assert mentions(first.warning, missing) == name.startswith("..")
    assert paths_in((await stage.run(code)).hint) == [missing]
    os.mkdir(missing)
    assert (await stage.run(code, reset=True)).status == "success"
    assert (stage.workspace / name / "out.csv").exists()


@under_each(EACH_MEANS)
async def test_a_listing_of_a_hidden_folder_says_that_it_is_hidden(stage, backend):
    write(stage.folder / "data/x.csv")
    write(stage.workspace / "app/private/key")
    stage.use(backend, hide=["app/private"])
    await stage.run("import glob, os; from pathlib import Path")
    search = "glob.glob('../data/*.csv')"
    for code in ("os.listdir('..')", "!ls -l ..", "list(Path.cwd().parent.iterdir())"):
        assert mentions((await stage.run(code)).hint, "sandbox.read"), code
    assert mentions((await stage.run("glob.glob('app/private/*')")).hint, "sandbox.hide")
    hint = (await stage.run(search)).hint
    assert (await stage.run(search.replace("data", "none"))).hint == hint.replace("/data", "/none")
    for code in (
        "os.listdir('.'), os.listdir('/usr'), 'a/b'.split('/'), os.path.exists('/dev/null')",
        "!cd app && ls ..",
        "os.chdir('app')",
        "os.listdir('..')",
    ):
        assert (await stage.run(code)).hint is None, code
    stage.use(backend, read=paths_in(hint))
    result = await stage.run(f"import glob; {search}", reset=True)
    assert (result.result, result.hint) == ("['../data/x.csv']", None)


@under_each(BACKENDS)
@pytest.mark.parametrize("is_writable", [True, False])
async def test_files_that_a_switch_of_branch_leaves_behind_are_named(stage, backend, is_writable):
    workspace, guarded = stage.workspace, ".pre-commit-config.yaml"
    git(workspace, "init", "-b", "new")
    for text, names in (("new", ["a.py", "added.py"]), ("old", ["a.py", ".envrc"])):
        for name in (guarded, *names):
            write(workspace / name, text)
        git(workspace, "add", ".")
        git(workspace, "commit", "-m", text)
        if text == "new":
            git(workspace, "switch", "-c", "old")
            git(workspace, "rm", "added.py")
    write(workspace / "mine.txt")
    stage.use(backend, write=[".git"])
    if not is_writable:
        stage.name_no_workspace()
    switch = "import subprocess as s; s.run(['git', 'switch', %r], check=True, capture_output=True)"
    await stage.run("1")
    warning = (await stage.run(switch % "new")).warning
    stale = {guarded, ".envrc"} | (set() if is_writable else {"a.py", "added.py"})
    assert set(paths_in(warning)) == {str(workspace / name) for name in stale}
    identity = "git -c user.name=Test -c user.email=test@example.com "
    cure = warning.split("`")[1].replace("git ", identity, 1)
    subprocess.run(cure, shell=True, cwd=workspace, check=True)
    assert git(workspace, "status", "--short") == "?? mine.txt\n"
    assert (workspace / guarded).read_text() == "new"

    # The user's own switch and edit are no fault of the sandbox's.
    git(workspace, "switch", "old")
    write(workspace / "a.py", "edited")
    assert "a.py" not in ((await stage.run("1")).warning or "")
    git(workspace, "add", "a.py")
    write(workspace / "a.py", "edited again")
    commit = await stage.run(f"!{identity} commit -qm staged")
    assert (commit.output, "a.py" in (commit.warning or "")) == ("", False)


@under_each(BACKENDS)
async def test_a_protected_file_that_is_opened_can_be_replaced(stage, backend):
    file = write(stage.workspace / ".pre-commit-config.yaml", "old")
    stage.use(backend)
    code = f"!sed -i s/old/new/ {file.name}"
    assert mentions((await stage.run(code)).hint, "sandbox.write")
    stage.use(backend, write=[file.name])
    assert ((await stage.run(code, reset=True)).hint, file.read_text()) == (None, "new")


@under_each(EACH_MEANS)
async def test_a_database_in_wal_mode_can_be_read_in_a_read_only_folder(stage, backend):
    for folder in (stage.workspace, stage.home):
        with closing(sqlite3.connect(folder / "a.db")) as database:
            database.executescript("pragma journal_mode=wal; create table t as select 7")
    stage.use(backend)
    stage.name_no_workspace()

    async def select(connect, **options):
        return await stage.run(
            f"import sqlite3; {connect}.execute('select * from t').fetchall()", **options
        )

    for path in ("a.db", "../home/a.db"):
        hint = (await select(f"sqlite3.connect({path!r})")).hint
        if path != "a.db":
            assert mentions(hint, "sandbox.read")
            stage.use(backend, read=["~"])
            hint = (await select(f"sqlite3.connect({path!r})", reset=True)).hint
        cure = re.search(r"sqlite3\.connect\(.*?\)", hint)[0].replace("PATH", path)
        assert (await select(cure)).result == "[(7,)]"


@under_each(BACKENDS)
@pytest.mark.parametrize("kind", ["worktree", "subfolder"])
async def test_git_is_led_to_a_repository_outside_the_workspace(stage, backend, kind):
    main = stage.home / "main"
    write(main / "app/a.py")
    git(main, "init")
    git(main, "add", ".")
    git(main, "commit", "-m", "first")
    git(main, "worktree", "add", stage.workspace)
    stage.use(backend)
    stage.configure(workspace=str(stage.workspace if kind == "worktree" else main / "app"))
    hint = (await stage.run("!git status")).hint
    assert mentions(hint, "sandbox.read")
    assert (await stage.run("import hermes_tools as h; h.terminal('git status')")).hint == hint
    assert paths_in(hint) == ([str(main / ".git")] if kind == "worktree" else [])
    stage.use(backend, read=paths_in(hint) or [str(main)])
    result = await stage.run("!git status --short && git log --format=%s", reset=True)
    assert (result.output, result.hint) == ("first\n", None)
    if kind == "subfolder":
        assert mentions(hint, "sandbox.hide")
        secrets = write(main / ".env", "WORD=swordfish")
        stage.use(backend, read=[str(main)], hide=[str(secrets)])
        result = await stage.run("!cat ../.env; git log --format=%s", reset=True)
        assert ("swordfish" in result.output, "first" in result.output) == (False, True)
    stage.use(backend, read=paths_in(hint) or [str(main)], write=[str(main / ".git")])
    commit = "!git -c user.name=T -c user.email=t@example.com commit --allow-empty -qm second"
    assert (await stage.run(commit, reset=True)).output == ""


@under_each(BACKENDS)
async def test_a_program_in_a_hidden_folder_of_the_path_is_led_to(stage, backend):
    folder, installed = stage.home / ".local/bin", stage.home / ".local/pipx/linked"
    write(installed / "lib/word", "linked\n")
    write(installed / "bin/linked", f"#!/bin/sh\ncat {installed}/lib/word").chmod(0o755)
    write(folder / "plain", "#!/bin/sh\necho plain").chmod(0o755)
    write(folder / "secret", "#!/bin/sh").chmod(0o755)
    (folder / "linked").symlink_to(installed / "bin/linked")
    (stage.workspace / "planted").symlink_to(folder / "secret")
    stage.monkeypatch.setenv("PATH", f"{folder}:{stage.workspace}", prepend=":")
    stage.use(backend)
    await stage.run("import hermes_tools, subprocess")
    for code in ("!plain", "subprocess.run('plain')", "print(hermes_tools.terminal('plain'))"):
        assert paths_in((await stage.run(code)).hint) == [str(folder)], code
    for code in ("!absent", "subprocess.run('absent')", "!planted"):
        assert paths_in((await stage.run(code)).hint) == [], code
    stage.use(backend, read=paths_in((await stage.run("!linked")).hint))
    assert (await stage.run("!plain; linked", reset=True)).output == "plain\nlinked\n"


async def test_a_plain_socket_is_led_through_the_proxy(stage):
    _, port = stage.listen(("127.0.0.1", 0), socket.AF_INET)
    stage.use("bubblewrap", network=[f"localhost:{port}"])
    hint = (await stage.run(f"import socket; socket.create_connection(('localhost', {port}))")).hint
    awaited = await stage.run(f"import asyncio; await asyncio.open_connection('localhost', {port})")
    assert awaited.hint == hint
    cure = hint.rpartition(": ")[2].replace("HOST, PORT", f"'localhost', {port}")
    assert await stage.value(f"import http.client; {cure}; c.sock.send(b'ping')") == 4


async def test_landlock_is_not_offered_a_list_of_hosts(stage):
    _, port = stage.listen(("127.0.0.1", 0), socket.AF_INET)
    stage.use("landlock", network=[f"localhost:{port}"])
    code = f"import socket; socket.create_connection(('127.0.0.1', {port})).close()"
    hint = (await stage.run(code)).hint
    assert (mentions(hint, "sandbox.network", "true"), mentions(hint, "list")) == (True, False)
    stage.use("landlock", network=True)
    assert (await stage.run(code, reset=True)).status == "success"


async def test_a_persons_program_is_not_told_to_ask_a_user(stage):
    stage.use("bubblewrap")
    await stage.be_a_person()
    for code in ("open('../home/a.csv')", "input()", "import no_such_package"):
        hint = (await stage.run(code)).hint
        assert (bool(hint), re.search("[Tt]he user|reset|notebook", hint)) == (True, None), code
