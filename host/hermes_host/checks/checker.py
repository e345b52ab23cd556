"""Runs the checks that `code_execution.check` asks for.

There are three, in order: the syntax, a scan for tools that the code is certain to use wrongly, and
the types.
"""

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
"""Code up to this length is checked on the loop, and longer code in a thread."""


class Checker:
    def __init__(self, catalog: Catalog, runtime: RuntimeFolder) -> None:
        self._catalog = catalog
        self._types = TypeCheck(catalog, runtime)

    async def check(
        self, code: str, level: Level, namespace: Namespace, timeout: float, *, whole: bool = False
    ) -> list[Finding]:
        """Return what is wrong with the code.

        This waits up to `timeout` seconds for the servers that the code names. If the scan finds a
        fault, the slower type check is skipped, unless `whole` is set.
        """
        if level == "off":
            return []
        try:
            source = await _in_thread_if_long(code, pause_gc_if_owned()(read_cell), code)
        except SyntaxError as error:
            is_certain = namespace.has_our_syntax and not namespace.altered
            return [findings.syntax_error(error)] if is_certain else []
        if source is None:
            return []
        began = time.monotonic()
        found: list[Finding] = []
        if not namespace.altered:
            helpers = tool_uses.helper_names(self._catalog)
            uses = await _in_thread_if_long(
                code, certain_uses, source.tree, namespace.names, helpers
            )
            found = await tool_uses.judge(self._catalog, uses, timeout) if uses else []
        if level == "syntax" or (found and not whole):
            return found
        timeout -= time.monotonic() - began
        typed = await self._types.check(source, namespace, timeout, strict=level == "strict")
        reported_lines = {finding.line for finding in found}
        found += [finding for finding in typed if finding.line not in reported_lines]
        return sorted(found, key=lambda finding: finding.line or 0)


async def _in_thread_if_long(code: str, work: Callable[..., T], *arguments: Any) -> T:
    is_quick = len(code) <= _QUICK_CHARACTERS
    return work(*arguments) if is_quick else await run_cpu_bound(work, *arguments)
