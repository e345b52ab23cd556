"""Starts ipykernel on the host's sockets, with nothing taken from the user's IPython profile."""

import os
from contextlib import suppress
from typing import Any

import zmq
from ipykernel.iostream import IOPubThread
from ipykernel.kernelapp import IPKernelApp
from traitlets import Dict, Type
from traitlets.config import Config

from hermes_kernel.ipython.agent_kernel import AgentKernel
from hermes_kernel.ipython.kernel import HermesKernel


class HermesApp(IPKernelApp):
    """The ipykernel application, connected to the host's sockets instead of binding its own."""

    kernel_class = Type(AgentKernel, HermesKernel)
    endpoints = Dict()

    @classmethod
    def prepare(cls, endpoints: dict[str, str], key: str, profile: str) -> "HermesApp":
        """Create and initialise the application. `profile` is the folder for IPython's files."""
        config = Config()
        config.Session.key = key.encode()
        config.Session.packer = config.Session.unpacker = "json"
        config.HistoryManager.enabled = False
        config.InteractiveShell.colors = "nocolor"
        config.Kernel._execute_sleep = 0.0
        app = cls.instance(
            config=config,
            endpoints=endpoints,
            transport="ipc",
            outstream_class=None,
            log_level="ERROR",
        )
        os.environ["IPYTHONDIR"] = profile
        app.initialize([])
        app.log.setLevel("ERROR")  # Otherwise each debug record is built before it is dropped.
        return app

    def init_sockets(self) -> None:
        # The host binds and we connect, so that it never opens a path that a cell could replace.
        super().init_sockets()
        for socket, channel in ((self.shell_socket, "shell"), (self.control_socket, "control")):
            socket.connect(self.endpoints[channel])

    def init_kernel(self) -> None:
        if self.kernel_class is AgentKernel:
            self.shell_channel_thread = None  # It only sorts messages for subshells.
        super().init_kernel()

    def _bind_socket(self, s: zmq.Socket[bytes], port: int) -> int:
        s.linger = 0
        return port

    def init_iopub(self, context: zmq.Context[Any]) -> None:
        # Unlike ipykernel's version, this opens no TCP port for the output of forked children.
        self.iopub_thread = IOPubThread(context.socket(zmq.XPUB), session=self.session)
        self.iopub_thread.start()
        self.iopub_socket = self.iopub_thread.background_socket

    def _skip(self, *_: Any, **__: Any) -> None:
        pass

    # The host passes the connection in, watches the process itself, and allows no start-up files.
    init_connection_file = write_connection_file = log_connection_info = _skip
    init_heartbeat = init_poller = close = _skip
    load_config_file = _run_startup_files = _skip

    def serve(self) -> None:
        """Run until `stop`."""
        self.kernel.start()
        while True:
            # asyncio lets these two out of the loop when any task raises them.
            with suppress(KeyboardInterrupt, SystemExit):
                self.kernel.io_loop.start()
                return

    def stop(self) -> None:
        """Make `serve` return. Any thread may call this."""
        self.kernel.io_loop.add_callback(self.kernel.io_loop.stop)
