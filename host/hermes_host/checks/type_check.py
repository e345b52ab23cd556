"""Checks a cell's types against the stubs of the tools that are listed now."""

import ast
import asyncio
import time
from dataclasses import replace
from weakref import WeakKeyDictionary

from hermes_host.checks.mypy_runner import CheckerError, Mypy
from hermes_host.checks.tool_uses import list_within
from hermes_host.kernels.namespace import Namespace
from hermes_host.storage.folders import RuntimeFolder
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.inventory import Inventory
from hermes_host.tools.templates import fixed_interface
from hermes_stubs.check.cell_source import (
    PRELUDE_LINES,
    Source,
    as_module,
    is_due_to_async,
    may_name,
)
from hermes_stubs.check.findings import Finding
from hermes_stubs.check.scope import MODULE, ToolRef, may_bind_unseen_names
from hermes_stubs.render.typed_module import in_public_names, module_interface
from hermes_stubs.spec import ToolId

_UNTYPED_INTERFACE = "from typing import Any\ndef __getattr__(name: str) -> Any: ...\n"
# These mypy errors are faults in a module, but are normal in a cell.
_USUAL_IN_CELLS = frozenset(
    {"top-level-await", "await-not-async", "no-redef", "used-before-def", "unused-ignore"}
)
_ONLY_STRICT = frozenset({"var-annotated"})

_checkers: WeakKeyDictionary[RuntimeFolder, Mypy] = WeakKeyDictionary()
_interfaces: WeakKeyDictionary[Inventory, str] = WeakKeyDictionary()


class TypeCheck:
    """Runs mypy on a cell, as a module that also declares the names from earlier cells."""

    def __init__(self, catalog: Catalog, runtime: RuntimeFolder) -> None:
        self._catalog = catalog
        self._runtime = runtime

    async def check(
        self, source: Source, namespace: Namespace, timeout: float, *, strict: bool
    ) -> list[Finding]:
        """Return the type errors. If mypy fails, return one finding of the kind `checker`."""
        names = {node.id for node in ast.walk(source.tree) if isinstance(node, ast.Name)}
        meanings = [namespace.names[name] for name in names & namespace.names.keys()]
        held = [meaning for meaning in meanings if isinstance(meaning, ToolRef)]
        interface, stubs = None, {}
        if held or MODULE in source.text or {"module", "tools", "call"} & {*meanings}:
            interface = _UNTYPED_INTERFACE
            servers = self._catalog.usable_config().mcp_servers
            named = {name for name in servers if may_name(source.text, name, namespace.names)}
            named |= {tool.server for tool in held if tool.server in servers}
            if not namespace.altered and await self._are_listed(named, timeout):
                inventory = self._catalog.inventory()
                interface, stubs = await _interface(inventory), _stub_names(inventory, held)

        ignored = _USUAL_IN_CELLS | (set() if strict else _ONLY_STRICT)
        if namespace.altered or may_bind_unseen_names(source.tree):
            ignored |= {"name-defined"}
        module = as_module(source, namespace.names, stubs)
        try:
            errors = await self._mypy().errors(module, interface, ["--strict"] if strict else [])
        except CheckerError as error:
            return [Finding(None, "checker", str(error))]
        return [
            Finding(line - PRELUDE_LINES, "type", f"{in_public_names(message)} [{code}]")
            for line, code, message in errors
            if line > PRELUDE_LINES and code not in ignored and not is_due_to_async(message, source)
        ]

    async def _are_listed(self, named: set[str], timeout: float) -> bool:
        """Whether each of these servers has a current listing, after waiting for one."""
        config, began = self._catalog.usable_config(), time.monotonic()
        servers = [server for server in self._catalog.exposed_servers() if server.name in named]
        since = began - config.code_execution.catalog_max_age
        stale = [each for each in servers if not (each.is_waiting or each.is_current(since))]
        late = await list_within(stale, began, timeout)
        return not late and len(servers) == len(named)

    def _mypy(self) -> Mypy:
        if self._runtime not in _checkers:
            _checkers[self._runtime] = Mypy(self._runtime.new_folder("types"))
        return _checkers[self._runtime]


def _stub_names(inventory: Inventory, held: list[ToolRef]) -> dict[ToolRef, str]:
    names = inventory.table.names
    ids = {tool: ToolId(tool.server or "", tool.name) for tool in held}
    return {tool: names[key] for tool, key in ids.items() if key in names}


async def _interface(inventory: Inventory) -> str:
    """Return `hermes_tools.pyi`. It includes refused tools, since refusing is the gate's job."""
    if inventory not in _interfaces:
        specs = {name: inventory.tools[tool].spec for tool, name in inventory.table.names.items()}
        if inventory.config.code_execution.tool_errors == "return":  # Any result may be an error.
            specs = {name: replace(spec, output_schema=None) for name, spec in specs.items()}
        _interfaces[inventory] = await asyncio.to_thread(module_interface, specs, fixed_interface())
    return _interfaces[inventory]
