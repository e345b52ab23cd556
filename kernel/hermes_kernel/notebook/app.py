"""Starts the notebook's kernel."""

from typing import Any

import zmq
from traitlets import Type

from hermes_kernel.channel import wire
from hermes_kernel.ipython.app import HermesApp
from hermes_kernel.notebook import channel
from hermes_kernel.notebook.kernel import NotebookKernel


class NotebookApp(HermesApp):
    """The application for a notebook, with colours, an in-memory history and its own channel."""

    kernel_class = Type(NotebookKernel)

    def init_iopub(self, context: zmq.Context[Any]) -> None:
        channel.host.endpoint = self.endpoints[wire.NOTEBOOK_CHANNEL]
        self.iopub_socket = channel.IOPub()

    def init_kernel(self) -> None:
        self.session.check_pid = False  # The channel is safe to use after a fork.
        self.config.HistoryManager.enabled = True
        self.config.HistoryManager.hist_file = ":memory:"
        self.config.InteractiveShell.colors = "neutral"
        super().init_kernel()
