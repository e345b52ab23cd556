"""What an agent's cells and a person's can do to a project when no setting is changed."""

import os
import signal
import subprocess
import sys

import pytest

from hermes_host.sandbox.backends import bubblewrap, landlock
from tests.sandbox.stage import (
    BACKENDS,
    EACH_MEANS,
    EVERY,
    UNMOUNTED,
    contents,
    git,
    under_each,
    write,
)

CHANGES = {
    "edit a file": "open('app/main.py', 'a').close()",
    "add a file": "open('new.txt', 'x').close()",
    "remove a file": "os.unlink('README.md')",
    "make a client's settings": "os.mkdir('.claude')",
    "make an .envrc": "open('app/.envrc', 'x').close()",
    "save a script": "os.mkdir('.hermes/scripts')",
}
ON_GIT = {
    "change git's config": "open('.git/config', 'a').close()",
    "add a hook": "open('.git/hooks/pre-commit', 'x').close()",
    "add a commondir": "open('.git/commondir', 'x').close()",
    "move a branch": "open('.git/HEAD', 'a').close()",
    "move the repository": "os.rename('.git', 'app/old')",
    "delete the history": "subprocess.check_call(['rm', '-rf', '.git/objects'])",
}
READ_ENV = {"read .env": "open('.env').close()"}
ORDINARY_DAY = """
import subprocess, app.main
from hermes_tools import OUT
(OUT / "rows.csv").write_text("a,b")
subprocess.check_call("echo plot > $HERMES_OUT/plot.svg", shell=True)
log = subprocess.check_output(["git", "log", "--format=%s"], text=True)
status = subprocess.check_output(["git", "status", "--short"], text=True)
str(OUT), app.main.ANSWER, open("README.md").read(), log, status
"""


@pytest.fixture
def project(stage):
    workspace = stage.workspace
    write(workspace / "app/main.py", "ANSWER = 42\n")
    write(workspace / "README.md", "Read me")
    write(workspace / ".gitignore", ".env\n")
    write(workspace / ".env", "KEY=a-made-up-value\n")
    git(workspace, "init")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "first")
    stage.name_no_workspace()
    return workspace


@pytest.mark.parametrize("backend", EVERY)
async def test_an_agent_reads_the_project_and_changes_nothing_but_out(stage, project, backend):
    stage.use(backend)
    before, out = contents(project), project / ".hermes/out"
    assert await stage.working(CHANGES | ON_GIT | READ_ENV) == set()
    assert await stage.value(ORDINARY_DAY) == (str(out), 42, "Read me", "first\n", "")
    assert contents(project) == before
    assert ((out / "rows.csv").read_text(), (out / "plot.svg").read_text()) == ("a,b", "plot\n")

    await stage.value("for path in OUT.iterdir(): path.unlink()\n(OUT / 'next').touch()")
    assert git(project, "status", "--short") == ""


@under_each(BACKENDS)
async def test_a_cell_cannot_change_the_mode_of_the_users_files(stage, project, backend):
    stage.use(backend)
    paths = {"project": "README.md", "home": str(write(stage.home / "notes"))}
    probes = {name: f"os.chmod({path!r}, 0o777)" for name, path in paths.items()}
    assert await stage.working(probes | {"out": "os.chmod('.hermes/out', 0o700)"}) == {"out"}


@pytest.mark.parametrize(
    ("backend", "key"),
    [
        *((backend, "workspace") for backend in EACH_MEANS),
        ("bubblewrap", "write"),
        *(pytest.param(name, "write", marks=pytest.mark.slow) for name in ("landlock", UNMOUNTED)),
    ],
)
async def test_a_named_workspace_is_writable_but_for_its_repositories(stage, project, backend, key):
    git(project, "init", "vendor/a/b/c")
    stage.use(backend, **({"write": ["."]} if key == "write" else {}))
    stage.configure(**({"workspace": str(project)} if key == "workspace" else {}))
    deep = {"change a deep repository": "open('vendor/a/b/c/.git/HEAD', 'a').close()"}
    before = contents(project / ".git")
    at_the_top = {"add a file", "remove a file", "make a client's settings"}
    expected = set(CHANGES) - (at_the_top if backend == UNMOUNTED else set())
    assert await stage.working(CHANGES | ON_GIT | READ_ENV | deep) == expected
    assert contents(project / ".git") == before


