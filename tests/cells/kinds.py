"""The four kinds of cell, behind one interface: `begin` some steps, `interrupt`, and `end`."""

import asyncio
import json
from contextlib import suppress

from jupyter_client import AsyncKernelClient

from hermes_host import End
from hermes_host.cells.guest import GuestCell, guest_request
from hermes_host.notebook.proxy import NotebookProxy
from hermes_host.notebook.sockets import CHANNELS, JupyterSockets
from hermes_kernel.errors import ToolError
from tests.notebook.frontend import Frontend
from tests.support import until


def step(code, **request):
    """What a kernel runs, and the request by which a program does the same."""
    return f"with suppress(ToolError): {code}", request


def calling(tool, **arguments):
    return step(f"call({tool!r}, {arguments})", op="call", target=tool, arguments=arguments)


def emitting(value):
    return step(f"emit({value!r})", op="emit", holder={"value": value})


def source(steps):
    imports = "from contextlib import suppress; from hermes_tools import ToolError, call, emit"
    return "\n".join([imports, *(code for code, _ in steps)])


class Kind:
    def __init__(self, host):
        self.host = host
        self.heard = []
        host.context.shared.observers.add(
            lambda cell_id, event: self.heard.append((cell_id, event))
        )

    async def open(self):
        return self

    async def run(self, *steps):
        await self.begin(*steps)
        return await self.end()

    async def end(self):
        """The result that observers are told."""
        await self._finish()
        await until(lambda: isinstance(self.heard[-1][1], End))
        return self.heard[-1][1].result


class SessionCell(Kind):
    async def open(self):
        self._session = await self.host.session()
        return self

    async def begin(self, *steps):
        self.heard.clear()
        self._handle = self._session.submit(source(steps))

    async def interrupt(self):
        self._handle.stop()

    async def _finish(self):
        await self._handle.wait()

    async def close(self):
        await self._session.close()


class NotebookCell(Kind):
    async def open(self):
        async def start_host():
            return self.host.context

        folder = self.host.context.shared.runtime.new_folder("j")
        connection = {"transport": "ipc", "ip": str(folder / "port"), "key": "a-key"}
        connection |= {f"{name}_port": number for number, name in enumerate(CHANNELS, 1)}
        (path := folder / "kernel.json").write_text(json.dumps(connection))
        self._proxy = NotebookProxy(JupyterSockets(connection), path, start_host)
        (client := AsyncKernelClient()).load_connection_file(str(path))
        self._frontend = await Frontend(client).connect()
        return self

    async def begin(self, *steps):
        self.heard.clear()
        self._exchange = self._frontend.start(source(steps))

    async def interrupt(self):
        await self._frontend.ask("interrupt", "control")

    async def _finish(self):
        await self._frontend.finish(self._exchange)

    async def close(self):
        await self._frontend.close()
        await self._proxy.close()


class WidgetCallback(NotebookCell):
    async def begin(self, *steps):
        made = await self._frontend.run(
            f"import comm; widget = comm.create_comm(target_name='w')\n"
            f"widget.on_msg(lambda _: exec({source(steps)!r}, {{}})); widget.comm_id"
        )
        self.heard.clear()
        click = {"comm_id": made.result.strip("'"), "data": {}}
        self._exchange = self._frontend.send("comm_msg", click)

    async def _finish(self):
        await super()._finish()
        await self._frontend.run("")  # The callbacks' cell ends when the next one begins.
        self.heard[:] = [pair for pair in self.heard if pair[0] == self.heard[0][0]]


class Program(Kind):
    async def begin(self, *steps):
        async def work():
            for _, request in steps:
                with suppress(ToolError):
                    await cell.handle(request)
            await cell.close()

        self.heard.clear()
        self._cell = cell = GuestCell(self.host.context, guest_request(source(steps)))
        self._work = asyncio.create_task(work())

    async def interrupt(self):
        await self._cell.close("KeyboardInterrupt()")

    async def _finish(self):
        await self._work

    async def close(self):
        pass
