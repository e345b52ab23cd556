"""The checks that `code_execution.check` asks for: syntax, then the scan, then types."""

import time
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from hermes_host.checks import tool_uses
from hermes_host.checks.type_check import TypeCheck
from hermes_host.interpreter import pause_gc_if_owned
from hermes_host.kernels.namespace import Namespace
from hermes_host.storage.folders import RuntimeFolder
from hermes_host.tasks import run_cpu_bound
from hermes_host.tools.catalog import Catalog
from hermes_stubs.check import findings
from hermes_stubs.check.cell_source import read_cell
from hermes_stubs.check.findings import Finding
from hermes_stubs.check.scan import certain_uses

Level = Literal["off", "syntax", "types", "strict"]
T = TypeVar("T")

_QUICK_CHARACTERS = 5000


class Checker:
    def __init__(self, catalog: Catalog, runtime: RuntimeFolder) -> None:
        self._catalog = catalog
        self._types = TypeCheck(catalog, runtime)

    async def check(
        self, code: str, level: Level, namespace: Namespace, patience: float, *, whole: bool = False
    ) -> list[Finding]:
        """Waits up to `patience` seconds for servers that the code names, and for no others.

        The scan's findings spare a cell the wait for mypy, unless `whole` asks for all.
        """
        if level == "off":
            return []
        try:
            source = await _by_size(code, pause_gc_if_owned()(read_cell), code)
        except SyntaxError as error:
            is_certain = namespace.has_our_syntax and not namespace.altered
            return [findings.syntax_error(error)] if is_certain else []
        if source is None:
            return []
        began = time.monotonic()
        found: list[Finding] = []
        if not namespace.altered:
            helpers = tool_uses.helper_names(self._catalog)
            uses = await _by_size(code, certain_uses, source.tree, namespace.names, helpers)
            found = await tool_uses.judge(self._catalog, uses, patience) if uses else []
        if level == "syntax" or (found and not whole):
            return found
        patience -= time.monotonic() - began
        typed = await self._types.check(source, namespace, patience, strict=level == "strict")
        told = {finding.line for finding in found}
        found += [finding for finding in typed if finding.line not in told]
        return sorted(found, key=lambda finding: finding.line or 0)


async def _by_size(code: str, work: Callable[..., T], *arguments: Any) -> T:
    is_quick = len(code) <= _QUICK_CHARACTERS
    return work(*arguments) if is_quick else await run_cpu_bound(work, *arguments)
