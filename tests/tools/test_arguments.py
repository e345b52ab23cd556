"""What a server gets from a call's arguments."""

import asyncio
import subprocess
import sys

import pytest

from hermes_host.serving.http import app
from hermes_host.serving.http.server import listen
from hermes_host.serving.mcp.description import ServerDescription
from hermes_host.tools.arguments import ArgumentRules
from tests.support import mentions, reading

CONVERTED = {
    "datetime.date(2026, 1, 2)": "2026-01-02",
    "datetime.datetime(2026, 1, 2, 3, 4, tzinfo=datetime.UTC)": "2026-01-02T03:04:00+00:00",
    "pathlib.Path('a/b')": "a/b",
    "uuid.UUID(int=1)": "00000000-0000-0000-0000-000000000001",
    "{10, 9}": [9, 10],
    "(1, range(2), {'k': 1}.keys())": [1, [0, 1], ["k"]],
    "{1: None}": {"1": None},
    "numpy.int64(3)": 3,
    "numpy.float32(0.5)": 0.5,
    "numpy.array([[True]])": [[True]],
    "enum.Enum('Colour', {'RED': 'red'}).RED": "red",
    "dataclasses.make_dataclass('Point', ['x'])(1)": {"x": 1},
    "2**64 - 1": 2**64 - 1,
    "None": None,
    "range(3, 0, -1)": [3, 2, 1],
    "{1, 'a'}": ["a", 1],
    "pydantic.create_model('M', f=(str, pydantic.Field('a', alias='from')))()": {"from": "a"},
    "pydantic.create_model('M', price=(decimal.Decimal, decimal.Decimal('1.10')))()": {
        "price": "1.10"
    },
}
REFUSED = {
    "b'abc'": "'x' bytes",
    "float('nan')": "'x' nan",
    "[1, {'y': numpy.inf}]": "'x[1].y' inf",
    "10**30": "'x' 64",
    "'\\ud800'": "'x' surrogate",
    "{'\\ud800': 1}": "surrogate",
    "{(1, 2): 3}": "'x' key tuple",
    "{1: 0, '1': 0}": "'x' keys",
    "decimal.Decimal(1)": "'x' Decimal",
    "numpy.datetime64('2026-01-02T00:00:00.000000000')": "'x' NumPy",
    "{None: 1}": "'x' key NoneType",
    "memoryview(b'a')": "'x' bytes",
    "object()": "'x' object",
    "circular": "circular",
    "'x' * 40_000_000": "33,554,432",
}
SET_UP = """
import dataclasses, datetime, decimal, enum, pathlib, uuid, numpy, pydantic
circular = []
circular.append(circular)
def complaint(function, /, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except hermes_tools.InvalidArguments as error:
        return str(error)
"""


@pytest.mark.shared_kernel
async def test_common_python_values_are_converted(rig, server):
    await rig.value(f"{SET_UP}for x in [{', '.join(CONVERTED)}]: tools.s.f(x=x)")
    assert server.arguments == [{"x": value} for value in CONVERTED.values()]


@pytest.mark.shared_kernel
async def test_a_value_with_no_json_form_is_named_and_the_connection_lives(rig, server):
    code = f"{SET_UP}[complaint(tools.s.f, x=x) for x in [{', '.join(REFUSED)}]]"
    for complaint, expected in zip(await rig.value(code), REFUSED.values(), strict=True):
        assert mentions(complaint, *expected.split())
    assert server.calls == []
    await rig.value("tools.s.f()")
    assert (server.arguments, len(server.pids)) == ([{}], 1)


async def test_a_program_that_connects_sends_and_refuses_what_a_cell_does(rig, server):
    program = f"""
import hermes_tools
from hermes_tools import connect, tools
{SET_UP}
with connect():
    for x in [{", ".join(CONVERTED)}]:
        tools.s.f(x=x)
    for x in [{", ".join(list(REFUSED)[:-1])}]:
        print(complaint(tools.s.f, x=x).splitlines()[0])
"""
    host = await rig.host()
    (rig.folder / "hermes_tools.py").write_text((await host.stubs())["hermes_tools.py"])
    with listen("127.0.0.1", 0) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        environment = {
            "HERMES_KERNEL_ENDPOINT": address,
            "HERMES_KERNEL_TOKEN": "a-token-for-tests",
        }
        offer = ServerDescription(host, ())
        serving = asyncio.create_task(
            app.serve_http(host, listener, "a-token-for-tests", offer, ())
        )
        command = [sys.executable, "-c", program]
        output = await asyncio.to_thread(
            subprocess.check_output, command, cwd=rig.folder, env=environment, text=True
        )
        serving.cancel()
        await asyncio.wait([serving])
    assert server.arguments == [{"x": value} for value in CONVERTED.values()]
    for complaint, expected in zip(output.splitlines(), list(REFUSED.values())[:-1], strict=True):
        assert mentions(complaint, expected.split()[-1])


