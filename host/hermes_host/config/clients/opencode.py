"""The dialect of opencode, in which the last rule that matches a tool wins."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hermes_host.config.clients.base import Dialect, Document, RawEntry, after
from hermes_host.config.fields import truth
from hermes_host.config.keys import lookup, shape


def _claims(section: str, data: Any, _: Path | None) -> bool:
    is_typed = shape(lookup(data, "type")) in ("local", "remote")
    return section.lower().split(".")[0] == "mcp" and (is_typed or shape(section) == "mcp")


def _apply_rules(document: Document, entry: RawEntry) -> None:
    """Go through the rules from the last, so that each knows what later rules allow again."""
    prefix = re.sub(r"[^\w-]", "_", entry.name, flags=re.ASCII) + "_"
    allowed: list[str] = []
    for pattern, effect in reversed(list(_rules(document))):
        if effect == "allow":
            allowed += after(prefix, pattern)
        elif "*" not in allowed:
            found = dict.fromkeys([*entry.tools_in(pattern, "{}_"), *after(prefix, pattern)])
            for tools in (each for each in found if each not in allowed):
                if allowed and re.search(r"[*?]", tools + "".join(allowed)):
                    entry.with_exceptions.append((effect, tools, tuple(allowed)))
                else:
                    entry.restrict(effect, [tools])


def _rules(document: Document) -> Iterator[tuple[str, str]]:
    """Yield each rule's pattern and effect, in opencode's order.

    `permission` is laid over `tools`, so a key that is in both keeps its place from `tools`.
    """
    tools, permission = lookup(document, "tools"), lookup(document, "permission")
    switches = tools.items() if isinstance(tools, Mapping) else ()
    rules = {key: "allow" if truth(on) else "deny" for key, on in switches if truth(on) is not None}
    if permission is not None:
        rules |= permission if isinstance(permission, Mapping) else {"*": permission}
    pairs: list[tuple[Any, Any]] = list(rules.items())
    listed = lookup(document, "permissions")
    if isinstance(listed, list):
        pairs += [
            (lookup(r, "action"), {str(lookup(r, "resource") or "*"): lookup(r, "effect")})
            for r in listed
        ]
    for pattern, effects in pairs:
        by_resource = effects if isinstance(effects, Mapping) else {"*": effects}
        for resource, effect in by_resource.items():
            if shape(effect) in ("deny", "ask") or (shape(effect), resource) == ("allow", "*"):
                yield str(pattern).strip(), shape(effect)


DIALECT = Dialect(
    "opencode",
    _claims,
    timeout="milliseconds",
    apply_rules=_apply_rules,
    is_its_file=lambda path: path.stem == "opencode",
)
