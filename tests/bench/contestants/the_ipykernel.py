"""Stock ipykernel through jupyter_client."""

import asyncio

from harness import CELLS, SESSIONS, pss, serve, timed
from jupyter_client.manager import AsyncKernelManager


async def start():
    """Without `wait_for_ready`, whose pauses would flatter us."""
    manager = AsyncKernelManager()
    await manager.start_kernel()
    (client := manager.client()).start_channels()
    await client.execute("pass", reply=True)
    return manager, client


async def stop(manager, client):
    client.stop_channels()
    await manager.shutdown_kernel(now=True)


async def sessions(count):
    """Only the starts are timed."""
    total, started = 0, []

    async def begin():
        started.append(await start())

    for _ in range(count):
        total += (await timed(begin))[0]
        await stop(*started.pop())
    return [total]


async def main():
    manager, client = await start()

    async def memory():
        other = await start()
        try:
            return pss(other[0].provisioner.pid)
        finally:
            await stop(*other)

    await serve(
        {
            "cell": lambda: timed(lambda: client.execute_interactive("pass"), CELLS),
            "session": lambda: sessions(1),
            "sessions": lambda: sessions(SESSIONS),
            "memory": memory,
        }
    )
    await stop(manager, client)


asyncio.run(main())
