"""Takes a cell's install through the broker, as a call of `host/install`."""

from collections.abc import Awaitable, Callable
from functools import partial

from hermes_host.cells.cell import Cell
from hermes_host.cells.context import HostContext
from hermes_host.errors import InstallsAreOff, LaunchError
from hermes_host.kernels.connection import KernelConnection
from hermes_host.policy import gate
from hermes_host.storage.scripts import metadata_of
from hermes_host.tools import installs
from hermes_host.tools.records import CallRecord
from hermes_kernel.errors import ToolDenied, ToolError, ToolFailed

_KEY = "code_execution.dependencies.allow"


def may_pass_the_gate(context: HostContext) -> bool:
    """Return whether a package that the config does not list can be asked about or allowed."""
    catalog, facts = context.catalog, installs.INSTALL.facts(installs.NAME)
    is_ours = installs.NAME not in catalog.functions
    return is_ours and gate.check_tool(catalog.usable_config(), facts) is None


async def install_through_the_gate(
    context: HostContext, cell: Cell, names: list[str], install: Callable[[], Awaitable[None]]
) -> None:
    """Run `install` if the gate allows the packages with these names. Raises LaunchError."""
    if installs.NAME in context.catalog.functions:
        raise _refused(context, names, "Nobody is asked, since a function has the name install.")

    async def install_as_a_tool() -> None:
        try:
            await install()
        except LaunchError as error:
            raise ToolFailed(str(error), installs.NAME) from None

    record, arguments = CallRecord(str(installs.ID)), {"packages": names}
    cell.begin_call(record)
    token = installs.installation.set(install_as_a_tool)
    try:
        await context.broker.call(cell, installs.ID, arguments, record)
    except ToolDenied as error:
        why = str(error)
        if error.reason == "not_read_only":
            why = "With code_execution.grants.otherwise: ask, this would be a question."
        raise _refused(context, names, why) from None
    except ToolError as error:
        raise LaunchError(str(error)) from None
    finally:
        installs.installation.reset(token)
        cell.end_call(record, arguments)


async def install_for_an_import(
    context: HostContext, cell: Cell, kernel: KernelConnection, name: str, source: str
) -> str | None:
    """Install the packages in an imported script's PEP 723 header, as `%pip install` would.

    Returns the report if anything was installed. A failure is only a warning, since the script may
    work with the packages that the kernel has.
    """
    if (metadata := metadata_of(source)) is None:
        return None
    from hermes_host.launchers.packages import requirements  # Slow to import.

    try:
        if wanted := requirements.from_header(metadata, None):
            install_gate = partial(install_through_the_gate, context, cell)
            report = await kernel.install(["install", *wanted], install_gate)
            return None if report == requirements.ALREADY_INSTALLED else report
    except LaunchError as error:
        cell.warn(f"The packages in the header of the script {name} were not installed. {error}")
    return None


def _refused(context: HostContext, names: list[str], why: str) -> LaunchError:
    is_off = not context.settings().dependencies.allow
    state = "is off, which rules out" if is_off else "does not list"
    return (InstallsAreOff if is_off and not may_pass_the_gate(context) else LaunchError)(
        f"Nothing was installed: {_KEY} {state} {', '.join(names)}. The user can set it to true, "
        f"or to a list of package names. {why}"
    )
