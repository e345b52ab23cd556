"""Answers questions about tools. Nothing here dispatches a call or costs budget."""

from hermes_host.errors import ConfigError
from hermes_host.policy import gate
from hermes_host.tools.catalog import Catalog, Entry
from hermes_host.tools.inventory import Inventory
from hermes_host.tools.records import ToolStatus
from hermes_host.tools.refusals import enforce
from hermes_host.tools.targets import Member, Target, servers_named
from hermes_kernel.errors import ToolDenied
from hermes_kernel.helpers import HELPERS
from hermes_stubs import description, signatures
from hermes_stubs.names import identifier, prefix
from hermes_stubs.source import stub_source

# How long a question about all tools waits for a server that is still starting.
_PATIENCE_SECONDS = 10.0
# The same, when the listing would only improve a "did you mean".
_SUGGESTION_SECONDS = 3.0


class Discovery:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def stub(self, target: Member | str) -> dict[str, str]:
        """What the kernel needs to make a tool's stub. By its stub name, only if not withheld."""
        entry = await self._locate(target)
        subject = entry.subject
        if isinstance(target, str):
            enforce(gate.check_tool(entry.config, subject), subject.name)
        return {
            "server": subject.id.server,
            "tool": subject.id.tool,
            "name": subject.name,
            "source": stub_source(entry.tool.spec, subject.name),
        }

    async def describe(self, name: str) -> str:
        entry = await self._locate(name)
        text = signatures.describe(entry.tool.spec, entry.subject.name)
        status = self._catalog.inventory().statuses[entry.subject.id]
        return text if status.callable else f"{text}\nWithheld ({status.reason}): {status.detail}"

    async def names(self, server: str | None = None) -> list[str]:
        """The callable tools' stub names, or one server's attribute names."""
        inventory = await self._settled()
        if server is None:
            return sorted(inventory.callable_names.values())
        servers = servers_named(server, {tool.server for tool in inventory.callable_names})
        tools = [tool for tool in inventory.callable_names if tool.server in servers]
        return sorted(inventory.table.attribute(tool) for tool in tools)

    async def servers(self) -> list[str]:
        inventory = await self._settled()
        return sorted({identifier(tool.server) for tool in inventory.callable_names})

    async def statuses(self) -> list[ToolStatus]:
        """Every tool of every enabled server, exposed or not. Raises ConfigError."""
        catalog = self._catalog
        max_age = catalog.config().code_execution.catalog_max_age
        await catalog.refresh(list(catalog.servers.values()), max_age=max_age)
        config, exposed = catalog.config(), catalog.exposed_servers()
        hidden = {s.name: s.tools for s in catalog.servers.values() if s not in exposed}
        down = {
            server.name: server.failure for server in catalog.servers.values() if server.failure
        }
        rows = [
            status
            for inventory in (catalog.inventory(), Inventory(config, hidden))
            for status in inventory.statuses.values()
            if status.server not in down
        ]
        rows += [
            ToolStatus(f"{prefix(name)}*", name, None, False, "unavailable", f"{failure}.")
            for name, failure in down.items()
        ]
        return sorted(rows, key=lambda row: (row.server, row.name))

    async def settle(self) -> None:
        await self._catalog.settle(_PATIENCE_SECONDS)

    def instructions(self) -> str:
        return description.instructions(self._limits())

    def tool_description(self) -> str:
        limits = self._limits()
        names = self._catalog.inventory().callable_names
        return description.tool_description(names, limits, "" if names else self._why_none())

    def notes(self) -> list[str]:
        """What the user should hear about the config and the servers."""
        try:
            config = self._catalog.config()
        except ConfigError as error:
            return [f"Tool calls are refused until the config is mended. {error}"]
        failed = [server for server in self._catalog.exposed_servers() if server.failure]
        return [
            *config.notes,
            *self._catalog.inventory().notes,
            *(f"The server {server.name!r} is unavailable: {server.failure}." for server in failed),
        ]

    async def _locate(self, target: Target) -> Entry:
        try:
            return await self._catalog.locate(target)
        except ToolDenied as refusal:
            if refusal.reason != "unknown_tool" or target in HELPERS:
                raise
        if any(server.tools is None for server in self._catalog.exposed_servers()):
            await self._catalog.settle(_SUGGESTION_SECONDS)
        return await self._catalog.locate(target)

    async def _settled(self) -> Inventory:
        await self.settle()
        return self._catalog.inventory()

    def _limits(self) -> description.Limits:
        settings = self._catalog.usable_config().code_execution
        return description.Limits(
            settings.max_tool_calls,
            settings.max_mcp_tool_calls,
            settings.timeout,
            settings.max_output_bytes,
            settings.read_only,
        )

    def _why_none(self) -> str:
        inventory = self._catalog.inventory()
        config = inventory.config
        reasons = [f"{s.name}: {s.detail}" for s in inventory.statuses.values()]
        for name in sorted(config.mcp_servers):
            if refusal := gate.check_server(config, name, name):
                reasons.append(f"{name}: {refusal.why}")
        if reasons:
            return f"For example, {reasons[0]}"
        return "No server has listed any." if config.mcp_servers else "No server is configured."
