"""Stubs as a cell sees them."""

from random import Random

import pytest

from hermes_stubs.schema.interface import parameters
from tests.stubs.samples import AWKWARD, RECEIPT, TEXT, TICKET, any_text, record
from tests.support import reading

OPEN = reading("open", description="Open a ticket.", inputSchema=TICKET, outputSchema=RECEIPT)


@pytest.mark.shared_kernel
async def test_help_the_question_mark_and_inspect_show_the_real_signature(rig):
    rig.add_server("desk", [OPEN])
    await rig.run("from hermes_tools import mcp__desk__open as f, tools")
    for code in ("help(f)", "f?", "tools.desk.open?", "help('hermes_tools.mcp__desk__open')"):
        output = (await rig.run(code)).output
        for part in ("priority: Literal['low', 'high']", "-> Receipt", "Open a ticket.", '"team"?'):
            assert part in output, code

    plain, aio, raw, batch, item, is_async, survives = await rig.value("""
import inspect, pickle, typing
(item,) = typing.get_args(inspect.signature(f.map).parameters["items"].annotation)
(
    *(str(inspect.signature(each)) for each in (f, f.aio, f.raw, f.map)),
    sorted(item.__required_keys__),
    inspect.iscoroutinefunction(f.aio),
    pickle.loads(pickle.dumps(f.raw))(title="t", priority="low").keys() == {"content"},
)""")
    assert plain == aio == raw.replace("dict[str, typing.Any]", "Receipt")
    assert "owner: Owner = ..., " in plain
    assert batch.endswith("return_exceptions: bool = False) -> list[Receipt]")
    assert (item, is_async, survives) == (["priority", "title"], True, True)


@pytest.mark.shared_kernel
async def test_tab_completes_servers_tools_methods_and_arguments(rig):
    rig.add_server("desk", [OPEN])
    expected = {
        "from hermes_tools import mcp__de": "mcp__desk__open",
        "hermes_tools.search_t": "search_tools",
        "tools.de": "desk",
        "tools.desk.op": "open",
        "tools.desk.open.ai": "aio",
        "tools.desk.open(prio": "priority=",
        "tools.desk.open.aio(title='t', own": "owner=",
    }
    offered = await rig.value(f"""
from IPython.core.completer import provisionalcompleter
complete = get_ipython().Completer.completions
with provisionalcompleter():
    offered = [[each.text for each in complete(line, len(line))] for line in {list(expected)}]
offered""")
    assert offered == [[text] for text in expected.values()]


@pytest.mark.shared_kernel
async def test_bad_arguments_are_answered_with_the_signature_and_its_dicts(rig):
    server = rig.add_server("desk", [OPEN])
    code = "import hermes_tools\nhermes_tools.tools.desk.open(title='t', priority='low', owner={})"
    error = (await rig.run(code)).error
    assert "Signature: mcp__desk__open(*, title: str, priority: Literal['low', 'high']," in error
    assert 'Owner = {"login": str, "team"?: str | None}' in error
    assert server.calls == []


@pytest.mark.shared_kernel
async def test_awkward_parameters_reach_the_server_under_their_original_names(rig):
    names = ["from", "from_", "X-Version", "$top", "2fa", "self", "kwargs"]
    schema = record(["kwargs", "undescribed"], **dict.fromkeys(names, TEXT))
    server = rig.add_server(tools=[reading("f", inputSchema=schema)])
    sent = {name: name for name in [*names, "undescribed"]}
    await rig.value(f"""
spelt = dict(from__="from", from_="from_", X_Version="X-Version", _top="$top", _2fa="2fa",
             self="self", kwargs="kwargs", undescribed="undescribed")
__import__("inspect").signature(tools.s.f).bind(**spelt)
tools.s.f(**spelt), await tools.s.f.aio(**spelt), tools.s.f.raw(**spelt), tools.s.f.map([spelt])
tools.s.f(**{sent})""")
    assert server.arguments == [sent] * 5


@pytest.mark.shared_kernel
async def test_awkward_tools_are_callable_and_a_bad_one_hides_no_other(rig):
    names = ["send-email", "a.b", "import", "Dict", "搜索"]
    schemas = [{}, None, "text", {"properties": 3, "required": 4}, record(a={"$ref": "#/none"})]
    listing = [reading(name, inputSchema=each) for name, each in zip(names, schemas, strict=True)]
    server = rig.add_server("my server", [{"name": 5}, *listing, None])
    await rig.value("""
from hermes_tools import mcp__my_server__send_email, mcp__my_server__import, mcp__my_server____
mcp__my_server__send_email(), mcp__my_server__import(), mcp__my_server____()
mine = tools.my_server
mine.send_email(), mine.a_b(), mine.import_(), mine.Dict(), mine.__()""")
    assert server.calls == ["send-email", "import", "搜索", *names]


@pytest.mark.shared_kernel
async def test_any_names_import_under_strict_warnings_and_go_out_as_the_server_spelt_them(rig):
    random = Random(0)

    def any_parameter():
        text = any_text(random)
        return {"enum": [text], "default": text, "description": any_text(random)}

    schemas = {
        name: record(**{any_text(random): any_parameter() for _ in range(random.randint(0, 6))})
        for name in [*AWKWARD, *(any_text(random) for _ in range(150))]
    }
    listing = [reading(n, inputSchema=s, description=any_text(random)) for n, s in schemas.items()]
    server = rig.add_server("my server", listing)
    rig.configure(max_tool_calls=1000)
    await rig.value("""
import inspect, typing, warnings
with warnings.catch_warnings(action="error"):
    found = {}
    exec("from hermes_tools import *", found)
for stub in [value for name, value in found.items() if name.startswith("mcp__")]:
    parameters = inspect.signature(stub).parameters.values()
    stub(**{each.name: typing.get_args(each.annotation)[0] for each in parameters})""")
    assert dict(zip(server.calls, server.arguments, strict=True)) == {
        name: {each.name: each.schema["default"] for each in parameters(schema)}
        for name, schema in schemas.items()
    }
