"""Writes `hermes_tools.pyi`, which declares the whole module for type checkers and editors."""

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from hermes_stubs.names import Namer, hermes_name, identifier, prefix
from hermes_stubs.render import fixed
from hermes_stubs.render.signatures import documentation, field_type
from hermes_stubs.schema.annotations import Record, annotation, records_in
from hermes_stubs.schema.interface import Interface, interface_of
from hermes_stubs.spec import ToolSpec
from hermes_stubs.text import docstring

HEADER = "# Written by `hermes-kernel stubs`. Run that again when the tools change.\n"

_FIXED_PRIVATE_NAMES = (
    "_builtins",
    "_typing",
    "_os",
    "_pathlib",
    "_T",
    "_Path",
    "_Tool",
    "_Namespace",
)
_MODULE_OF = {
    **dict.fromkeys(dir(builtins), "_builtins"),
    **dict.fromkeys(("Callable", "Iterable", "Mapping", "Any", "Literal"), "_typing"),
    **dict.fromkeys(("NotRequired", "TypedDict", "overload"), "_typing"),
    "PathLike": "_os",
}


def module_interface(specs: Mapping[str, ToolSpec], template: str) -> str:
    """Return the text of `hermes_tools.pyi` for tools keyed by stub name, in any order.

    `template` is the text of `render/templates/fixed.pyi`.
    """
    members = members_by_server(specs)
    attributes = [attribute for tools in members.values() for attribute in tools]
    namer = Namer([*_FIXED_PRIVATE_NAMES, *members, *attributes])
    classes = {name: namer.take(f"_{name}") for name in sorted(specs)}
    helpers = [
        f"def {name}{helper.typed_signature}: ...\n"
        for name, helper in fixed.helpers(template).items()
        if name not in specs
    ]
    blocks = [
        fixed.declarations(template),
        "".join(helpers),
        *(_ToolWriter(specs[name], name, classes[name], namer).write() for name in classes),
        *_namespaces(members, classes, namer),
    ]
    text = "\n".join(blocks)
    hidden = specs.keys() & _MODULE_OF.keys()
    return HEADER + (_qualify(text, hidden) if hidden else text)


def in_public_names(message: str) -> str:
    """Replace the private class names in a checker's message with the names that a cell uses."""
    message = re.sub(r'"__call__" of (?="_mcp__)', "", message)
    message = message.replace('"_Servers"', '"tools"').replace('"_Server_', '"tools.')
    return message.replace('"_mcp__', '"mcp__')


def members_by_server(specs: Mapping[str, ToolSpec]) -> dict[str, dict[str, str]]:
    """Return the stub name for each `tools.server.attribute`, leaving out ambiguous ones."""
    claims: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, spec in specs.items():
        server = spec.id.server
        claims[identifier(server), identifier(name.removeprefix(prefix(server)))].append(name)
    members: dict[str, dict[str, str]] = defaultdict(dict)
    for (server, attribute), names in sorted(claims.items()):
        if len(names) == 1 and not _is_special(server) and not _is_special(attribute):
            members[server][attribute] = names[0]
    return dict(members)


def _is_special(name: str) -> bool:
    """Return whether Python would mangle this name in a class, or give it a special meaning."""
    return name.startswith("__") and bool(name.strip("_"))


def _namespaces(
    members: dict[str, dict[str, str]], classes: dict[str, str], namer: Namer
) -> Iterator[str]:
    servers = {server: namer.take(f"_Server_{server}") for server in members}
    for server, tools in members.items():
        yield _namespace(servers[server], {key: classes[name] for key, name in tools.items()})
    root = namer.take("_Servers")
    yield _namespace(root, servers)
    yield f"tools: {root}\n"


def _namespace(name: str, members: dict[str, str]) -> str:
    body = "".join(f"    {attribute}: {kind}\n" for attribute, kind in members.items())
    return f"class {name}(_Namespace):\n" + (body or "    ...\n")


