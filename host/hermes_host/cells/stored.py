"""What a cell may read of the host's files: saved scripts, and its own session's history."""

import asyncio
import os
from typing import Any

from hermes_host.cells.cell import Cell
from hermes_host.cells.context import HostContext
from hermes_host.errors import HostError
from hermes_host.kernels import messages
from hermes_host.launchers.base import KernelOptions
from hermes_host.storage.history.reading import NOBODY, Filter, find
from hermes_kernel.errors import ToolFailed

_CELL_KEYS = ("id", "started_at", "status", "label", "preview", "code", "output", "result", "error")


class StoredForCells:
    """Each method raises ToolFailed."""

    def __init__(self, context: HostContext, options: KernelOptions | None) -> None:
        self._context = context
        self._options = options
        self._turn = asyncio.Lock()  # Or one cell could take all of the host's threads.

    async def script(self, name: str) -> dict[str, str]:
        try:
            if os.sep in name or "." in name:
                raise HostError("A saved script is imported by its bare name.")
            async with self._turn:
                finder = await self._context.scripts(self._options)
                path, source = await asyncio.to_thread(finder.find, name, any_path=False)
            if path.suffix != ".py":
                raise HostError(f"{path} is a notebook, which can be run but not imported.")
        except HostError as error:
            raise ToolFailed(str(error), name) from None
        return {"path": str(path), "source": source}

    async def scripts(self) -> list[dict[str, str]]:
        try:
            async with self._turn:
                finder = await self._context.scripts(self._options)
                found = await asyncio.to_thread(finder.listing)
        except HostError as error:
            raise ToolFailed(str(error), "list_scripts") from None
        return [{"name": s.name, "path": str(s.path), "summary": s.summary} for s in found]

    async def history(self, request: messages.GetHistory, cell: Cell) -> list[dict[str, Any]]:
        """Never another session's, whose files and variables are not this one's to see either."""
        context, config = self._context, self._context.catalog.usable_config()
        here = str(context.workspace()[0])
        whose = config.identity or NOBODY
        wanted = Filter(request.id, cell.owner.id, folder=here, text=request.text, identity=whose)
        try:
            if not config.code_execution.history.enabled:
                raise HostError("No history is kept (code_execution.history.enabled).")
            async with self._turn:
                await context.shared.history.flush()
                found = await asyncio.to_thread(
                    find, config.state_folder, wanted, request.limit + 1, whole=bool(request.id)
                )
        except HostError as error:
            raise ToolFailed(str(error), "get_history") from None
        earlier = [each for each in found if each["id"] != cell.id][: request.limit]
        return [{key: each[key] for key in _CELL_KEYS if key in each} for each in earlier]
