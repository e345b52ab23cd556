"""Schemas and tools for the tests: a few by design, and any number from a seed."""

import subprocess
import sys
import warnings

from hermes_stubs.names import NameTable
from hermes_stubs.render.signatures import stub_source
from hermes_stubs.spec import ToolId, ToolSpec

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
# If any of these ever ran, it would raise.
HOSTILE = [
    '"""\nraise SystemExit("ran")\n"""',
    "'''; 1/0; '''",
    "'+str(1/0)+'",
    '"]); 1/0 #',
    "__import__('no_such_module')",
    "{1/0}",
    "ends in a backslash\\",
    "\\N{bad} \\x \\d",
    'ends in a quote"',
    "nul\0 \r \x1b[2J \x0c \u2028 \u202e",
    "# type: ignore",
]
AWKWARD = [
    *[
        "from",
        "from_",
        "X-Version",
        "X_Version",
        "$top",
        "2fa",
        "self",
        "_self",
        "kwargs",
        "import",
        "None",
        "__debug__",
    ],
    *[
        "__class__",
        "__x",
        "_",
        "__",
        "Any",
        "Dict",
        "list",
        "str",
        "Literal",
        "stub",
        "Result",
        "tools",
        "a.b",
        "a/b",
        "搜索",
        "查找",
        "é",
        "ﬁ",
    ],
    "my server",
    "x" * 80,
]
TYPE_NAMES = ["string", "integer", "number", "boolean", "null", "array", "object", "nonsense"]


def record(required=(), /, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


TICKET = record(
    ["title", "priority"],
    title={**TEXT, "description": "One line."},
    priority={"enum": ["low", "high"]},
    owner=record(["login"], login=TEXT, team={"type": ["string", "null"]}),
    parts={"type": "array", "items": {"$ref": "#/$defs/Part"}},
    labels={**record(main=TEXT), "additionalProperties": True},
    page={**INTEGER, "default": 1, "minimum": 1},
    **{"from": TEXT},
) | {"$defs": {"Part": record(["name"], name=TEXT, part={"$ref": "#/$defs/Part"})}}
RECEIPT = record(["id"], id=INTEGER, url=TEXT) | {"title": "Receipt"}


def spec(input_schema=None, output_schema=None, description="", server="s", tool="f"):
    return ToolSpec(ToolId(server, tool), description, input_schema or {}, output_schema)


def by_stub_name(specs):
    by_id = {each.id: each for each in specs}
    return {name: by_id[tool] for tool, name in NameTable(by_id).names.items()}


def run_strictly(source):
    namespace = {"__name__": "generated"}
    with warnings.catch_warnings(action="error"):
        exec(compile(source, "<generated>", "exec"), namespace)
    return namespace


def function_of(tool):
    return run_strictly(stub_source(tool, "f"))["stub"]


def mypy(folder, *files):
    """The lines that strict mypy prints."""
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "--config-file="]
    done = subprocess.run([*command, *files], cwd=folder, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return done.stdout.splitlines()


def any_text(random):
    if random.random() < 0.7:
        return random.choice(HOSTILE + AWKWARD)
    ranges = [(0, 128), (128, 0xD800), (0xE000, 0x110000)]
    return "".join(
        chr(random.randrange(*random.choice(ranges))) for _ in range(random.randint(1, 6))
    )


def any_value(random):
    odd = [None, True, 0, -1, 2**70, 1.5, float("inf"), "", "\ud800", [], [[1]], {}, {"a": {}}]
    return random.choice([*odd, *(any_text(random) for _ in odd)])


def any_schema(random, depth=3):
    if depth == 0 or random.random() < 0.1:
        return random.choice([True, False, TEXT, {"$ref": "#"}, any_value(random)])

    def several(make):
        return [make() for _ in range(random.randint(0, 3))]

    def inner():
        return any_schema(random, depth - 1)

    def named():
        return dict(several(lambda: (random.choice(["", *[any_text(random)] * 9]), inner())))

    makers = {
        **dict.fromkeys(["items", "additionalProperties"], inner),
        **dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: several(inner)),
        **dict.fromkeys(["title", "description", "pattern"], lambda: any_text(random)),
        **dict.fromkeys(["const", "default", "nullable"], lambda: any_value(random)),
        "type": lambda: random.choice([*TYPE_NAMES, random.sample(TYPE_NAMES, 2)]),
        "enum": lambda: several(lambda: any_value(random)),
        "required": lambda: several(lambda: any_text(random)),
        "$ref": lambda: random.choice(["#", "#/$defs/a", "#/$defs/b", "#/anyOf/0", "#/no", "no"]),
        "$defs": lambda: {"a": inner(), "b": inner()},
        "properties": named,
    }
    keys = random.sample(list(makers), random.randint(0, 3))
    keys += ["properties", "$defs"][: random.choice([0, 1, 2])]
    return {key: any_value(random) if random.random() < 0.1 else makers[key]() for key in keys}


def any_spec(random):
    schemas = [any_schema(random), any_schema(random)]
    inputs, outputs = (each if isinstance(each, dict) else None for each in schemas)
    return spec(inputs, outputs, any_text(random), any_text(random), any_text(random))
