"""Moves snapshots and single values between a kernel and the host."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Iterator
from contextlib import aclosing, closing
from itertools import count, islice
from pathlib import Path
from typing import Any

from hermes_host.errors import HostError
from hermes_host.kernels.connection import KernelConnection, KernelError
from hermes_host.kernels.request import Reply
from hermes_host.storage.quota import QuotaFolder
from hermes_host.storage.snapshots import Header, Saved, Saving
from hermes_kernel.codec import variables as codec
from hermes_kernel.codec.errors import UnsupportedValue
from hermes_kernel.text import clip

SNAPSHOT_SECONDS = 120.0
_LOOK_SECONDS = 0.5
_MAX_SKIPPED = 200
_OPEN_CHUNKS = 3
# The index, beyond the variables themselves.
_INDEX_BYTES = 16 * 1024 * 1024


async def save(
    kernel: KernelConnection, folder: QuotaFolder, path: Path, max_size: int, reason: str
) -> Header:
    """Raises HostError, and then leaves any earlier file at `path` as it was."""
    theirs = f"{kernel.scratch}/.snapshot"
    reply = await _perform(kernel, {"action": "save", "path": theirs, "max_size": max_size})
    if type(size := reply.get("size")) is not int or not 0 < size <= max_size + _INDEX_BYTES:
        raise KernelError("the kernel announced a size that cannot be")
    header = Header(python_of(kernel), size, _skipped(reply), kernel.execution_count, reason)
    with closing(await asyncio.to_thread(Saving, folder, path, header)) as saving:
        async for chunk in kernel.read_file(theirs, size):
            await asyncio.to_thread(saving.write, chunk)
        await asyncio.to_thread(saving.commit)
    return header


async def load(kernel: KernelConnection, saved: Saved) -> dict[str, str]:
    """Returns the variables that are missing, each with why. Raises HostError with a clause."""
    check_interpreter(kernel, saved)
    theirs = f"{kernel.scratch}/.snapshot"
    await kernel.write_file(theirs, saved.chunks(), remove=[])
    reply = await _perform(kernel, {"action": "load", "path": theirs})
    kernel.execution_count = saved.header.execution_count
    return saved.header.skipped | _skipped(reply)


async def give(kernel: KernelConnection, inputs: codec.Encoded) -> None:
    """Set all of these variables, or none. Raises HostError with a clause."""

    def requests() -> Iterator[Awaitable[bytes]]:
        offset = 0
        for chunk in inputs.chunks():
            yield kernel.exchange_chunk({"offset": offset, "size": inputs.size}, chunk)
            offset += len(chunk)

    async with aclosing(_overlapped(requests())) as answers:
        async for _ in answers:
            pass
    await _perform(kernel, {"action": "set"})


async def fetch(kernel: KernelConnection, name: str, max_size: int) -> dict[str, Any]:
    """The variable by its name, if there is one. Raises HostError with a clause."""
    this = {"fetch": secrets.token_hex(8)}
    reply = await _perform(kernel, {"action": "get", "name": name, "max_size": max_size, **this})
    if type(size := reply.get("size")) is not int or not 0 < size <= max_size:
        raise KernelError("the kernel announced a size that cannot be")
    data, end, deadline = codec.allocate(size), 0, time.monotonic() + SNAPSHOT_SECONDS
    async with aclosing(_overlapped(kernel.exchange_chunk(this) for _ in count())) as chunks:
        # The last request finds nothing, and so has the kernel let go of the value.
        while chunk := await anext(chunks):
            if end + len(chunk) > size or time.monotonic() > deadline:
                raise KernelError("the kernel did not send what it had announced")
            data[end : (end := end + len(chunk))] = chunk
    if end < size:  # The rest would be read as zeros.
        raise KernelError("the kernel sent less than it had announced")
    try:
        return await asyncio.to_thread(codec.decode, data)
    except UnsupportedValue as error:
        raise KernelError(clip(str(error), 300)) from None


async def _overlapped(requests: Iterator[Awaitable[bytes]]) -> AsyncGenerator[bytes]:
    """The answers in order, with a few requests open, so that both processes copy at once."""
    waiting = deque(map(asyncio.ensure_future, islice(requests, _OPEN_CHUNKS)))
    try:
        while waiting:
            answer = await waiting.popleft()
            waiting += map(asyncio.ensure_future, islice(requests, 1))
            yield answer
    finally:
        for request in waiting:
            request.cancel()
        await asyncio.gather(*waiting, return_exceptions=True)


def python_of(kernel: KernelConnection) -> str:
    return ".".join(kernel.namespace.python.split(".")[:2])[:20]


def check_interpreter(kernel: KernelConnection, saved: Saved) -> None:
    if saved.header.python != (ours := python_of(kernel)):
        raise HostError(f"it was made by Python {saved.header.python}, and cells run on {ours}")


async def _perform(kernel: KernelConnection, task: dict[str, Any]) -> Reply:
    with closing(kernel.send_task(task)) as request:
        deadline = time.monotonic() + SNAPSHOT_SECONDS
        while not await request.ends_before(timeout=min(SNAPSHOT_SECONDS, _LOOK_SECONDS)):
            if time.monotonic() >= deadline:
                await request.stop()
                raise KernelError(f"it took over {SNAPSHOT_SECONDS:g} s")
            if not await kernel.answers() and not await request.ends_before(timeout=0):
                await kernel.stop(grace=0)
                raise KernelError("the kernel was frozen")
    if (reply := request.reply) is None:
        raise KernelError("the kernel died meanwhile")
    if reply.get("status") != "ok":
        raise KernelError(clip(str(reply.get("evalue")), 500))
    return reply


def _skipped(reply: Reply) -> dict[str, str]:
    found = skipped if isinstance(skipped := reply.get("skipped"), dict) else {}
    named = {clip(k, 100): clip(str(v), 200) for k, v in islice(found.items(), _MAX_SKIPPED)}
    rest = len(found) - len(named)
    return named | ({f"and {rest} more": "not listed"} if rest else {})
