"""The checks that `code_execution.check` asks for: syntax, then the scan, then types."""

import time
from typing import Literal

from hermes_host.checks import tool_uses
from hermes_host.checks.namespace import Namespace
from hermes_host.checks.type_check import TypeCheck
from hermes_host.tools.catalog import Catalog
from hermes_host.workspace.folders import RuntimeFolder
from hermes_stubs import findings
from hermes_stubs.cell_source import read_cell
from hermes_stubs.findings import Finding
from hermes_stubs.scan import certain_uses

Level = Literal["off", "syntax", "types", "strict"]


class Checker:
    def __init__(self, catalog: Catalog, runtime: RuntimeFolder) -> None:
        self._catalog = catalog
        self._types = TypeCheck(catalog, runtime)

    async def check(
        self, code: str, level: Level, namespace: Namespace, patience: float
    ) -> list[Finding]:
        """Waits up to `patience` seconds for servers that the code names, and for no others."""
        if level == "off":
            return []
        try:
            source = read_cell(code)
        except SyntaxError as error:
            is_certain = namespace.has_our_syntax and not namespace.altered
            return [findings.syntax_error(error)] if is_certain else []
        if source is None:
            return []
        began = time.monotonic()
        if not namespace.altered:
            uses = certain_uses(source.tree, namespace.names, tool_uses.helper_names(self._catalog))
            if uses and (found := await tool_uses.judge(self._catalog, uses, patience)):
                return found
        if level == "syntax":
            return []
        patience -= time.monotonic() - began
        return await self._types.check(source, namespace, patience, strict=level == "strict")