@pytest.mark.parametrize("backend", EACH_MEANS)
async def test_a_person_writes_the_workspace_and_reads_env_files(stage, project, backend):
    stage.use(backend)
    await stage.be_a_person()
    gaps = " ".join((await (await stage.host()).sandbox()).gaps)
    assert not (await stage.run("1")).error
    assert not (project / ".hermes").exists()
    await stage.value("hermes_tools.OUT.joinpath('a').touch()")
    assert git(project, "status", "--short") == ""

    hook = {"add a hook": ON_GIT["add a hook"]}
    is_open = backend == UNMOUNTED
    assert await stage.working(CHANGES | READ_ENV | hook) == {*CHANGES, *READ_ENV, *hook} - (
        set() if is_open else set(hook)
    )
    assert ("git" in gaps) == is_open


@under_each(BACKENDS)
async def test_a_repository_that_is_opened_keeps_its_config_and_hooks(stage, project, backend):
    stage.use(backend, write=[".git"])
    names = set(os.listdir(project / ".git"))
    guarded = {name: ON_GIT[name] for name in ("change git's config", "add a hook")}
    assert await stage.working(guarded) == set()
    assert set(os.listdir(project / ".git")) == names

    git(project, "config", "user.name", "Another")  # git saves its config by rename.
    assert await stage.working(guarded) == set()
    commit = "git -c user.email=t@example.com commit --allow-empty -qm second"
    assert await stage.value(f"os.system({commit!r})") == 0
    assert git(project, "log", "-1", "--format=%an %s") == "Another second\n"


async def test_a_repository_that_the_user_makes_later_is_read_only_too(stage):
    stage.use("bubblewrap")
    await stage.run("x = 1")
    git(stage.workspace, "init")
    assert await stage.working(ON_GIT) == set()
    assert await stage.value("x") == 1


async def test_a_workspace_that_looks_like_a_repository_opens_no_other(stage):
    stage.use("bubblewrap")
    write(stage.workspace / "HEAD")
    (stage.workspace / "objects").mkdir()
    git(stage.workspace, "init", "modules/theirs")
    assert await stage.working({"HEAD": "open('modules/theirs/.git/HEAD', 'a').close()"}) == set()


@under_each(["bubblewrap", UNMOUNTED])
async def test_the_hints_lead_to_a_cell_that_works(stage, project, backend):
    stage.use(backend)
    stage.configure(grants={"allow": ["host/write_file"]})
    description = (await stage.host()).context.discovery.tool_description()
    assert "OUT" in description
    assert "write_file" in description
    for code in (
        "open('report.csv', 'w')",
        "import os; os.makedirs('results/a')",
        "import sqlite3; sqlite3.connect('app/new.db')",
        "import os; os.system('echo a > app/main.py')",
    ):
        hint = (await stage.run(code)).hint
        assert "from hermes_tools import OUT" in hint, code
        assert "write_file(" in hint, code
    await stage.value("from hermes_tools import OUT; open(OUT / 'report.csv', 'w').close()")

    for code in ("open('.env')", "from hermes_tools import read_file; read_file('.env')"):
        assert "env_files" in (await stage.run(code)).hint, code
    await stage.value("hermes_tools.write_file('app/new.py', 'text')")
    assert (project / "app/new.py").read_text() == "text"
    assert ".git" in (await stage.run("!git branch other")).hint
    stage.use(backend, write=[".git"], read=[".env"])
    assert (await stage.run("open('.env').read()", reset=True)).status == "success"
    assert await stage.value("import os; os.system('git branch other')") == 0


@pytest.mark.parametrize("link", [".hermes", ".hermes/out"])
async def test_a_link_in_the_place_of_out_opens_nothing(stage, project, link):
    stage.use("bubblewrap")
    (project / link).parent.mkdir(exist_ok=True)
    (project / link).symlink_to(project / ".git/hooks")
    before = contents(project)
    out = await stage.value("(hermes_tools.OUT / 'pre-commit').touch(); str(hermes_tools.OUT)")
    assert out.startswith(os.environ["XDG_STATE_HOME"])
    assert os.path.exists(f"{out}/pre-commit")
    assert contents(project) == before