class _ToolWriter:
    """Writes one tool. Each has a class of its own, so that a checker's messages name the tool."""

    def __init__(self, spec: ToolSpec, name: str, class_name: str, namer: Namer) -> None:
        self._spec, self._name, self._class = spec, name, class_name
        self._interface = interface = interface_of(spec, name)
        self._inputs = dict.fromkeys(records_in(interface.argument_types))
        self._records = {
            record: namer.take(f"{class_name}_{record.name}")
            for record in [*self._inputs, *records_in([interface.result])]
        }
        self._item = namer.take(f"{class_name}_Arguments")

    def write(self) -> str:
        interface = self._interface
        parameters = self._parameters(interface)
        result = annotation(interface.result, self._record_annotation)
        item = "Mapping[str, Any]" if interface.rest else self._item
        text = documentation(self._spec, interface)
        lines = [
            *(self._typed_dict(record) for record in self._records),
            *([] if interface.rest else [self._item_dict()]),
            f"class {self._class}(_Tool):",
            f"    def __call__({parameters}) -> {result}:",
            docstring(text, " " * 8) if text else "        ...",
            f"    async def aio({parameters}) -> {result}: ...",
            f"    def raw({parameters}) -> dict[str, Any]: ...",
            *_map_method(item, result),
            *(f"{name}: {self._class}" for name in spellings(self._name)),
        ]
        return "\n".join(lines) + "\n"

    def _parameters(self, interface: Interface) -> str:
        parts = [
            f"{argument.name}: {annotation(argument.type, self._record_annotation)}"
            + ("" if argument.required else " = ...")
            for argument in interface.arguments
        ]
        namer = Namer(argument.name for argument in interface.arguments)
        first = "self" if namer.take("self") == "self" else namer.take("_self")
        rest = [f"**{interface.rest}: Any"] if interface.rest else []
        return ", ".join([first, "/", *["*"][: len(parts)], *parts, *rest])

    def _record_annotation(self, record: Record) -> str:
        # mypy has no open TypedDict yet, and must not reject keys that the schema asks for.
        is_open = record.is_open or any(not _is_declarable(field.key) for field in record.fields)
        name = self._records[record]
        return f"{name} | dict[str, Any]" if is_open and record in self._inputs else name

    def _typed_dict(self, record: Record) -> str:
        fields = {
            field.key: field_type(annotation(field.type, self._record_annotation), field.required)
            for field in record.fields
        }
        return _declare(self._records[record], fields)

    def _item_dict(self) -> str:
        """Declare an item of `.map`, in which a renamed parameter may have either spelling."""
        fields = {
            key: field_type(
                annotation(each.type, self._record_annotation),
                each.required and each.key == each.name,
            )
            for each in self._interface.arguments
            for key in (each.name, each.key)
        }
        return _declare(self._item, fields)


def _map_method(item: str, result: str) -> list[str]:
    start = f"    def map(self, items: Iterable[{item}], concurrency: int = ...,"
    general = f"{start} return_exceptions: bool = ...) -> list[Any]: ..."
    if result == "Any":
        return [general]
    forms = [
        f"{start} return_exceptions: Literal[False] = ...) -> list[{result}]: ...",
        f"{start} *, return_exceptions: Literal[True]) -> list[{result} | ToolError]: ...",
        general,
    ]
    return [line for form in forms for line in ("    @overload", form)]


def spellings(name: str) -> list[str]:
    """Return a stub name, followed by Hermes Agent's spelling of it if that differs."""
    is_mcp = name.startswith("mcp__")
    return list(dict.fromkeys([name, hermes_name(name)])) if is_mcp else [name]


def _is_declarable(key: str) -> bool:
    return bool(key) and key.isprintable()


def _declare(name: str, fields: dict[str, str]) -> str:
    entries = ", ".join(f"{key!r}: {kind}" for key, kind in fields.items() if _is_declarable(key))
    return f"{name} = TypedDict({name!r}, {{{entries}}})"


def _qualify(text: str, hidden: set[str]) -> str:
    """Write `list` as `_builtins.list`, and so on, where a registered function hides the name."""

    class Qualifier(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            if node.id in hidden and isinstance(node.ctx, ast.Load):
                return ast.Attribute(ast.Name(_MODULE_OF[node.id]), node.id)
            return node

        def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt | None:
            node.names = [alias for alias in node.names if alias.name not in hidden]
            return node if node.names else None

    modules = sorted({_MODULE_OF[name] for name in hidden} - {"_typing"})
    imports = "".join(f"import {module[1:]} as {module}\n" for module in modules)
    return imports + ast.unparse(Qualifier().visit(ast.parse(text))) + "\n"
