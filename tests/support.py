"""A host with a config file and servers that a test can change while it runs."""

import ast
import asyncio
import json
import re
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
from click.testing import CliRunner

from hermes_host import Host
from hermes_host.cells.guest import GuestCell, guest_request
from hermes_host.frontends import cli
from hermes_kernel.errors import ToolError
from tests.servers.handle import RawServer, write_atomically

PROGRAM = str(Path(sys.executable).with_name("hermes-kernel"))

# For cells. `attempt` gives a call's value or the reason that it failed. `raw_call` does the same
# with a socket and a message of its own, as code that avoids the stubs would.
PRELUDE = """
import hermes_tools
from hermes_tools import call, tools, ToolError

def attempt(function, /, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except ToolError as error:
        return getattr(error, "reason", type(error).__name__)

def raw_send(*frames):
    import msgpack, zmq
    from hermes_kernel.channel import rpc
    with zmq.Context.instance().socket(zmq.DEALER) as socket:
        socket.linger = 0
        socket.connect(rpc.host.endpoint)
        socket.send_multipart(frames)
        return msgpack.unpackb(socket.recv()[8:])

def raw_call(target, arguments=None, **fields):
    import msgpack
    from hermes_kernel.channel import tickets
    body = {"op": "call", "ticket": tickets.current.get(), "target": target}
    reply = raw_send(b"12345678" + msgpack.packb({**body, "arguments": arguments or {}, **fields}))
    return "sent" if "ok" in reply else reply["error"].get("reason", reply["error"]["kind"])
"""


def writing(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


def reading(name, **fields):
    return writing(name, annotations={"readOnlyHint": True}, **fields)


def text_reply(*texts, **fields):
    return {"content": [{"type": "text", "text": text} for text in texts], **fields}


async def until(condition, seconds=30):
    """Wait for something in another process, which offers no event to wait on."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.01)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def until_gone(processes, seconds=30):
    """Wait for these processes, or process ids, to end. There must be some."""
    pids = [getattr(process, "pid", process) for process in processes]
    assert pids, "there was no process to wait for"
    await until(lambda: all(map(is_gone, pids)), seconds)


def mentions(text, *parts):
    """Whether a message has each of these as whole words, in any order and with any wording.

    Use it for the culprit and the setting to change, and not for our own sentences.
    """
    return all(re.search(rf"(?<!\w){re.escape(str(part))}(?!\w)", str(text)) for part in parts)


def numbers(text):
    """The whole numbers in a message, in order."""
    return [int(each.replace(",", "")) for each in re.findall(r"\b\d+(?:,\d{3})*\b", str(text))]


def seen_by_a_cell_as(pid):
    """The live process that has this id inside its sandbox, or None. For one kernel at a time."""
    for process in psutil.Process().children(recursive=True):
        with suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            if re.search(rf"^NSpid:.*\t{pid}$", status, re.M) and not is_gone(process.pid):
                return process
    return None


def run_program(*arguments, **options):
    return subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=90, **options
    )


def run_in_process(*arguments):
    """Like `run_program` and a second quicker, for a plain test of what a command prints."""
    done = CliRunner().invoke(cli.main, list(map(str, arguments)), catch_exceptions=False)
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


class CellWithNoKernel:
    """For what the host decides alone. Its calls take the road that a kernel's do."""

    def __init__(self, guest):
        self.guest = guest
        self.error = None
        """That of the latest call to fail."""

    async def attempt(self, target, /, **arguments):
        """As `raw_call` in PRELUDE: "sent", or the reason that it failed."""
        return await self._call(target, arguments, None)

    async def _call(self, target, arguments, place):
        try:
            fields = {"target": target, "arguments": arguments, "place": place}
            await self.guest.handle({"op": "call", **fields})
        except ToolError as error:
            self.error = error
            return getattr(error, "reason", type(error).__name__)
        return "sent"

    async def map(self, target, items, stops=False, order=None, sent=None):
        """As a stub's `.map`, all at once. `sent` are the arguments, if not those announced."""
        number = None
        if await self.guest.handle({"op": "afford", "target": target, "count": len(items)}):
            announcement = {"op": "announce", "target": target, "calls": items, "stops": stops}
            number = await self.guest.handle(announcement)
        order, sent = order or range(len(items)), sent or items
        calls = [
            self._call(target, sent[n], None if number is None else [number, n]) for n in order
        ]
        return [
            outcome for _, outcome in sorted(zip(order, await asyncio.gather(*calls), strict=True))
        ]


class Rig:
    """Starts its host on first use. Every tool is exposed unless `configure` says otherwise."""

    def __init__(self, folder):
        self.folder = folder
        self.workspace = folder / "workspace"
        self.workspace.mkdir()
        self.path = folder / "config.json"
        self.servers = {}
        self.settings = {"expose_mcp_tools": True, "workspace": str(self.workspace)}
        self.settings["spare_kernel"] = (
            False  # It would cost most tests a kernel that they never use.
        )
        self._raw_servers = []
        self._host = None
        self._session = None
        self.save()

    def save(self):
        config = {"mcp_servers": self.servers, "code_execution": self.settings}
        write_atomically(self.path, json.dumps(config))

    def configure(self, **settings):
        self.settings |= settings
        self.save()

    def configure_server(self, name="s", **entry):
        self.servers[name] = self.servers.get(name, {}) | entry
        self.save()

    def add_server(self, name="s", tools=None, **state):
        """By default with `f`, which is read-only, and `w`, which is not."""
        tools = [reading("f"), writing("w")] if tools is None else tools
        server = RawServer(self.folder / "servers" / str(len(self.servers)), tools=tools, **state)
        self._raw_servers.append(server)
        self.configure_server(name, **server.entry)
        return server

    async def host(self):
        if self._host is None:
            self._host = Host(self.path)
            await self._host.start()
        return self._host

    async def be_a_person(self):
        self._host = Host(self.path, for_a_person=True)
        await self._host.start()

    async def session(self):
        if self._session is None:
            self._session = await (await self.host()).session()
        return self._session

    async def run(self, code, **options):
        return await (await self.session()).execute(code, **options)

    async def value(self, code, **options):
        """The last expression of a cell that must succeed, and may use PRELUDE's names."""
        result = await self.run(f"exec({PRELUDE!r})\n{code}", **options)
        assert result.status == "success", result.error
        return result.result and ast.literal_eval(result.result)

    @asynccontextmanager
    async def cell(self, **fields):
        guest = GuestCell((await self.host()).context, guest_request("", **fields))
        try:
            yield CellWithNoKernel(guest)
        finally:
            await guest.close()

    async def attempts(self, *targets, **fields):
        """The outcomes of calls with no arguments, in one cell with no kernel."""
        async with self.cell(**fields) as cell:
            return tuple([await cell.attempt(target) for target in targets])

    async def close(self):
        if self._host is not None:
            await self._host.close()
        self.close_servers()

    def close_servers(self):
        while self._raw_servers:
            self._raw_servers.pop().close()
