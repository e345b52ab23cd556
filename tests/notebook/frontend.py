"""A Jupyter frontend for tests, which keeps all that it is sent."""

import asyncio
import re
from dataclasses import dataclass, field

from click.testing import CliRunner

from hermes_host.frontends.cli import main

PATIENCE = 60
CHANNELS = ("shell", "iopub", "stdin", "control")


def install(prefix, *options):
    result = CliRunner().invoke(main, ["install", "--prefix", str(prefix), *map(str, options)])
    assert result.exit_code == 0, result.output
    return result


@dataclass
class Exchange:
    """One request, and all that has come back for it."""

    id: str
    messages: list = field(default_factory=list)
    reply: dict | None = None
    is_idle: bool = False

    def of(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def stream(self, name):
        return "".join(content["text"] for content in self.of("stream") if content["name"] == name)

    @property
    def status(self):
        return self.reply["status"]

    @property
    def result(self):
        assert self.status == "ok", self.traceback
        return self.of("execute_result")[0]["data"]["text/plain"]

    @property
    def displays(self):
        return [content["data"] for content in self.of("display_data", "update_display_data")]

    @property
    def traceback(self):
        lines = [line for content in self.of("error") for line in content["traceback"]]
        return re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(lines))


class Frontend:
    def __init__(self, client):
        self.client = client
        self.exchanges = {}
        self._prompts = asyncio.Queue()
        self._news = asyncio.Condition()
        self._readers = []

    async def connect(self):
        self.client.start_channels(hb=False)
        await self.client.wait_for_ready(timeout=PATIENCE)
        return await self.start_reading()

    async def another_page(self, name, channels=CHANNELS):
        """A second frontend of the same kernel, as after a reload."""
        client = self.manager.client()
        client.session = client.session.clone()
        client.session.session = name
        return await Frontend(client).start_reading(channels)

    async def start_reading(self, channels=CHANNELS):
        """Without `connect`, for a kernel that is too busy to say that it is ready."""
        if not self.client.channels_running:
            self.client.start_channels(hb=False, stdin="stdin" in channels)
            await self.client.iopub_channel.get_msg(timeout=PATIENCE)
        for channel in channels:
            self.read(channel)
        return self

    def read(self, channel):
        """A channel's socket connects when it is first used."""
        self._readers.append(asyncio.create_task(self._read(channel)))

    async def close(self):
        for reader in self._readers:
            reader.cancel()
        await asyncio.gather(*self._readers, return_exceptions=True)
        self.client.stop_channels()

    def send(self, kind, content, *, channel="shell", metadata=None, subshell=None):
        message = self.client.session.msg(kind, content, metadata=metadata)
        if subshell:
            message["header"]["subshell_id"] = subshell
        getattr(self.client, f"{channel}_channel").send(message)
        exchange = self.exchanges[message["msg_id"]] = Exchange(message["msg_id"])
        if kind in ("comm_open", "comm_msg"):
            exchange.reply = {}
        return exchange

    def start(self, code, *, metadata=None, subshell=None, **content):
        content = {"code": code, "silent": False, "allow_stdin": True, **content}
        return self.send("execute_request", content, metadata=metadata, subshell=subshell)

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE), self._news:
            await self._news.wait_for(condition)

    async def finish(self, exchange):
        await self.until(lambda: exchange.is_idle and exchange.reply is not None)
        return exchange

    async def run(self, code, **options):
        return await self.finish(self.start(code, **options))

    async def ask(self, kind, channel="shell", **content):
        return (await self.finish(self.send(f"{kind}_request", content, channel=channel))).reply

    async def prompt(self):
        return await asyncio.wait_for(self._prompts.get(), PATIENCE)

    def answer(self, value, prompt=None):
        """JupyterLab names the prompt that it answers, and terminals do not."""
        message = self.client.session.msg("input_reply", {"value": value}, parent=prompt)
        self.client.stdin_channel.send(message)
        return message["msg_id"]

    async def _read(self, channel):
        while True:
            message = await getattr(self.client, f"{channel}_channel").get_msg()
            exchange = self.exchanges.get(message["parent_header"].get("msg_id"), Exchange(""))
            if channel == "stdin":
                self._prompts.put_nowait(message)
            elif channel != "iopub":
                exchange.reply = message["content"]
            else:
                exchange.messages.append(message)
                exchange.is_idle |= message["content"].get("execution_state") == "idle"
            async with self._news:
                self._news.notify_all()