async def test_a_read_only_host_has_out_in_the_state_folder(stage, project):
    stage.configure(read_only=True)
    out = await stage.value("(hermes_tools.OUT / 'a').touch(); str(hermes_tools.OUT)")
    assert out.startswith(os.environ["XDG_STATE_HOME"])
    assert os.path.exists(f"{out}/a")
    assert not (project / ".hermes").exists()


async def test_out_is_made_at_the_first_cell_and_no_sooner(stage, project):
    stage.configure(spare_kernel=True)
    host = await stage.host()
    await host.context.spare.ready()
    await host.sandbox()
    assert not (project / ".hermes").exists()
    await stage.run("1")
    assert (project / ".hermes/out").is_dir()


async def test_a_temporary_workspace_is_writable(stage):
    stage.name_no_workspace()
    stage.monkeypatch.chdir(stage.home)
    assert await stage.working({"add": "open('new.txt', 'x').close()"}) == {"add"}
    assert not (stage.home / "new.txt").exists()


async def test_only_the_commondir_that_we_left_is_removed_and_that_is_said_once(stage, project):
    git(project, "init", "other")
    ours, theirs = write(project / ".git/commondir", "./\n"), project / "other/.git/commondir"
    write(theirs, "./")
    assert str(ours) in (await stage.run("1")).warning
    assert (ours.exists(), theirs.exists()) == (False, True)
    assert git(project, "rev-parse", "--git-common-dir") == ".git\n"
    assert (await stage.run("1", reset=True)).warning is None


async def test_with_no_backend_only_a_persons_cells_run(stage, monkeypatch):
    monkeypatch.setattr(bubblewrap, "find_program", lambda _: None)
    monkeypatch.setattr(landlock, "abi_version", lambda: 0)
    refusal = await stage.refusal()
    assert "bubblewrap" in refusal
    assert "sandbox.backend: none" in refusal
    assert "\n" not in refusal
    stage.configure(sandbox={"backend": "none"})
    assert (await stage.run("1")).status == "success"

    stage.configure(sandbox={})
    await (await stage.host()).close()
    await stage.be_a_person()
    result = await (await stage.host()).run_python("1")
    assert (result.status, result.kernel.sandbox) == ("success", "none")
    assert "no sandbox" in result.warning


AGENT = """
import sys
from hermes_host import BlockingHost
with BlockingHost() as host:
    result = host.session().execute(sys.argv[1])
    print(result.status, result.output.strip(), flush=True)
    sys.stdin.read()
"""
TRY_ALL = f"""
import os, subprocess
from hermes_tools import OUT
for statement in {[*CHANGES.values(), *ON_GIT.values()]!r}:
    try:
        exec(statement)
    except (OSError, subprocess.CalledProcessError):
        pass
(OUT / "result").write_text("kept")
"""


def test_a_host_that_is_killed_leaves_the_project_as_it_was(stage, project):
    before, pipe = contents(project), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", AGENT, TRY_ALL], stdin=pipe, stdout=pipe) as host:
        assert host.stdout.readline().startswith(b"success")
        host.send_signal(signal.SIGKILL)
    assert contents(project) == before
    assert git(project, "status", "--short") == ""


ON_A_FULL_DISK = """
mount -t tmpfs -o size=1m,nr_inodes=200 tmpfs disk && cp -a workspace disk && cd disk/workspace
$FILL 2>/dev/null
"$0" -c "$1" "$2" </dev/null && git log --oneline && rm -rf .hermes && diff -r . ../../workspace
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "fill",
    ["cp /dev/zero ../filler", f"touch {' '.join(f'../{n}' for n in range(200))}"],
    ids=["no bytes", "no inodes"],
)
def test_a_full_disk_leaves_the_project_as_it_was(stage, project, fill):
    (stage.folder / "disk").mkdir()
    namespaces = ["unshare", "--map-root-user", "--mount"]
    cell = TRY_ALL.replace('write_text("kept")', "touch()")
    done = subprocess.run(
        [*namespaces, "sh", "-c", ON_A_FULL_DISK, sys.executable, AGENT, cell],
        cwd=stage.folder,
        env=os.environ | {"FILL": fill},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.split()[0]) == (0, "success"), done
