"""What `describe` and `search_tools` say of the names that `hermes_tools` always has."""

import ast
from functools import cache

from hermes_stubs.render import fixed
from hermes_stubs.search import terms

_MAX_MATCHES = 3
_BY_HAND = {
    "call": "call(name: str, arguments: Mapping[str, Any] | None = None, /, **more: Any) -> Any\n"
    'Call a tool by its name, as in call("server/tool", {"key": "value"}).',
    "tools": "tools.SERVER.TOOL(**arguments)\n"
    'Every tool, by server. tools["server"]["tool"] takes the original names.',
    "OUT": "OUT: Path\nThe folder in which to save results, such as a plot or a CSV file.\n"
    "Every cell can write it, and git ignores it. Commands know it as $HERMES_OUT.",
    "map": "TOOL.map(items: Iterable[dict], concurrency=8, return_exceptions=False) -> list\n"
    "Make many calls at once, in parallel, one for each dict of arguments in a batch.\n"
    "Results come in order. After a failure, the exception's .results has those that finished.",
    "aio": "await TOOL.aio(**arguments)\nCall a tool from async code.",
    "raw": "TOOL.raw(**arguments) -> dict\nGet the whole MCP result, even one with isError set.",
}


@cache
def entries(template: str) -> dict[str, tuple[str, str]]:
    """Each name's signature and help."""
    found = {
        name: (name + each.signature, each.help) for name, each in fixed.helpers(template).items()
    }
    for node in ast.parse(template).body:
        if isinstance(node, ast.ClassDef) and node.name in fixed.NAMES:
            fields = [ast.unparse(each) for each in node.body if isinstance(each, ast.AnnAssign)]
            has = f"\nIt has {'; '.join(fields)}." if fields else ""
            bases = ", ".join(map(ast.unparse, node.bases))
            found[node.name] = f"class {node.name}({bases})", f"{ast.get_docstring(node)}{has}"
    return found | {name: text.partition("\n")[::2] for name, text in _BY_HAND.items()}


def matching(query: str, template: str) -> list[str]:
    """Only those whose name or first line has every word, so that they crowd out no tool."""
    wanted = set(terms(query))
    by_name = [name for name in entries(template) if wanted <= set(terms(name))]
    by_help = [
        name
        for name, (_, about) in entries(template).items()
        if len(wanted) > 1 and wanted <= set(terms(f"{name} {about.splitlines()[0]}"))
    ]
    found = sorted(dict.fromkeys(by_name + by_help), key=lambda name: name != query.strip())
    return found[:_MAX_MATCHES] if wanted else []
