"""Checks a session's cells before they run, and gives a hint when one has failed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from hermes_host.cells.cell import Cell
from hermes_host.cells.context import HostContext
from hermes_host.cells.installs import may_pass_the_gate
from hermes_host.cells.outcome import CellOutcome, items_of
from hermes_host.cells.protected_files import ProtectedFileWatch, stale_files_warning
from hermes_host.checks.checker import Checker
from hermes_host.checks.file_hints import Surroundings
from hermes_host.checks.hints import (
    Failure,
    Hint,
    combined,
    edited_modules_hint,
    hint_for,
    kept_results_hint,
)
from hermes_host.checks.sandbox_hints import refused_connections_hint, sandbox_hint
from hermes_host.kernels.connection import KernelConnection
from hermes_host.kernels.namespace import Namespace
from hermes_host.tasks import unless
from hermes_kernel.errors import BudgetExceeded
from hermes_kernel.text import clean
from hermes_stubs.check.findings import Finding, report

# A check waits this long for listings, or a quarter of the cell's timeout if that is less.
_LISTING_SECONDS = 3.0
_MAX_CODE_CHARACTERS = 100_000
_MAX_LOST_NAMES = 20_000
_MAX_MODULES = 5
_MAX_PATH_CHARACTERS = 4096
_MODULE_NAME = re.compile(r"[\w.]{1,200}")
_RESULTS_WORTH_A_HINT = 5
_RUNS_A_COMMAND = re.compile(r"^[ \t]*(!|%s[xc]\b|%system\b)", re.MULTILINE)
_CAPTURES_A_COMMAND = re.compile(r"terminal\(|subprocess\.")


class CellChecks:
    """Checks the cells of one session, and remembers the names that it lost with its kernels."""

    def __init__(self, context: HostContext) -> None:
        self._context = context
        self._checker = Checker(context.catalog, context.shared.runtime)
        self.protected_files = ProtectedFileWatch(context)
        self._namespace = Namespace()
        self._lost_names: dict[str, None] = {}
        """The names that earlier kernels had, the latest first. The dict is an ordered set."""
        self._deferred_findings: Sequence[Finding] = ()
        """What the check found, to be shown only if the cell then fails."""

    async def check(self, cell: Cell, namespace: Namespace) -> CellOutcome | None:
        """Check a cell before it runs. Return its outcome if it must not run, or else None.

        This returns early if the cell is stopped.
        """
        settings = self._context.settings()
        self._deferred_findings = ()
        await self.protected_files.before_cell()
        if not cell.request.is_checked or cell.stop_asked.done():
            return None
        timeout = min(_LISTING_SECONDS, cell.timeout / 4)
        work = self._checker.check(cell.request.code, settings.check, namespace, timeout)
        findings = await unless(cell.stop_asked, work)
        if not findings:
            return None
        if settings.check_on_error == "warn":
            cell.warn(_findings_warning(findings))
        elif settings.check_on_error == "run":
            self._deferred_findings = findings
        else:
            failures = (self._failure(f.message, namespace) for f in findings if f.kind == "type")
            hints = (hint.text(cell.reader) for hint in filter(None, map(hint_for, failures)))
            text = " ".join(["None of the cell's code has run.", *islice(filter(None, hints), 1)])
            return CellOutcome("error", 1, clean(report(findings)), "check", Hint("check", text))
        return None

    def follow(self, namespace: Namespace) -> None:
        """Note the namespace of the kernel that will run the next cell.

        If that is a new kernel, the names of the previous one are remembered as lost.
        """
        if namespace is not self._namespace:
            lost = dict.fromkeys(self._namespace.names) | self._lost_names
            self._lost_names = dict.fromkeys(islice(lost, _MAX_LOST_NAMES))
            self._namespace = namespace

    def review(self, outcome: CellOutcome, cell: Cell, kernel: KernelConnection) -> CellOutcome:
        """Add hints to the outcome of a cell that has run, and add warnings to the cell."""
        self._namespace = namespace = kernel.namespace
        if self._lost_names:
            for name in self._lost_names.keys() & namespace.names.keys():
                del self._lost_names[name]
        if outcome.status != "success" and self._deferred_findings:
            cell.warn(_findings_warning(self._deferred_findings))
        if temp_files := items_of(outcome.reply or {}, "hermes_temp_files"):
            cell.warn(_temp_files_warning(temp_files))
        if stale := stale_files_warning(outcome, kernel.confinement):
            cell.alert(stale)
        if outcome.status not in ("success", "error") or outcome.hint is not None:
            return outcome
        hint = None
        if outcome.exception is not None:
            failure = replace(
                self._failure(": ".join(outcome.exception), namespace),
                packages=outcome.packages,
                budget_key=cell.ticket.tightest_budget(self._context.settings(), mcp=True)[2],
                installs_are_off=cell.was_refused_an_install,
                folders=(self._context.workspace()[0], self._context.shared.started_in),
                result_forms=items_of(outcome.reply or {}, "hermes_result_forms"),
            )
            hint = hint_for(failure)
        if refused := [each for each in cell.connections if each.is_refused]:
            hint = refused_connections_hint(refused)
        if not stale and not (hint and hint.text(cell.reader)):
            hint = self._sandbox_hint(outcome, cell, kernel)
        hints = list(filter(None, [hint, *_hints_from_reply(outcome, cell)]))
        return replace(outcome, hint=combined(hints, cell.reader)) if hints else outcome

    def _sandbox_hint(
        self, outcome: CellOutcome, cell: Cell, kernel: KernelConnection
    ) -> Hint | None:
        code, stdout = cell.request.code, cell.output.tail("stdout")
        # A command that the sandbox stops says so on stderr, and its cell may well succeed.
        errors = [cell.output.tail("stderr"), outcome.error or ""]
        # In a notebook, `!` has a terminal, which merges the two streams.
        if cell.reader == "notebook" and _RUNS_A_COMMAND.search(code):
            errors.insert(0, stdout)
        output = f"{stdout}\n{cell.result}" if _CAPTURES_A_COMMAND.search(code) else ""
        cwd, home = Path(), None
        match items_of(outcome.reply or {}, "hermes_folders"):
            case [str(working), str(own)] if len(working + own) < _MAX_PATH_CHARACTERS:
                cwd, home = Path(working), Path(own) if own else None
        is_local = self._context.settings().launcher.type == "local"
        opened = self.protected_files.opened if is_local else None
        around = Surroundings(code[:_MAX_CODE_CHARACTERS], kernel.confinement, cwd, home, opened)
        return sandbox_hint("\n".join(errors), output, around)

    def _failure(self, error: str, namespace: Namespace) -> Failure:
        tools = self._context.catalog.inventory().callable_names
        return Failure(
            error,
            tools,
            self._lost_names.keys() - namespace.names.keys(),
            can_install=bool(self._context.settings().dependencies.allow),
            can_ask_to_install=may_pass_the_gate(self._context),
        )


def _hints_from_reply(outcome: CellOutcome, cell: Cell) -> Iterator[Hint]:
    """Yield hints about the edited modules and the kept results that the kernel reported."""
    if outcome.reply is None or not cell.request.has_next_cell:
        return
    edited = [name for name in items_of(outcome.reply, "hermes_edited") if isinstance(name, str)]
    edited = [name for name in edited[:_MAX_MODULES] if _MODULE_NAME.fullmatch(name)]
    if edited:
        yield edited_modules_hint(edited)
    count = outcome.reply.get("hermes_kept")
    if outcome.exception is not None and type(count) is int:
        is_budget = outcome.exception[0] == BudgetExceeded.__name__
        if count >= (1 if is_budget else _RESULTS_WORTH_A_HINT):
            yield kept_results_hint(count)


def _temp_files_warning(paths: list[object]) -> str:
    names = ", ".join(repr(str(path)[:200]) for path in paths[:5])
    return (
        f"These files are in the sandbox's own /tmp, ~ or $TMPDIR, and not in the machine's: "
        f"{names}. They may be gone after a restart. To keep a file, save it in "
        "hermes_tools.OUT."
    )


def _findings_warning(findings: Sequence[Finding]) -> str:
    return f"The check before the run found:\n{report(findings)}"
