import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from hermes_kernel.errors import InvalidArguments, ToolFailed
from hermes_kernel.toolkit import commands, plain
from hermes_kernel.toolkit.commands import terminal
from hermes_kernel.toolkit.files import patch, read_file, write_file
from hermes_kernel.toolkit.plain import json_parse, retry, shell_quote
from hermes_kernel.toolkit.search import search_files
from tests.support import is_gone, mentions, numbers, seen_by_a_cell_as, until


@pytest.fixture(autouse=True)
def _work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_written_file_is_read_back_in_numbered_pages():
    assert write_file("a/b/c.txt", "é\r\ntwo\nthree") == {"bytes_written": 13, "dirs_created": True}
    assert read_file("a/b/c.txt", limit=2) == {
        "content": "1|é\n2|two",
        "total_lines": 3,
        "file_size": 13,
        "truncated": True,
        "is_binary": False,
    }
    last = read_file(Path("a/b/c.txt"), offset=3, limit=1)
    assert (last["content"], last["truncated"]) == ("3|three", False)
    assert write_file("a/d.txt", "")["dirs_created"] is False


def test_a_binary_file_is_reported_and_not_shown():
    Path("blob").write_bytes(b"\0\1\2")
    answer = read_file("blob")
    assert (answer["is_binary"], answer["content"], answer["file_size"]) == (True, "", 3)


@pytest.mark.parametrize(
    ("attempt", "kind", "words"),
    [
        (lambda: read_file("absent"), ToolFailed, "read_file absent"),
        (lambda: read_file("pipe"), ToolFailed, "pipe"),
        (lambda: read_file("kept", offset=0), InvalidArguments, "offset"),
        (lambda: read_file(1), InvalidArguments, "path"),
        (lambda: write_file("kept", {"a": 1}), InvalidArguments, "content"),
        (lambda: write_file("kept", "\ud800"), InvalidArguments, "surrogates"),
        (lambda: patch("kept", "b", "c"), ToolFailed, "kept not"),
        (lambda: patch("kept", "a", "c"), ToolFailed, "2"),
        (lambda: patch("kept", "", "c"), InvalidArguments, "empty"),
        (lambda: patch("kept", "a a", "\ud800"), InvalidArguments, "surrogates"),
        (lambda: search_files("*.py"), InvalidArguments, 'target="files"'),
        (lambda: search_files("a", path="absent"), ToolFailed, "absent"),
        (lambda: search_files("a", target="names"), InvalidArguments, "target"),
        (lambda: terminal("true", workdir="absent"), ToolFailed, "absent"),
        (lambda: terminal("true", timeout=0), InvalidArguments, "timeout"),
    ],
)
def test_a_failure_is_a_tool_error_that_names_its_cause_and_changes_nothing(attempt, kind, words):
    os.mkfifo("pipe")
    Path("kept").write_text("a a")
    with pytest.raises(kind) as raised:
        attempt()
    assert mentions(raised.value, *words.split())
    assert Path("kept").read_text() == "a a"


