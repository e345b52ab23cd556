"""`hermes_tools.py` and `hermes_tools.pyi`, and the command that writes them."""

import ast
import inspect
import json
import re
import subprocess
import sys
from random import Random

import pytest

from hermes_host.tools import templates
from hermes_kernel import errors
from hermes_kernel.helpers import HELPERS
from hermes_kernel.module import FIXED
from hermes_stubs.render import fixed
from hermes_stubs.render.standalone import standalone_module
from hermes_stubs.render.typed_module import module_interface
from tests.stubs.samples import (
    RECEIPT,
    TEXT,
    TICKET,
    any_spec,
    by_stub_name,
    mypy,
    record,
    run_strictly,
    spec,
)
from tests.support import mentions, reading, run_program

CLIENT = templates.client(), templates.argument_encoder()
INTERFACE = templates.fixed_interface()

pytestmark = pytest.mark.slow

# Each line that a checker must report ends in the word that the report must hold.
SCRIPT = """\
from typing import assert_type
from hermes_tools import ToolError, mcp__desk__open as open_, mcp__git__git_log, retry, tools
from hermes_tools import OUT, describe, read_file

assert_type(open_(title="t", priority="low", from_="me")["id"], int)
assert_type(tools.desk.open.map([{"title": "t", "priority": "low", "from": "me"}])[0]["id"], int)
assert_type(tools.time.get_current_time(timezone="UTC")["is_dst"], bool)
assert_type((OUT / "a.txt").read_text(), str)
assert_type(retry(lambda: describe(open_)), str)
open_(title="t", priority="low", parts=[{"name": "a", "part": {"name": "b"}}], labels={"any": 1})
mcp__git__git_log.raw(repo_path=read_file("f")["content"], end_timestamp=None)["content"]
for each in open_.map([], return_exceptions=True):
    assert_type(each.tool if isinstance(each, ToolError) else each["url"], str)
async def main() -> int:
    await open_.aio(title=1, priority="low")  # title
    return (await open_.aio(title="t", priority="low"))["id"]

mcp__git__git_log(repo_path=".", max_cuont=1)  # max_cuont
mcp__git__git_log.raw()  # repo_path
open_(title="t", priority="urgent")  # urgent
open_(title="t", priority="low", owner={"login": "a", "taem": "b"})  # taem
open_(title="t", priority="low", parts=[{"name": "a", "part": {"name": "b", "deep": 1}}])  # deep
open_(title="t", priority="low")["number"]  # number
mcp__git__git_log.map([{"repo_path": ".", "count": 1}])  # count
tools.git.git_lgo  # git_lgo
tools.git.git_commit  # git_commit
"""


def test_the_stubs_of_real_servers_pass_strict_mypy_which_reports_each_planted_error(rig, tmp_path):
    for name in ("git", "time"):
        rig.configure_server(name, command=sys.executable, args=["-m", f"mcp_server_{name}"])
    rig.add_server("desk", [reading("open", inputSchema=TICKET, outputSchema=RECEIPT)])
    out = tmp_path / "new" / "typed"
    done = run_program("stubs", "--out", out, "--config", rig.path, "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["files"] == [f"{out}/hermes_tools.py", f"{out}/hermes_tools.pyi"]

    (out / "script.py").write_text(SCRIPT)
    (out / "body.py").write_bytes((out / "hermes_tools.py").read_bytes())
    reports = {}
    for line in mypy(out, "script.py", "hermes_tools.pyi", "body.py"):
        if ": error:" in line:
            place = tuple(line.split(":")[:2])
            reports[place] = reports.get(place, "") + line
    planted = {
        ("script.py", str(number)): line.partition("  # ")[2]
        for number, line in enumerate(SCRIPT.splitlines(), 1)
        if "  # " in line
    }
    assert reports.keys() == planted.keys(), reports
    assert [word for place, word in planted.items() if word not in reports[place]] == []

    # -S leaves out site-packages, and with it all of hermes-kernel.
    code = "from hermes_tools import *; tools.git.git_log(repo_path='.')"
    command = [sys.executable, "-S", "-W", "error", "-c", code]
    failure = subprocess.run(command, cwd=out, capture_output=True, text=True).stderr
    assert re.search("ToolUnavailable: .*mcp__git__git_log", failure)


def test_the_command_replaces_its_own_files_and_no_others(rig, server, tmp_path):
    mine = tmp_path / "hermes_tools.pyi"
    mine.write_text("precious")
    done = run_program("stubs", "--out", tmp_path, "--config", rig.path)
    assert (done.returncode, mine.read_text()) == (2, "precious")
    assert mentions(done.stderr, mine, "--out")
    assert not (tmp_path / "hermes_tools.py").exists()

    mine.write_text(module_interface({}, INTERFACE))
    rig.configure_server("down", command=str(tmp_path / "missing"))
    done = run_program("stubs", "--out", tmp_path, "--config", rig.path)
    assert done.returncode == 0
    assert "mcp__s__f:" in mine.read_text()
    assert "'down'" in done.stderr


def seeded_specs():
    random = Random(0)
    hiding = ["list", "str", "Any", "Literal", "overload", "Exception", "PathLike", "terminal"]
    functions = [spec(TICKET, RECEIPT, server="host", tool=name) for name in hiding]
    return [any_spec(random) for _ in range(300)], functions


def test_the_files_for_any_tools_import_and_pass_strict_mypy(tmp_path):
    tools, functions = seeded_specs()
    for name, chosen in {"plain": tools, "hiding": tools[:20] + functions, "empty": []}.items():
        specs = by_stub_name(chosen)
        (tmp_path / f"{name}.pyi").write_bytes(module_interface(specs, INTERFACE).encode())
        module = run_strictly(standalone_module(specs, *CLIENT))
        for stub_name, tool in specs.items():
            stub = module["tools"][tool.id.server][tool.id.tool]
            assert stub is module["__getattr__"](stub_name)
    assert mypy(tmp_path, "plain.pyi", "hiding.pyi", "empty.pyi") == []


def test_the_files_depend_on_neither_the_order_of_the_tools_nor_the_hash_seed():
    code = """
import hashlib, random
from tests.stubs.test_written_module import *
specs = list(by_stub_name(sum(seeded_specs(), [])).items())
random.shuffle(specs)
text = module_interface(dict(specs), INTERFACE) + standalone_module(dict(specs), *CLIENT)
print(hashlib.sha256(text.encode()).hexdigest())
"""
    root = __file__.removesuffix("tests/stubs/test_written_module.py")
    digests = {
        subprocess.check_output([sys.executable, "-c", code], cwd=root, env={"PYTHONHASHSEED": n})
        for n in "12"
    }
    assert len(digests) == 1


def declared(text):
    """The public top-level definitions of a .pyi, by name."""
    nodes = {
        node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "_"): node
        for node in ast.parse(text).body
    }
    return {name: node for name, node in nodes.items() if not name.startswith("_")}


