"""Writes `hermes_tools.py`, which a program imports outside a cell.

The module is a client for the host's HTTP API, and needs only the standard library.
"""

import textwrap
from collections.abc import Mapping

from hermes_stubs.names import identifier
from hermes_stubs.render import fixed
from hermes_stubs.render.signatures import describe
from hermes_stubs.render.typed_module import HEADER, members_by_server, spellings
from hermes_stubs.spec import ToolSpec


def standalone_module(specs: Mapping[str, ToolSpec], template: str, arguments_source: str) -> str:
    """Return the text of `hermes_tools.py` for tools keyed by stub name, in any order.

    `template` is the text of `render/templates/client.py`, and `arguments_source` is that of
    `hermes_kernel.arguments`.
    """
    # The encoder goes inside a function, so that its names do not hide those of tools.
    encoder = f"\ndef _encoder() -> Any:\n{textwrap.indent(arguments_source, '    ')}"
    encoder += "\n    return encode_arguments\n\n\n_encode_arguments = _encoder()\n"
    docs = {name: describe(spec, name) for name, spec in specs.items()}
    aliases = {alias: name for name in specs for alias in spellings(name)[1:]}
    servers: dict[str, tuple[str, dict[str, str]]] = {}
    for name, spec in sorted(specs.items()):
        server, tool = spec.id
        servers.setdefault(server, (identifier(server), {}))[1][tool] = name
    tables = [
        f"_HELPERS = {sorted(fixed.HELPERS)!r}\n",
        _table("_DOCS: dict[str, str]", docs),
        _table("_ALIASES: dict[str, str]", aliases),
        _table("_MEMBERS: dict[str, dict[str, str]]", members_by_server(specs)),
        _table("_SERVERS: dict[str, tuple[str, dict[str, str]]]", servers),
    ]
    start = template.partition("\n# BEGIN GENERATED")[0]
    end = template.partition("# END GENERATED\n")[2]
    return "".join([HEADER, start, encoder, "\n", *tables, end])


def _table(target: str, entries: Mapping[str, object]) -> str:
    rows = "".join(f"    {key!r}: {entries[key]!r},\n" for key in sorted(entries))
    return f"{target} = {{\n{rows}}}\n"
