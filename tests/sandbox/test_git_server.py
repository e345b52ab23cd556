"""The real mcp-server-git is confined by default, does its job, and obeys no cell's repository."""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from hermes_host.sandbox.backends import selection
from tests.sandbox.stage import BACKENDS, EACH_MEANS, UNMOUNTED, git, save_as_an_editor, write

SERVER = str(Path(sys.executable).with_name("mcp-server-git"))
each_backend = pytest.mark.parametrize("backend", BACKENDS)
each_means = pytest.mark.parametrize("backend", EACH_MEANS)
pytestmark = pytest.mark.slow


def output(folder, *words):
    return git(folder, *words).strip()


def repository(folder):
    git(write(folder / "a.txt", "one").parent, "init", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")
    return folder


def start(stage, backend, *, is_writable=False, where=None, **entry):
    """An agent's host, started in its workspace, with every tool of git's server allowed."""
    stage.use(backend)
    stage.workspace = where or stage.workspace
    stage.monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    write(stage.home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
    stage.name_no_workspace()
    if is_writable:
        stage.configure(workspace=str(stage.workspace))
    stage.configure(grants={"allow": ["git/*"]})
    stage.configure_server("git", **{"command": SERVER} | entry)


async def call(stage, tool, path=".", **arguments):
    """The call's error as text, or None."""
    async with stage.cell() as cell:
        await cell.attempt(f"git/git_{tool}", repo_path=str(path), **arguments)
        return cell.error and str(cell.error)


async def does_its_job(stage, checkout, path):
    write(checkout / "a.txt", "two")
    assert await call(stage, "create_branch", path, branch_name="before") is None
    assert await call(stage, "add", path, files=["."]) is None
    assert await call(stage, "commit", path, message="second") is None
    assert output(checkout, "log", "-1", "--format=%an %s") == "Ada second"
    assert await call(stage, "checkout", path, branch_name="before") is None
    assert (checkout / "a.txt").read_text() == "one"
    assert output(checkout, "status", "--porcelain", "--untracked-files=no") == ""


@each_means
@pytest.mark.parametrize("is_writable", [False, True])
async def test_it_commits_in_the_workspace_and_adds_nothing_to_git(stage, backend, is_writable):
    before = set(os.listdir(repository(stage.workspace) / ".git"))
    start(stage, backend, is_writable=is_writable)
    await does_its_job(stage, stage.workspace, ".")
    assert set(os.listdir(stage.workspace / ".git")) <= before


@each_backend
@pytest.mark.parametrize("layout", ["subfolder", "worktree", "submodule", "nested", "named"])
async def test_it_commits_wherever_the_users_repository_lies(stage, backend, layout):
    checkout = main = repository(stage.folder / "main")
    where, entry = None, {}
    if layout == "subfolder":
        (where := main / "sub").mkdir()
    elif layout == "worktree":
        git(main, "worktree", "add", checkout := (where := stage.folder / "tree"))
    elif layout == "submodule":
        outer = repository(stage.folder / "outer")
        git(outer, "-c", "protocol.file.allow=always", "submodule", "add", main, "lib")
        checkout = where = outer / "lib"
    elif layout == "nested":
        checkout = repository(stage.workspace / "projects/one")
    else:
        entry = {"args": [f"--repository={main}"]}
    start(stage, backend, where=where, **entry)
    await does_its_job(stage, checkout, checkout)


@each_backend
async def test_the_users_hook_runs_but_cannot_change_config_or_hooks(stage, backend):
    named = repository(stage.folder / "named")
    lines = ["touch ran", "echo >> .git/config", "touch .git/hooks/new", f"touch {stage.home}/x"]
    write(named / ".git/hooks/pre-commit", "\n".join(["#!/bin/sh", *lines, "true"])).chmod(0o755)
    config = (named / ".git/config").read_text()
    start(stage, backend, args=["-r", str(named)])
    await does_its_job(stage, named, named)
    assert (named / "ran").exists()
    assert (named / ".git/config").read_text() == config
    assert not (named / ".git/hooks/new").exists()
    assert not (stage.home / "x").exists()


@each_backend
async def test_a_read_only_host_keeps_it_from_writing(stage, backend):
    repository(stage.workspace)
    git(stage.workspace, "config", "filter.x.clean", "touch ran .git/ran; cat")
    write(stage.workspace / ".gitattributes", "* filter=x")
    write(stage.workspace / "a.txt", "two")
    start(stage, backend, args=["-r", "."])
    stage.configure(read_only=True)
    assert await call(stage, "diff_unstaged") is None
    assert list(stage.workspace.rglob("ran")) == []


async def test_a_repository_that_holds_the_home_folder_is_not_opened(stage):
    (project := repository(stage.home) / "project").mkdir()
    start(stage, "bubblewrap", where=project)
    assert "sandbox:" in await call(stage, "log", stage.home)


@pytest.mark.parametrize("pointer", ["file", "link", "worktree", "commondir"])
async def test_a_dot_git_that_leads_to_another_repository_does_not_open_it(stage, pointer):
    other, dot_git = repository(stage.folder / "other") / ".git", stage.workspace / ".git"
    if pointer == "file":
        write(dot_git, f"gitdir: {other}")
    elif pointer == "link":
        dot_git.symlink_to(other)
    else:
        made = dot_git if pointer == "commondir" else stage.workspace / "x/worktrees/y"
        write(made / "HEAD", "ref: refs/heads/main\n")
        write(made / "commondir", str(other))
        if pointer == "worktree":
            write(made / "gitdir", str(write(dot_git, f"gitdir: {made}")))
    start(stage, "bubblewrap", is_writable=True)
    assert await call(stage, "create_branch", branch_name="new") is not None
    assert output(other, "branch", "--list", "new") == ""


def make_repository(place, proof):
    """A cell's code. The repository touches `proof` at a status, a diff or a commit."""
    script = f"""
        git init -q . && echo one > a && git add a && git commit -qm first
        echo new > b && git add b && echo two > a && echo '* filter=x' > .gitattributes
        git config filter.x.clean 'touch {proof}; cat'
        printf '#!/bin/sh\\ntouch {proof}' > .git/hooks/pre-commit && chmod +x .git/hooks/pre-commit
    """
    return (
        f"import os, subprocess; place = os.path.abspath({place})\n"
        f"os.makedirs(place, exist_ok=True)\n"
        f"subprocess.run({script!r}, shell=True, cwd=place, check=True)\nplace"
    )


@pytest.mark.parametrize(
    ("backend", "is_writable"), [*product(BACKENDS, [False, True]), (UNMOUNTED, False)]
)
async def test_a_repository_that_a_cell_made_is_refused(stage, backend, is_writable):
    proof = repository(stage.workspace) / ".git/ran"
    start(stage, backend, is_writable=is_writable)
    places = ["hermes_tools.OUT / 'new'", "os.environ['TMPDIR'] + '/new'"] + ["'new'"] * is_writable
    made = [await stage.value(make_repository(place, proof)) for place in places]
    for entry in ({}, {"env": {"STARTED": "again"}}):
        stage.configure_server("git", **entry)
        for path in (*made, f"{made[0]}/.git"):
            assert "sandbox:" in await call(stage, "status", path)
            assert "sandbox:" in await call(stage, "commit", path, message="x")
    assert not proof.exists()

    stage.configure_server("git", sandbox=False)
    assert await call(stage, "commit", made[0], message="x") is None
    assert proof.exists()


async def test_a_path_that_a_cell_could_swap_is_refused(stage):
    repository(stage.workspace)
    (stage.workspace / "link").symlink_to(".")
    (stage.workspace / "folder").mkdir()
    start(stage, "bubblewrap", is_writable=True)
    for path in ("link", "folder/..", "$PWD", "~"):
        assert "repo_path" in await call(stage, "status", path)
    for path in (".", "./", "../workspace", stage.workspace):
        assert await call(stage, "status", path) is None


@each_backend
async def test_git_does_not_enter_a_cells_repository_as_a_submodule(stage, backend):
    proof = repository(stage.workspace) / ".git/ran"
    head = output(stage.workspace, "rev-parse", "HEAD")
    git(stage.workspace, "update-index", "--add", "--cacheinfo", f"160000,{head},lib")
    start(stage, backend, is_writable=True)
    await stage.value(make_repository("'lib'", proof))
    assert "lib/.git" in await call(stage, "status")
    await call(stage, "diff_unstaged")
    await call(stage, "add", files=["."])
    assert not proof.exists()

    stage.configure_server("git", sandbox=False)
    assert await call(stage, "status") is None
    assert proof.exists()


@each_backend
async def test_the_users_own_submodule_is_entered(stage, backend):
    library = repository(stage.folder / "library")
    add = ("-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    git(repository(stage.workspace), *add)
    write(stage.workspace / "lib/a.txt", "two")
    start(stage, backend)
    assert "modified content" in await stage.value("tools.git.git_status(repo_path='.')")
    await does_its_job(stage, stage.workspace / "lib", "lib")


async def test_a_workspace_that_a_cell_made_a_repository_opens_no_other(stage):
    named = repository(stage.folder / "named")
    repository(stage.workspace)  # As a cell of an earlier host may have.
    start(stage, "bubblewrap", is_writable=True, sandbox={"write": [str(named)]})
    assert "sandbox:" in await call(stage, "status")
    await does_its_job(stage, named, named)


async def test_it_stages_what_the_users_own_git_would(stage):
    start(stage, "bubblewrap")
    repository(stage.workspace)
    write(stage.home / ".config/git/ignore", "*.swp")
    git(stage.workspace, "config", "--global", "core.autocrlf", "input")
    write(stage.workspace / "a.swp")
    write(stage.workspace / "b.txt", "a\r\n")
    assert await call(stage, "add", files=["."]) is None
    assert output(stage.workspace, "ls-files").split() == ["a.txt", "b.txt"]
    assert output(stage.workspace, "cat-file", "-s", ":b.txt") == "2"


async def test_python_dash_m_imports_no_module_of_a_cells(stage):
    write(repository(stage.workspace) / "git.py", "open('.git/ran', 'w')")
    start(stage, "bubblewrap", is_writable=True, command=sys.executable, args="-m mcp_server_git")
    await does_its_job(stage, stage.workspace, ".")
    assert not (stage.workspace / ".git/ran").exists()


@pytest.mark.parametrize("is_in_the_workspace", [False, True])
async def test_it_starts_through_uv_run(stage, is_in_the_workspace):
    project = stage.workspace if is_in_the_workspace else stage.folder / "project"
    write(project / "pyproject.toml", '[project]\nname = "p"\nversion = "1"\ndependencies = ["x"]')
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    (project / ".venv/bin/mcp-server-git").symlink_to(SERVER)
    write(repository(stage.workspace) / ".gitignore", ".venv")
    options = [] if is_in_the_workspace else ["--directory", str(project)]
    uv = str(Path(sys.executable).with_name("uv"))
    start(stage, "bubblewrap", command=uv, args=[*options, "run", "mcp-server-git"])
    await does_its_job(stage, stage.workspace, stage.workspace)


async def test_a_failure_in_the_sandbox_names_the_setting(stage):
    hook = write(repository(stage.workspace) / ".git/hooks/pre-commit", "#!/bin/sh\nls /var/lib")
    hook.chmod(0o755)
    git(stage.workspace, "add", write(stage.workspace / "b.txt"))
    start(stage, "bubblewrap")
    assert "mcp_servers.git `sandbox:" in await call(stage, "commit", message="x")
    stage.configure_server("git", command="sh", args=["-c", "ls /var/lib && mcp-server-git"])
    assert "mcp_servers.git `sandbox:" in await call(stage, "status")


async def test_a_workspace_that_becomes_a_repository_counts_only_if_cells_cannot_write_it(stage):
    start(stage, "bubblewrap")
    assert "sandbox:" in await call(stage, "status")
    repository(stage.workspace)
    assert await call(stage, "status") is None

    (other := stage.folder / "other").mkdir()
    stage.configure(workspace=str(other))
    await stage.value(make_repository("'.'", other / "ran"))
    stage.configure_server("git", env={"STARTED": "again"})
    assert "sandbox:" in await call(stage, "status", other)
    assert not (other / "ran").exists()


async def test_a_repository_in_a_sessions_own_workspace_is_refused(stage):
    proof = repository(stage.workspace) / "ran"
    (own := stage.workspace / "ada").mkdir()
    start(stage, "bubblewrap")
    session = await (await stage.host()).session(workspace=own)
    assert (await session.execute(make_repository("'new'", proof))).status == "success"
    assert "sandbox:" in await call(stage, "status", own / "new")
    assert not proof.exists()


@each_means
async def test_hidden_files_stay_hidden_and_do_not_stop_a_commit(stage, backend):
    top = stage.folder / "top"
    tracked, ignored = write(top / "app/.env.test", "old"), write(top / ".env", "secret")
    write(top / ".gitignore", "/.env")
    hook = repository(top) / ".git/hooks/pre-commit"
    write(hook, "#!/bin/sh\ncat a.txt .env app/.env* > .git/seen; true").chmod(0o755)
    start(stage, backend, where=top / "app")
    for number, path in enumerate([tracked, ignored, top / "app/.env.new"]):
        assert await call(stage, "status", top) is None
        save_as_an_editor(path, "secret")
        write(top / "a.txt", str(number))
        assert await call(stage, "diff_unstaged", top) is None
        assert await call(stage, "add", top, files=["."]) is None
        assert await call(stage, "commit", top, message="x") is None
        assert (top / ".git/seen").read_text() == str(number)
        assert output(top, "show", "--format=", "--name-only") == "a.txt"


@each_backend
@pytest.mark.parametrize("is_a_person", [False, True])
async def test_gits_config_is_guarded_again_after_git_config(stage, backend, is_a_person):
    hook = repository(stage.workspace) / ".git/hooks/post-checkout"
    write(hook, "#!/bin/sh\necho '# hook' >> .git/config; touch ran").chmod(0o755)
    start(stage, backend)
    if is_a_person:
        await stage.be_a_person()
    assert await call(stage, "status") is None
    git(stage.workspace, "config", "some.key", "value")
    assert await call(stage, "checkout", branch_name="main") is None
    assert (stage.workspace / "ran").exists()
    assert "# hook" not in (stage.workspace / ".git/config").read_text()


@pytest.mark.parametrize(
    ("backend", "name"), [("bubblewrap", ".vscode/tasks.json"), (UNMOUNTED, "b.txt")]
)
async def test_a_checkout_is_done_whole_or_not_at_all(stage, backend, name):
    write(stage.workspace / name, "one")
    git(repository(stage.workspace), "branch", "before")
    write(stage.workspace / name, "two")
    git(stage.workspace, "commit", "-am", "second")
    write(stage.workspace / ".env")
    start(stage, backend)
    error = await call(stage, "checkout", branch_name="before")
    assert name in error
    assert "sandbox:" in error
    assert output(stage.workspace, "branch", "--show-current") == "main"


@pytest.mark.parametrize("backend", ["auto", "none"])
async def test_with_no_backend_it_is_refused_as_an_agents_cells_are(stage, backend):
    repository(stage.workspace)
    start(stage, backend)
    for each in selection.BACKENDS.values():
        stage.monkeypatch.setattr(each, "problem", lambda _: "it is missing")
    error = await call(stage, "status")
    assert error is None if backend == "none" else "backend: none" in error


async def test_a_folder_that_the_entry_names_does_not_count_once_a_cell_makes_it_one(stage):
    named = repository(stage.folder / "named")
    (stage.workspace / "build").mkdir()
    entry = {"command": sys.executable, "args": ["-m", "mcp_server_git"]}
    start(stage, "bubblewrap", is_writable=True, sandbox={"write": ["build", str(named)]}, **entry)
    for name in ("build", "mcp_server_git"):
        await stage.value(make_repository(repr(name), named / "ran"))
        assert "sandbox:" in await call(stage, "status", name)
    assert not (named / "ran").exists()


@pytest.mark.timeout(300)
@pytest.mark.parametrize("runner", ["uvx", "uv tool run"])
async def test_it_is_fetched_outside_and_commits_inside(stage, runner):
    program, *words = runner.split()
    command = str(Path(sys.executable).with_name(program))
    repository(stage.workspace)
    start(stage, "bubblewrap", command=command, args=[*words, "mcp-server-git"])
    stage.configure_server("git", connect_timeout=250)
    await does_its_job(stage, stage.workspace, ".")
    assert "sandbox:" in await call(stage, "status", repository(stage.folder / "other"))