async def test_both_files_have_the_same_names_as_the_module_in_a_cell(rig, server):
    host = await rig.host()

    @host.tool(read_only=True)
    def terminal(line: int) -> str: ...

    files = await host.stubs()
    real = await rig.value("dir(hermes_tools)")
    assert {"mcp__s__f", "search_tools", "read_file", "ToolDenied"} < set(real)
    assert sorted(declared(files["hermes_tools.pyi"])) == real
    assert run_strictly(files["hermes_tools.py"])["__dir__"]() == sorted({*real} - {"OUT"})
    assert "def terminal" not in files["hermes_tools.pyi"]
    assert await rig.value("hermes_tools.describe('terminal')") == "terminal(*, line: int) -> str"


@pytest.mark.parametrize("name", [*HELPERS, "call"])
def test_a_helper_is_declared_with_its_real_parameters(name):
    def outline(function):
        found = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, each.default is each.empty) for each in found]

    source = ast.unparse(declared(module_interface({}, INTERFACE))[name])
    stand_in = run_strictly(f"from __future__ import annotations\n{source}")[name]
    assert outline(stand_in) == outline((HELPERS | FIXED)[name])


@pytest.mark.parametrize("kind", errors.PUBLIC)
def test_an_exception_has_its_real_base_and_attributes_in_both_files(kind):
    stand_in = run_strictly(standalone_module({}, *CLIENT))[kind.__name__]
    node = declared(module_interface({}, INTERFACE))[kind.__name__]
    assert stand_in.__base__.__name__ == node.bases[0].id == kind.__base__.__name__
    assert vars(stand_in("m")) == vars(kind("m"))
    added = vars(kind("m")).keys() - vars(kind.__base__("m")).keys()
    assert set(re.findall(r"^    (\w+):", ast.unparse(node), re.MULTILINE)) == added


@pytest.mark.parametrize("use", ["tools.s.gone", "tools['s']['gone']", "__getattr__('gone')"])
def test_a_name_that_the_module_lacks_leads_to_the_reason(use):
    module = {}
    exec(standalone_module(by_stub_name([spec()]), *CLIENT), module)
    with pytest.raises((AttributeError, KeyError), match=r"'gone'.*hermes-kernel tools"):
        eval(use, module)


def test_outside_a_cell_the_output_folder_is_unavailable():
    module = run_strictly(standalone_module({}, *CLIENT))
    with pytest.raises(module["ToolUnavailable"], match="OUT"):
        module["__getattr__"]("OUT")


def test_a_long_name_is_declared_in_hermes_spelling_too():
    specs = by_stub_name([spec(record(a=TEXT), tool="x" * 80)])
    long, short = (
        name for name in declared(module_interface(specs, INTERFACE)) if name.startswith("mcp__")
    )
    find = run_strictly(standalone_module(specs, *CLIENT))["__getattr__"]
    assert len(short) == 64
    assert find(short) is find(long)


def test_the_hosts_table_of_built_in_names_is_true_of_the_kernel():
    assert (set(fixed.NAMES), set(fixed.HELPERS)) == ({*FIXED, "OUT"}, set(HELPERS))
    helpers = fixed.helpers(INTERFACE)
    for name, function in HELPERS.items():
        assert helpers[name].help == inspect.getdoc(function)
        defaults = [
            p for p in inspect.signature(function).parameters.values() if p.default is not p.empty
        ]
        tree = ast.parse(f"def f{helpers[name].signature}: ...").body[0].args
        stated = map(ast.literal_eval, filter(None, [*tree.defaults, *tree.kw_defaults]))
        assert list(stated) == [parameter.default for parameter in defaults]