def test_a_write_that_finds_no_room_changes_nothing():
    Path("kept").write_text("head\nrest")
    code = """
import resource
from hermes_kernel.errors import ToolFailed
from hermes_kernel.toolkit.files import patch, write_file

resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
large = "x" * 200
for helper, *arguments in [
    (patch, "kept", "head", large), (write_file, "kept", large), (write_file, "new", large)
]:
    try:
        helper(*arguments)
    except ToolFailed:
        print(open("kept").read() == "head\\nrest")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout.split(), os.listdir()) == (["True"] * 3, ["kept"])


def test_a_file_is_rewritten_in_place_whatever_its_old_size():
    Path("f").write_text("12345")
    os.link("f", "same")
    for content in ("abcdefgh", "ABCDEFGH", "xy", ""):
        write_file("f", content)
        assert Path("same").read_text() == content
    assert write_file(os.devnull, "x")["bytes_written"] == 1


def test_a_patch_keeps_line_ends_and_foreign_bytes():
    Path("f").write_bytes(b"\xff\r\none\r\ntwo\r\n")
    answer = patch("f", "one\ntwo", "1\n2")
    assert Path("f").read_bytes() == b"\xff\r\n1\r\n2\r\n"
    assert (answer["success"], answer["files_modified"]) == (True, ["f"])
    assert "-one\r\n-two\r\n+1\r\n+2\r\n" in answer["diff"]


def test_a_patch_replaces_every_occurrence_when_asked():
    write_file("f", "a a")
    patch("f", "a", "b", replace_all=True)
    assert Path("f").read_text() == "b b"


@pytest.fixture
def _tree():
    write_file("a.py", "one\nhit 1\nthree\nfour\nhit 2\n")
    write_file("src/b.txt", "hit 3\n")
    write_file("src/c.bin", "hit\0")
    write_file(".git/d.py", "hit\n")


@pytest.mark.usefixtures("_tree")
def test_a_search_counts_every_match_and_returns_one_page():
    assert search_files(r"hit \d", offset=2, limit=1) == {
        "total_count": 3,
        "matches": [{"path": "./src/b.txt", "line": 1, "content": "hit 3"}],
    }
    assert [row["line"] for row in search_files("hit", limit=1, context=1)["matches"]] == [1, 2, 3]
    assert search_files("hit", output_mode="count")["counts"] == {"./a.py": 2, "./src/b.txt": 1}
    assert search_files("hit", file_glob="*.txt", output_mode="files_only") == {
        "total_count": 1,
        "files": ["./src/b.txt"],
    }
    assert search_files("hit", path=".git")["total_count"] == 1


@pytest.mark.usefixtures("_tree")
@pytest.mark.parametrize(
    ("glob", "files"),
    [
        ("*.py", ["./a.py"]),
        ("**/*.py", ["./a.py"]),
        ("src/*.txt", ["./src/b.txt"]),
        ("*.{py,bin}", ["./a.py", "./src/c.bin"]),
        ("b.t", ["./src/b.txt"]),
    ],
)
def test_files_are_found_by_glob(glob, files):
    assert search_files(glob, target="files") == {"total_count": len(files), "files": files}


def test_a_command_gives_both_streams_and_its_status():
    word = "it's $HOME; `x`"
    write_file("sub/f", "inside\n")
    answer = terminal(f"echo {shell_quote(word)} >&2; cat f -; exit 3", workdir="sub")
    assert answer == {"output": f"{word}\ninside", "exit_code": 3, "error": None}


async def test_a_timeout_keeps_the_output_and_ends_all_that_the_command_started():
    answer = terminal("sleep 600 & echo $!; wait", timeout=1)
    assert (answer["exit_code"], numbers(answer["error"])) == (124, [1])
    await until(lambda: is_gone(int(answer["output"])))


def test_a_command_that_timed_out_leaves_no_guard_behind():
    before = psutil.Process().children()
    # Killed jobs stay in their group until they are reaped, which takes a moment for so many.
    assert terminal("for n in $(seq 50); do sleep 600 & done; wait", timeout=0.3)["error"]
    assert set(psutil.Process().children()) <= set(before)


async def test_a_background_job_outlives_its_command_but_not_its_kernel():
    program = (
        "from hermes_kernel.toolkit.commands import terminal\n"
        "print(terminal('sleep 600 & echo $!')['output'], flush=True); input()"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", program], stdin=pipe, stdout=pipe) as kernel:
        job = int(kernel.stdout.readline())
        assert not is_gone(job)
        kernel.kill()
    await until(lambda: is_gone(job))


def test_endless_output_is_cut_with_a_mark(monkeypatch):
    monkeypatch.setattr(commands, "MAX_OUTPUT_BYTES", 100)
    output = terminal("seq 100000")["output"]
    assert output.startswith("1\n2\n")
    assert output.endswith("\n100000")
    assert mentions(output, "cut")
    assert len(output) < 200


def test_json_may_hold_raw_control_characters():
    assert json_parse('\ufeff{"a": "x\ty\n"}') == {"a": "x\ty\n"}
    with pytest.raises(json.JSONDecodeError):
        json_parse("{")


def test_retry_doubles_its_delay_and_raises_the_last_failure(monkeypatch):
    waits = []
    monkeypatch.setattr(plain.time, "sleep", waits.append)
    with pytest.raises(ZeroDivisionError):
        retry(lambda: 1 / 0, max_attempts=4)
    assert waits == [2, 4, 8]
    divisors = [1, 0]
    assert retry(lambda: 5 // divisors.pop()) == 5


@pytest.mark.shared_kernel
async def test_a_cell_gets_the_helpers_free_of_budget_and_in_its_workspace(rig):
    rig.configure(max_tool_calls=0)
    code = """
from hermes_tools import *
write_file('a.json', '{"n": 1}')
patch('a.json', '1', '2')
try:
    read_file('absent')
except ToolFailed:
    found = search_files('2')['matches'][0]['path']
retry(lambda: json_parse(terminal(f'cat {shell_quote(found)}')['output']))"""
    result = await rig.run(code)
    assert (result.result, result.calls) == ("{'n': 2}", ()), result.error
    assert [error["tool"] for error in result.tool_errors] == ["read_file"]
    assert (rig.workspace / "a.json").exists()


async def test_a_cells_timeout_ends_its_command(rig):
    code = "from hermes_tools import terminal\nterminal('echo $$ > pid; exec sleep 600')"
    assert (await rig.run(code, timeout=1)).status == "timeout"
    await until(lambda: not seen_by_a_cell_as(int((rig.workspace / "pid").read_text())))


@pytest.mark.shared_kernel
async def test_a_function_registered_on_the_host_replaces_a_helper(rig):
    @(await rig.host()).tool(read_only=True)
    def terminal(line: str):
        return f"not run: {line}"

    result = await rig.run("from hermes_tools import terminal\nterminal(line='ls')")
    assert (result.result, result.tool_calls_made) == ("'not run: ls'", 1)
    assert (await rig.run("from hermes_tools import terminal\nterminal()")).error_kind == "check"
