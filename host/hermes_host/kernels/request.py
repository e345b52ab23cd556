"""A request that runs code in a kernel, and the one way to stop it."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol

from hermes_host.kernels.rpc import RpcServer
from hermes_host.tasks import first_of

# A request gets this many interrupts, this far apart, before its kernel is killed.
INTERRUPTS = 3
INTERRUPT_INTERVAL_SECONDS = 1.0

Reply = dict[str, Any]


class Stoppable(Protocol):
    """A kernel, as its requests see it."""

    @property
    def exited(self) -> asyncio.Future[int]: ...

    @property
    def rpc_servers(self) -> Sequence[RpcServer]: ...

    async def interrupt(self, name: str) -> None: ...

    async def stop(self, grace: float) -> None: ...


class KernelRequest:
    """A request that has been sent to a kernel. Call `close` when done with it."""

    def __init__(
        self, kernel: Stoppable, reply: asyncio.Future[Reply], ticket: str, name: str | None = None
    ) -> None:
        """`name` identifies the request to the kernel when several requests share one ticket."""
        self._kernel = kernel
        self._reply = reply
        self._ticket = ticket
        self._name = name or ticket

    @property
    def reply(self) -> Reply | None:
        """The reply, or None if it has not come. It never comes if the kernel has died."""
        return self._reply.result() if self._reply.done() and not self._reply.cancelled() else None

    async def ends_before(self, *others: asyncio.Future[Any], timeout: float | None = None) -> bool:
        """Wait, and return whether the reply came or the kernel ended before any of `others`."""
        await first_of(self._reply, self._kernel.exited, *others, timeout=timeout)
        return self._reply.done() or self._kernel.exited.done()

    async def interrupt(self) -> None:
        # Answers to its open calls must not reach the code before the interrupt does: it would see
        # an ordinary ToolError, and might catch that and go on.
        for server in self._kernel.rpc_servers:
            server.hold_replies()
            server.cancel_all(self._ticket)
        try:
            await self._kernel.interrupt(self._name)
        finally:
            for server in self._kernel.rpc_servers:
                server.release_replies()

    async def stop(self) -> None:
        """Interrupt the request, and kill the kernel if that is not enough."""
        for _ in range(INTERRUPTS):
            await self.interrupt()
            if await self.ends_before(timeout=INTERRUPT_INTERVAL_SECONDS):
                break
        else:
            await self._kernel.stop(grace=0)
        await self.cancel_calls()

    async def cancel_calls(self) -> None:
        """Cancel the open tool calls, and wait briefly so that their records say how they ended."""
        servers = self._kernel.rpc_servers
        if calls := [call for server in servers for call in server.cancel_all(self._ticket)]:
            await asyncio.wait(calls, timeout=INTERRUPT_INTERVAL_SECONDS)

    def close(self) -> None:
        self._reply.cancel()
