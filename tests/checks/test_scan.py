"""The scan, against real listings and without a kernel."""

import asyncio
import math
import warnings

import pytest

from hermes_host.checks.checker import Checker
from hermes_host.kernels.namespace import Namespace
from hermes_stubs.check.cell_source import may_name
from hermes_stubs.check.scope import ToolRef
from tests.support import mentions, reading, writing

CLOSED = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "from": {}},
    "required": ["path"],
    "additionalProperties": False,
}
TOOLS = [
    reading("fetch", inputSchema=CLOSED),
    reading("loose", inputSchema=CLOSED | {"additionalProperties": True}),
    reading("patterned", inputSchema=CLOSED | {"patternProperties": {"^x": {}}}),
    reading("broken", inputSchema=CLOSED | {"type": "thing"}),
    writing("w", inputSchema=CLOSED),
]
START = "from hermes_tools import call, tools, mcp__s__fetch as fetch\n"
NO_PATH = "arguments", "'path'"

# Each cell follows START; then the line and the kind of its one finding, and what that names.
FAULTY = [
    ("fetch()", 2, *NO_PATH),
    ("fetch(pth='a')", 2, "arguments", "'pth'", "'path'"),
    ("fetch(x=1, **{})", 2, "arguments", "'x'"),
    ("fetch('a')", 2, "arguments", "keyword"),
    ("tools.s.loose(extra=1)", 2, *NO_PATH),
    (
        "from hermes_tools import (\n  mcp__s__fech)\nmcp__s__fech()",
        3,
        "unknown_tool",
        "mcp__s__fetch",
    ),
    ("from hermes_tools import fetch", 2, "unknown_tool", "mcp__s__fetch"),
    ("from hermes_tools import *\nmcp__s__fech()", 3, "unknown_tool", "'mcp__s__fech'"),
    ("import hermes_tools as h\nh.tools['s']['fetch'].raw()", 3, *NO_PATH),
    ("open('f', 'w').write('x')\ntools.s.fech()", 3, "unknown_tool", "mcp__s__fetch"),
    ("tools.z.fetch(path='a')", 2, "unknown_tool", "mcp__s__fetch"),
    ("call('s/fech')", 2, "unknown_tool", "'s/fech'"),
    ("call('s/fetch', {'from': 1})", 2, *NO_PATH),
    ("await fetch.aio()", 2, *NO_PATH),
    ("fetch.map([\n{'path': 'a'},\n{}])", 4, *NO_PATH),
    ("fetch(path='a')\ng = fetch\nprint(g()['x'])", 4, *NO_PATH),
    ("for x in [1]:\n  fetch()", 3, *NO_PATH),
    ("[fetch() for _ in range(2)]", 2, *NO_PATH),
    ("if fetch(): pass", 2, *NO_PATH),
    ("if __name__ == '__main__':\n  fetch()", 3, *NO_PATH),
    ("with open('f') as file:\n  fetch()", 3, *NO_PATH),
    ("def g(x): return x\ntry: g(1)\nexcept Exception: pass\nfetch()", 5, *NO_PATH),
    ("!echo a \\\n  b\nx = !ls\n%cd .\nfetch?\nfetch()", 7, *NO_PATH),
    ("%time x = 1\n%time fetch()", 3, *NO_PATH),
    ("x = (1,\n\ny = 2", 2, "syntax", "SyntaxError"),
    ("!ls\nreturn 1", 3, "syntax", "'return' outside function"),
]

# Each might work, or is for the gate to refuse.
BLAMELESS = [
    "fetch(path='a', from_=1); fetch(**{'path': 'a', 'from': 1})",
    "fetch(**options)",
    "fetch(*[], path='a')",
    "call('s/fetch', options); call('s/fetch', {key: 1}); call('s/fetch', {**options})",
    "tools.s.loose(path='a', x=1); tools.s.patterned(path='a', x=1); tools.s.broken(path='a', x=1)",
    "fetch = print\nfetch()",
    "fetch, x = print, 1\nfetch()",
    "def fetch(): pass\nfetch()",
    "from os import getcwd as fetch\nfetch()",
    "if x: fetch = print\nfetch()",
    "(fetch := print)\nfetch()",
    "[fetch() for fetch in [print]]",
    "for fetch in [print]: fetch()",
    "match print:\n  case fetch: pass\nfetch()",
    "def g():\n  global fetch\n  fetch = print\nfetch = tools.s.fetch\ng()\nfetch()",
    "globals()['fetch'] = print\nfetch()",
    "exec('fetch = print')\nfetch()",
    "from mine import *\nfetch()",
    "%run mine.py\nfetch()",
    "tools.s.fetch = print\ntools.s.fetch()",
    "s = tools.s\ns.new = print\ntools.s.new()",
    "setattr(tools.s, 'new', print)\ntools.s.new()",
    "try: fetch()\nexcept Exception: pass",
    "try: from hermes_tools import nothing\nexcept ImportError: pass",
    "import contextlib\nwith contextlib.suppress(Exception): fetch()",
    "import pytest\nwith pytest.raises(Exception): tools.s.nothing()",
    "def g(): fetch()",
    "g = lambda: fetch()",
    "if x: fetch()",
    "while x: fetch()",
    "for x in xs: fetch()",
    "for x in range(0): fetch()",
    "for x in [1]:\n  if x: break\n  fetch()",
    "x or fetch(); fetch() if x else 1; 2 < 1 < fetch(); assert x, fetch()",
    "(fetch() for x in [1]); [fetch() for x in xs]; [fetch() for x in [0] if x]",
    "import sys\nif x: sys.exit(0)\nfetch()",
    "from sys import exit as leave\nleave()\nfetch()",
    "if x: raise SystemExit\nfetch()",
    "await gather(fetch.aio(), return_exceptions=True)",
    "fetch.map([{}], return_exceptions=True); fetch.map([{}], 1, True)",
    "fetch(path='a')\ntools.s.added()",
    "call('s/added', {'x': fetch(path='a')})",
    "def g(): fetch(path='a')\ng()\nfrom hermes_tools import mcp__s__added",
    "import mine\nmine.go()\ntools.s.added()",
    "tools.s.w()\nfetch()",
    "call('off/fetch')",
    "from hermes_tools import describe, ToolError\ntools.s.__class__",
    "print('\\d')",
]


