"""Files that programs outside the sandbox obey: guarded where they exist, and told of where not."""

import re

from hermes_host.config.clients import finding
from hermes_host.sandbox import protected, watch
from tests.sandbox.stage import BACKENDS, EVERY, UNMOUNTED, git, under_each, write
from tests.sandbox.test_walls import change, check, swap
from tests.servers.handle import RawServer
from tests.support import mentions, reading


@under_each([*EVERY, "none"])
async def test_clients_files_and_all_of_gits_are_guarded(stage, backend):
    workspace, library = stage.workspace, stage.folder / "library"
    stage.use(backend, write=[".git"])
    for repository in (library, workspace):
        git(stage.folder, "init", repository)
        git(repository, "commit", "--allow-empty", "-m", "first")
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "add", library, "a/b/lib")
    git(workspace, "worktree", "add", "x/y/tree")
    git(workspace, "config", "include.path", "../shared.cfg")
    write(workspace / "shared.cfg", "[include]\npath = more.cfg")
    write(workspace / "more.cfg", '[filter "x"]\nclean = sh tools/clean.sh')
    (workspace / ".git/hooks/pre-push").symlink_to(write(workspace / "tools/push.sh"))
    write(workspace / "tools/clean.sh")
    obeyed = [".mcp.json", ".claude/settings.json", ".vscode/tasks.json", "app/.envrc"]
    for name in obeyed:
        write(workspace / name)
    gits = [".git/modules/a/b/lib/config", "a/b/lib/.git", "x/y/tree/.git", "more.cfg"]
    gits += [".git/worktrees/tree/commondir", "tools/clean.sh", "tools/push.sh"]
    probes = {use(name): "shells" for name in obeyed for use in (change, swap)}
    probes |= {use(name): "hooks" for name in gits for use in (change, swap)}
    probes["open('.git/modules/a/b/lib/hooks/new', 'w').close()"] = "hooks"
    probes["open('.claude/new.json', 'w').close()"] = "shells"
    assert bool(await check(stage, backend, probes)) == (backend == "none")
    commit = "git -C a/b/lib -c user.name=T -c user.email=t@example.com commit --allow-empty -qm b"
    has_committed = await stage.value(f"import os; os.system({commit!r})") == 0
    assert has_committed == (backend != UNMOUNTED)  # There git cannot add its lock files.


async def test_the_hint_opens_one(stage):
    stage.use("bubblewrap")
    write(stage.workspace / ".vscode/tasks.json")
    write(stage.workspace / ".envrc")
    code = "open('.vscode/tasks.json', 'w').close()"
    assert "code_execution.sandbox.write" in (await stage.run(code)).hint
    stage.use("bubblewrap", write=[".vscode"])
    assert (await stage.run(code, reset=True)).status == "success"
    assert (await stage.run("open('.envrc', 'w')")).status == "error"


@under_each(BACKENDS)
async def test_a_new_one_is_told_once_in_the_reply_and_the_history(stage, backend):
    stage.use(backend, write=[".git"])
    git(stage.workspace, "init")
    write(stage.workspace / "old/deep/er/.envrc")
    await stage.run("import os")
    commit = "git -c user.name=T -c user.email=t@example.com commit --allow-empty -qm a"
    for command, named in [
        (f"mkdir docs; echo > docs/a.md; git add docs; {commit}", None),
        ("echo > .mcp.json", "'.mcp.json'"),
        ("echo more >> .mcp.json", "'.mcp.json'"),
        ("mkdir -p a/b/c/d; git init -q a/b/c/d", "'a/b/c/d/.git/config'"),
        ("git init -q --bare store", "'store/config'"),
        ("mkdir plain; echo > plain/tasks.json", None),
        ("mv plain .vscode", "'.vscode/tasks.json'"),
        ("ln -s docs .claude", "'.claude'"),
        ("echo > old/deep/er/.envrc", "'old/deep/er/.envrc'"),
        ("true", None),
    ]:
        result = await stage.run(f"os.system({command!r})")
        [record] = await (await stage.host()).history(result.id)
        assert (result.result, record.get("warning")) == ("0", result.warning), command
        quoted = re.findall(r"(?<!\w)'[^' ]+'", result.warning or "")
        assert (quoted, bool(result.warning)) == ([named] if named else [], bool(named)), command


async def test_a_flood_of_folders_does_not_hide_one_in_silence(stage, monkeypatch):
    monkeypatch.setattr(watch, "MAX_FOLDERS", 5)
    result = await stage.run("import os\nfor n in range(20): os.mkdir(str(n))")
    assert mentions(result.warning, "folders")


async def test_a_confined_server_has_its_env_and_what_its_entry_opens(stage):
    stage.use("bubblewrap")
    server = RawServer(stage.folder / "own", tools=[reading("f")])
    stage.configure_server(**server.entry, sandbox=True)
    host = await stage.host()
    assert (await host.tools())[0].reason == "unavailable"
    stage.configure_server(sandbox={"write": [str(server.folder)]})
    assert await stage.attempts("s/f") == ("sent",)
    stage.configure_server("web", url="http://127.0.0.1:1/mcp", sandbox=True)
    assert mentions((await host.tools())[-1].detail, "sandbox", "command")
    stage.configure_server(sandbox={"wirte": []})
    assert mentions(" ".join(host.warnings()), "wirte", "'write'")


def test_every_clients_project_config_is_a_protected_file():
    assert finding._PROJECT_FOLDERS | finding._PROJECT_FILES <= protected.PROTECTED_NAMES
