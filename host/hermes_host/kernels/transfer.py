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
from hermes_host.kernels.request import KernelRequest, Reply
from hermes_host.storage.quota import QuotaFolder
from hermes_host.storage.snapshots import Header, Saved, Saving
from hermes_kernel.codec import variables as codec
from hermes_kernel.codec.errors import UnsupportedValue
from hermes_kernel.text import clip

SNAPSHOT_SECONDS = 120.0
_LOOK_SECONDS = 0.5
_MAX_SKIPPED = 200
_OPEN_CHUNKS = 3
# A snapshot may exceed `max_size` by this much, for its index.
_INDEX_BYTES = 16 * 1024 * 1024


async def save(
    kernel: KernelConnection,
    folder: QuotaFolder,
    path: Path,
    max_size: int,
    reason: str,
    session: str | None,
) -> Header:
    """Save the kernel's variables as a snapshot at `path`.

    Raises HostError, and then leaves any earlier file at `path` as it was.
    """
    theirs = f"{kernel.scratch}/.snapshot"
    reply = await _perform(kernel, {"action": "save", "path": theirs, "max_size": max_size})
    size = _announced_size(reply, max_size + _INDEX_BYTES)
    count = kernel.execution_count
    header = Header(python_of(kernel), size, _skipped(reply), count, reason, session)
    with closing(await asyncio.to_thread(Saving, folder, path, header)) as saving:
        async for chunk in kernel.read_file(theirs, size):
            await asyncio.to_thread(saving.write, chunk)
        await asyncio.to_thread(saving.commit)
    return header


async def load(kernel: KernelConnection, saved: Saved) -> dict[str, str]:
    """Load a snapshot, and return the variables that are missing, each with the reason.

    Raises HostError, whose message is a clause.
    """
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
    """Return `{name: value}` for a variable, if it exists. Raises HostError with a clause."""
    this = {"fetch": secrets.token_hex(8)}
    reply = await _perform(kernel, {"action": "get", "name": name, "max_size": max_size, **this})
    size = _announced_size(reply, max_size)
    data = codec.allocate(size)
    end = 0
    deadline = time.monotonic() + SNAPSHOT_SECONDS
    async with aclosing(_overlapped(kernel.exchange_chunk(this) for _ in count())) as chunks:
        # The last request gets an empty chunk, and makes the kernel release the value.
        while chunk := await anext(chunks):
            if end + len(chunk) > size or time.monotonic() > deadline:
                raise KernelError("the kernel did not send what it had announced")
            data[end : end + len(chunk)] = chunk
            end += len(chunk)
    if end < size:  # The rest would be read as zeros.
        raise KernelError("the kernel sent less than it had announced")
    try:
        return await asyncio.to_thread(codec.decode, data)
    except UnsupportedValue as error:
        raise KernelError(clip(str(error), 300)) from None


async def _overlapped(requests: Iterator[Awaitable[bytes]]) -> AsyncGenerator[bytes]:
    """Yield the answers in order, keeping a few requests open so both processes copy at once."""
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
    """Return the major and minor version of the kernel's Python, such as `3.11`."""
    return ".".join(kernel.namespace.python.split(".")[:2])[:20]


def check_interpreter(kernel: KernelConnection, saved: Saved) -> None:
    """Raise HostError if another version of Python made the snapshot."""
    if saved.header.python != (ours := python_of(kernel)):
        raise HostError(f"it was made by Python {saved.header.python}, and cells run on {ours}")


async def _perform(kernel: KernelConnection, task: dict[str, Any]) -> Reply:
    """Run a task in the kernel and return its reply. Cancelling this interrupts the task."""
    with closing(kernel.send_task(task)) as request:
        try:
            await _wait_for_the_end(kernel, request)
        except asyncio.CancelledError:
            await request.interrupt()  # `stop` might kill the kernel, and its variables with it.
            raise
    if (reply := request.reply) is None:
        raise KernelError("the kernel died meanwhile")
    if reply.get("status") != "ok":
        raise KernelError(clip(str(reply.get("evalue")), 500))
    return reply


async def _wait_for_the_end(kernel: KernelConnection, request: KernelRequest) -> None:
    """Raises KernelError if the task takes too long. A frozen kernel is killed."""
    deadline = time.monotonic() + SNAPSHOT_SECONDS
    while not await request.ends_before(timeout=min(SNAPSHOT_SECONDS, _LOOK_SECONDS)):
        if time.monotonic() >= deadline:
            await request.stop()
            raise KernelError(f"it took over {SNAPSHOT_SECONDS:g} s")
        if not await kernel.answers() and not await request.ends_before(timeout=0):
            await kernel.stop(grace=0)
            raise KernelError("the kernel was frozen")


def _announced_size(reply: Reply, limit: int) -> int:
    size = reply.get("size")
    if type(size) is not int or not 0 < size <= limit:
        raise KernelError("the kernel announced an invalid size")
    return size


def _skipped(reply: Reply) -> dict[str, str]:
    skipped = reply.get("skipped")
    found = skipped if isinstance(skipped, dict) else {}
    named = {clip(k, 100): clip(str(v), 200) for k, v in islice(found.items(), _MAX_SKIPPED)}
    rest = len(found) - len(named)
    return named | ({f"and {rest} more": "not listed"} if rest else {})