@pytest.fixture
def server(rig):
    rig.configure_server("off", command="none", enabled=False)
    return rig.add_server(tools=TOOLS)


@pytest.fixture
def check(rig):
    async def check(code, patience=math.inf, **namespace):
        services = (await rig.host()).context
        checker = Checker(services.catalog, services.shared.runtime)
        return await checker.check(code, "syntax", Namespace(**namespace), patience)

    return check


async def test_what_is_certain_to_fail_is_reported_on_its_line(server, check):
    for code, line, kind, *culprits in FAULTY:
        found = await check(START + code)
        assert [(each.line, each.kind) for each in found] == [(line, kind)], code
        assert mentions(found[0].message, *culprits), code
    assert server.calls == []


async def test_what_might_work_is_never_reported(server, check):
    assert {code: found for code in BLAMELESS if (found := await check(START + code))} == {}


async def test_lines_are_counted_as_the_cell_was_written(server, check):
    for opening in ("\n\n!ls\n", "\n%%time\n\n"):
        assert [finding.line for finding in await check(f"{opening}{START}fetch()")] == [5]
    assert [finding.line for finding in await check(f"\n  {START}  fetch()")] == [3]


async def test_what_only_a_kernel_can_read_is_left_to_it(check):
    for code in (
        "%%bash\nif then",
        "pip list",
        "ls -la\n",
        ">>> 1 + 1",
        "await x",
        "-" * 9999 + "1",
    ):
        assert await check(code) == []
    assert await check("x = = 1", python="3.99.0") == []
    assert await check("x = = 1", altered=True) == []
    assert await check("x = = 1") != []


async def test_a_cells_warnings_are_not_given_by_the_host(check):
    with warnings.catch_warnings(record=True, action="always") as given:
        await check("'\\d' is 1")
    assert given == []


async def test_earlier_cells_names_are_followed_until_their_code_may_have_run(server, check):
    names = {"f": ToolRef("fetch", "s", exact=True), "tools": "tools", "mine": "own", "x": "other"}
    assert len(await check("f()\ntools.s.fetch()", names=names)) == 2
    assert await check("mine()\nf()", names=names) == []
    assert await check("x.go()\ntools.s.added()", names=names) == []
    assert await check("f()", names=names, altered=True) == []


async def test_calls_that_return_their_errors_are_not_reported(rig, server, check):
    rig.configure(tool_errors="return")
    assert await check(START + "call('s/none'); fetch(); fetch(x=1)") == []
    assert await check(START + "tools.s.none") != []


async def test_a_stale_listing_can_pass_a_cell_but_never_fails_one(rig, server, check):
    rig.configure(catalog_max_age=3600)
    assert await check(START + "fetch(path='a')") == []
    server.set(tools=[reading("fetch"), reading("added")])
    assert await check(START + "tools.s.added(); fetch()") == []
    assert await check(START + "tools.s.absent()") != []
    server.set(broken_listing=True)
    assert await check(START + "tools.s.absent()") == []


async def test_only_a_server_that_the_cell_names_is_waited_for_and_not_for_ever(rig, server, check):
    rig.add_server("slow", hang=True)
    rig.configure_server("slow", connect_timeout=3600)
    async with asyncio.timeout(60):
        assert await check("print(1)") == []
        assert await check(START + "fetch()") != []
        assert await check(START + "tools.slow.absent()", patience=0.05) == []


def test_a_type_check_waits_only_for_servers_that_are_named_as_servers():
    for code in ("tools.time.now()", "mcp__time__now", "t = tools\nt.time", "old.time.now()"):
        assert may_name(code, "time", {"old": "tools"}), code
    assert not may_name("import time; tools.git.log(time.time(), key='time')", "time", {})
