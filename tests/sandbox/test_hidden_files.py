"""`.env` files and `sandbox.hide`."""

import shutil
from pathlib import Path

import pytest

from hermes_host.sandbox import file_search
from hermes_host.sandbox.spec import SandboxSpec
from tests.sandbox.stage import EACH_MEANS, EVERY, git, save_as_an_editor, under_each, write


async def readable(stage, *names):
    return await stage.working({name: f"assert open({name!r}).read()" for name in names})


@pytest.mark.parametrize(
    ("entry", "path", "is_hidden"),
    [
        ("*.pem", "a/b/key.pem", True),
        ("*.pem", "KEY.PEM", True),
        ("*.pem", "key.pem.txt", False),
        ("secrets", "a/secrets/b", True),
        ("secrets/", "secrets/b", True),
        ("./secrets", "a/secrets/b", False),
        ("config/*.json", "config/a.json", True),
        ("config/*.json", "config/a/b.json", False),
        ("config/*.json", "app/config/a.json", False),
        ("config/**/*.json", "config/a.json", True),
        ("config/**/*.json", "config/a/b/c.json", True),
        ("config/**", "config/a/b", True),
        ("app/[slug]/key", "app/[slug]/key", True),
        ("caf\u00e9*", "cafe\u0301s", True),
        ("/data/*.key", "/data/a.key", True),
        ("*.csv", ".hermes/out/a.csv", False),
        ("x", "a/.env.production", True),
        ("x", ".env~", True),
        ("x", ".env.example", False),
        ("x", ".env/bin/python", False),
        ("x", ".envrc", False),
    ],
)
def test_what_an_entry_fits(entry, path, is_hidden):
    workspace = Path("/a [b]")
    spec = SandboxSpec(workspace, hide=(entry,), for_agent=True, out=workspace / ".hermes/out")
    assert spec.hides(workspace / path) == is_hidden


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("backend", EVERY)
async def test_hidden_files_cannot_be_read(stage, backend, is_named):
    data = stage.folder / "data"
    hidden = [".env", "a/b/c/d/.env.local", "keys/a.pem", "private/.envrc", f"{data}/a.key", "real"]
    shown = [".env.example", "a/.env.test", "b/.env", "venv/.env/file", "keys/a.txt", f"{data}/a"]
    for name in (*hidden, *shown):
        write(stage.workspace / name, "A=b")
    (stage.workspace / "a/.env").symlink_to("../real")
    stage.use(backend, hide=["*.pem", "private", f"{data}/*.key"], read=["a/.env.test", str(data)])
    stage.configure(env_files=["b/.env"])
    if not is_named:
        stage.name_no_workspace()
    assert await readable(stage, *hidden, *shown, "a/.env") == set(shown)
    ways_around = {
        "link": "os.link('.env', 'keys/copy')",
        "rename": "os.rename('.env', 'keys/moved')",
        "rename its folder": "os.rename('a/b', 'a/moved')",
    }
    assert await stage.working(ways_around) == set()


@under_each(EACH_MEANS)
async def test_a_file_stays_hidden_when_it_is_saved_or_appears(stage, backend):
    stage.use(backend, hide=["private"])
    stage.name_no_workspace()
    env, key = write(stage.workspace / ".env", "A=b"), write(stage.workspace / "private/key", "k")
    write(stage.workspace / "app/main.py", "old")
    await stage.run("x = 41")
    changes = {
        ".env": lambda: save_as_an_editor(env, "A=c"),
        "app/.env.local": lambda: write(stage.workspace / "app/.env.local", "A=d"),
        "private/key": lambda: (shutil.rmtree(key.parent), write(key, "new")),
    }
    for name, change in changes.items():
        change()
        result = await stage.run(f"open({name!r}).read()")
        assert (result.status, result.kernel.restored) == ("error", True), name
        assert name.partition("/key")[0] in result.warning
    save_as_an_editor(stage.workspace / "app/main.py", "new")
    assert await stage.value("x + 1, open('app/main.py').read()") == (42, "new")

    env.write_text("A=edited-in-place")
    result = await stage.run("open('.env')")
    assert (result.status, result.kernel.reused) == ("error", True)


async def test_a_new_entry_holds_for_the_next_cell_and_a_policy_can_only_add(stage):
    for name in "abc":
        write(stage.workspace / name, "text")
    assert await readable(stage, *"abc") == set("abc")
    stage.configure(sandbox={"hide": "a"})
    assert await readable(stage, *"abc") == set("bc")
    stage._session = await (await stage.host()).session(policy={"sandbox": {"hide": ["b"]}})
    assert await readable(stage, *"abc") == set("c")


@under_each(EACH_MEANS)
async def test_hide_holds_for_a_person_too(stage, backend):
    write(stage.workspace / "key.pem", "k")
    stage.use(backend, hide=["*.pem"])
    await stage.be_a_person()
    assert await readable(stage, "key.pem") == set()


async def test_an_agents_run_gets_no_variables_from_a_hidden_env_file(stage):
    write(stage.workspace / ".env", "COLOUR=blue")
    host, code = await stage.host(), "import os; print(os.environ.get('COLOUR'))"
    result = await host.run_python(code)
    assert result.output == "None\n"
    assert "env_files" in result.warning
    stage.configure(env_files=[".env"])
    assert (await host.run_python(code)).output == "blue\n"


@pytest.mark.parametrize("limit", ["MAX_FOLDERS", "MAX_HIDDEN_FILES"])
async def test_past_a_limit_cells_are_refused_and_variables_are_kept(stage, monkeypatch, limit):
    monkeypatch.setattr(file_search, limit, 4)
    await stage.run("x = 1")
    for number in range(5):
        write(stage.workspace / f"many/{number}/.env")
    assert "sandbox.hide" in await stage.refusal()
    stage.configure(sandbox={"hide": ["many"]})
    assert await stage.value("x") == 1


async def test_the_hint_gets_git_past_a_hidden_file_that_it_tracks(stage):
    git(stage.workspace, "init")
    git(stage.workspace, "add", write(stage.workspace / ".env.test", "A=b"))
    git(stage.workspace, "add", write(stage.workspace / "main.py", "old"))
    write(stage.workspace / "main.py", "new")
    command = (await stage.run("!git diff")).hint.split("`")[1]
    assert "+new" in (await stage.run(f"!{command}")).output