@pytest.mark.shared_kernel
async def test_the_host_checks_arguments_that_bypass_the_stubs(rig, server):
    code = """
import msgpack
bad = [{"x": b""}, {"x": float("nan")}, {b"k": 1}, {"x": msgpack.Timestamp(1)}, [1], "text"]
deep = {}
for _ in range(100):
    deep = {"x": deep}
{raw_call("s/f", arguments) for arguments in [*bad, deep]}"""
    assert await rig.value(code) == {"InvalidArguments"}
    assert server.calls == []


@pytest.mark.shared_kernel
async def test_arguments_must_fit_the_schema_and_the_error_quotes_the_signature(rig):
    properties = {"from": {"type": "string"}, "n": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": ["from"]}
    server = rig.add_server(tools=[reading("f", inputSchema=schema)])
    code = f"""{SET_UP}[
    complaint(tools.s.f, n=1),
    complaint(tools.s.f, from_="a", n="1"),
    complaint(tools.s.f, "a"),
    complaint(tools.s.f, from_="a", **{{"from": "b"}}),
]"""
    missing, mistyped, positional, twice = await rig.value(code)
    assert '"from" is a required property' in missing
    assert "'n'" in mistyped
    assert "keyword" in positional
    assert "twice" in twice
    for complaint in (missing, mistyped, positional):
        assert "mcp__s__f(*, from_:" in complaint
    assert server.calls == []

    await rig.value("tools.s.f(from_='a'), tools.s.f(**{'from': 'b'}, n=2)")
    assert server.arguments == [{"from": "a"}, {"from": "b", "n": 2}]


async def test_a_schemas_reference_is_never_fetched(rig):
    (strict := rig.folder / "strict.json").write_text('{"type": "integer"}')
    schema = {"type": "object", "properties": {"x": {"$ref": strict.as_uri()}}, "required": ["x"]}
    rig.add_server(tools=[reading("f", inputSchema=schema)])
    async with rig.cell() as cell:
        outcomes = await cell.attempt("s/f", x="text"), await cell.attempt("s/f")
    assert outcomes == ("sent", "InvalidArguments")


# In a process with little memory. Explaining each branch would take 3**30 errors for the filter,
# and a gigabyte for the rows.
WITHIN_BOUNDS = """
import resource, sys
from hermes_host.tools.arguments import ArgumentRules

union = {sys.argv[1]: [{"$ref": f"#/$defs/{name}"} for name in ("and", "or", "not", "eq")]}
kinds = {
    op: {"properties": {"op": {"const": op}, "args": {"items": union}}, "required": ["op"]}
    for op in ("and", "or", "not")
}
kinds["eq"] = {"properties": {"value": {"type": "string"}}, "required": ["value"]}
rows = {"items": {"properties": {"id": {"type": "integer"}}}}
rules = ArgumentRules({"$defs": kinds, "properties": {"filter": union, "rows": rows}})
resource.setrlimit(resource.RLIMIT_DATA, (400_000_000, 400_000_000))
for nested in ({"value": "5"}, {"value": 5}):
    for _ in range(30):
        nested = {"op": "not", "args": [nested]}
    print(rules.problem({"filter": nested}))
print(rules.problem({"rows": [{"id": "7"}] * 600_000}))
"""


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_explaining_a_refusal_takes_little_memory(keyword):
    output = subprocess.check_output([sys.executable, "-c", WITHIN_BOUNDS, keyword], text=True)
    right, wrong, rows = output.splitlines()
    assert right == "None"
    assert wrong.startswith("'filter': {'args': [")
    assert wrong.endswith("fits none of its possible types")
    assert rows == """'rows[0].id': "7" is not of type "integer\""""


def test_small_arguments_have_several_faults_named_wherever_their_unions_lie():
    maybe = {"anyOf": [{"type": "integer"}, {"type": "null"}]}
    either = {"oneOf": [{"minimum": 0}, {"maximum": 9}]}
    properties = {"a/~": maybe, "b": {"$ref": "#/properties/a~1~0/anyOf/0"}, "c": either}
    rules = ArgumentRules({"properties": properties})
    assert rules.problem({"a/~": None, "b": 1, "c": 10}) is None
    assert rules.problem({"a/~": "x", "b": None, "c": 5}).split("; ") == [
        "'a/~': 'x' fits none of its possible types",
        """'b': null is not of type "integer\"""",
        "'c': 5 fits more than one of its possible types",
    ]
