"""A kernel at the far end of a link, as a session sees it."""

import asyncio
from collections.abc import Callable

from hermes_host.launchers.remote.route import Trip
from hermes_host.launchers.remote.stream import RelayStream
from hermes_host.processes.child import Lost
from hermes_host.tasks import first_of
from hermes_kernel.relay.frames import Kind

# Beyond the grace, for the relay to kill the kernel and say so.
_STOP_SECONDS = 4.0


class FarKernel:
    def __init__(self, stream: RelayStream, trip: Trip, redact: Callable[[str], str]) -> None:
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.drain_output = stream.drain_output
        self.pause_output = stream.pause_output
        self.resume_output = stream.resume_output
        self._stream, self._trip, self._redact = stream, trip, redact

    async def watch(self) -> None:
        """Returns once `exited` is set."""
        stream = self._stream
        await first_of(stream.status, stream.ended)
        if stream.status.done():
            self.exited.set_result(stream.status.result())
            return
        if (why := stream.ended.result()) is None:
            words = await self._trip.carrier.last_words()
            why = f"the link to {self._trip.name} dropped" + (f" ({words})" if words else "")
        self.exited.set_result(Lost(self._redact(why)))

    async def stop(self, grace: float) -> None:
        if not self.exited.done():
            self._stream.outlet.send(Kind.STOP, int(grace * 1000))
            try:
                await first_of(self.exited, timeout=grace + _STOP_SECONDS)
            finally:
                if not self._stream.status.done():
                    self._stream.close("its relay did not confirm that it had stopped")
            await first_of(self.exited)
