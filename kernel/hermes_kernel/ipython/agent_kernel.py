"""The kernel of an agent's session, which shows only text and may run thousands of cells."""

import sys
import threading
from functools import lru_cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ipykernel import ipkernel, kernelbase

from hermes_kernel.ipython.kernel import HermesKernel

# IPython keeps `_i7` and `_7` for ever, which would slow the inspection after each cell.
REMEMBERED_CELLS = 100


class _NoThread:
    """Stands in for ipykernel's shell channel thread, which this kernel does not have."""

    parent_thread = threading.main_thread()

    def __bool__(self) -> bool:
        return False


class AgentKernel(HermesKernel):
    """A kernel without subshells or status messages, which forgets the history of old cells."""

    _supports_kernel_subshells = False

    def start(self) -> None:
        super().start()
        # ipykernel reads this for each cell that awaits, even when there is no such thread.
        self.shell_channel_thread = _NoThread()
        sys.meta_path.insert(0, TextBars())
        # ipykernel would inspect the same signature for each cell.
        accepts = lru_cache(8)(kernelbase._accepts_parameters)
        vars(ipkernel)["_accepts_parameters"] = lambda method, names: accepts(method, tuple(names))

    async def execute_request(self, stream: Any, ident: Any, parent: Any) -> None:
        """Handle a cell and reply directly on the socket, since the stream would queue and poll."""
        try:
            await super().execute_request(stream.socket, ident, parent)
        finally:
            # A send can consume the socket's signal that another request is waiting.
            stream._rebuild_io_state()

    async def do_execute(  # type: ignore[override]
        self, *, cell_meta: dict[str, Any] | None = None, **request: Any
    ) -> dict[str, Any]:
        assert self.shell is not None
        number = self.shell.execution_count - REMEMBERED_CELLS
        for name in (f"_i{number}", f"_{number}"):
            value = self.shell.user_ns_hidden.pop(name, self)
            if self.shell.user_ns.get(name) is value:
                del self.shell.user_ns[name]
        if (history := self.shell.history_manager) is not None:
            for outputs in (history.output_hist, history.output_hist_reprs, history.outputs):
                outputs.pop(number, None)
        return await super().do_execute(cell_meta=cell_meta, **request)

    def _publish_status(self, *_: Any, **__: Any) -> None:
        pass

    def _publish_execute_input(self, *_: Any, **__: Any) -> None:
        pass


class TextBars(MetaPathFinder, Loader):
    """Makes tqdm draw text. In any ipykernel it would draw a widget, which no agent can see."""

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        is_for_widgets = fullname in ("tqdm.autonotebook", "tqdm.notebook")
        return ModuleSpec(fullname, self) if is_for_widgets else None

    def exec_module(self, module: ModuleType) -> None:
        text = import_module("tqdm.std")
        vars(module).update(
            tqdm=text.tqdm, trange=text.trange, tqdm_notebook=text.tqdm, tnrange=text.trange
        )
