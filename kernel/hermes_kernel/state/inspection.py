"""What the host's checks and hints need to know of the variables: names and kinds, no values."""

import sys
from importlib.machinery import PathFinder
from types import FunctionType, ModuleType
from typing import Any

from hermes_kernel import module
from hermes_kernel.helpers import HELPERS
from hermes_kernel.namespaces import ServerTools, Tools
from hermes_kernel.stub import Stub

MAX_NAMES = 20_000
_SCALARS = frozenset(map(id, (str, bytes, int, float, bool, type(None))))


def survey(shell: Any) -> dict[str, Any]:
    """`names` maps each to its kind. `altered` says that code may not mean what it seems to."""
    try:
        return _survey(shell)
    except Exception:  # A cell can break anything here, and must still get its reply.
        return {"names": {}, "altered": True}


def installed_packages() -> list[str]:
    """Those of the packages that are known by an alias, such as `np`, that are installed."""
    return [name for name in ("matplotlib", "numpy", "pandas") if PathFinder.find_spec(name)]


def _survey(shell: Any) -> dict[str, Any]:
    variables, hidden = dict(shell.user_ns), shell.user_ns_hidden
    names = {
        name: _kind(value)
        for name, value in variables.items()
        if type(name) is str and hidden.get(name, hidden) is not value and name.isidentifier()
    }
    if len(names) > MAX_NAMES:
        return {"names": {}, "altered": True}
    return {"names": names, "altered": _has_own_syntax(shell) or _has_patched_tools()}


def _kind(value: object) -> str | list[str]:
    # By `type` alone, since `isinstance` and `getattr` would run code of a proxy's.
    kind = type(value)
    if id(kind) in _SCALARS:
        return "plain"
    if issubclass(kind, Stub):
        return list(vars(value)["_target"])
    if kind is Tools:
        return "tools"
    if kind is ModuleType:
        name = str(vars(value).get("__name__"))
        if name == module.NAME:
            return "module"
        return "plain" if name.partition(".")[0] in sys.stdlib_module_names else "other"
    if value is module.FIXED["call"]:
        return "call"
    if kind is FunctionType and value in HELPERS.values():
        return "plain"
    maker = value if kind is FunctionType or kind is type else kind
    return "own" if value is sys.exit or maker.__module__ == "__main__" else "other"


def _has_own_syntax(shell: Any) -> bool:
    manager = shell.input_transformer_manager
    steps = [*manager.cleanup_transforms, *manager.line_transforms, *manager.token_transformers]
    added = any(not str(step.__module__).startswith("IPython.") for step in steps)
    return bool(added or shell.input_transformers_post or shell.ast_transformers or shell.autocall)


def _has_patched_tools() -> bool:
    """Whether a cell has set an attribute on `hermes_tools`, `tools` or one of its servers."""
    tools = module.FIXED["tools"]
    caches = [cache for cache in vars(tools).values() if type(cache) is dict]
    servers = [item for cache in caches for item in cache.values() if type(item) is ServerTools]
    return any(
        not name.startswith("_") and module.FIXED.get(name, tools) is not value
        for holder in (sys.modules.get(module.NAME, tools), tools, *servers)
        for name, value in vars(holder).items()
    )
