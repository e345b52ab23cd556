"""What identities leave behind in a host, and what one that floods it costs another.

Usage: python -m tests.bench.identities [IDENTITIES [ROUNDS]]. It fails if a target is missed.
"""

import asyncio
import gc
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager

import psutil

from hermes_host import Host

WARM_UP = 40
AT_ONCE = 4
# With two sessions a flood runs the most cells. With eight, it also keeps starting kernels.
FLOODING_SESSIONS = (2, 8)
CELLS_PER_SAMPLE = 30
PAUSE_SECONDS = 0.1


@asynccontextmanager
async def new_host(**settings):
    with tempfile.TemporaryDirectory() as folder:
        settings |= {"state_dir": folder, "spare_kernel": False}
        async with Host({"code_execution": settings}) as host:
            yield host


async def come_and_go(host, numbers):
    """Half the sessions have a name. All are saved to make room for others, or when they close."""

    async def visit():
        for number in left:
            name = "main" if number % 2 else None
            async with await host.session(name, identity=f"user-{number}") as session:
                result = await session.execute("x = 1")
                assert result.status == "success", result.error

    left = iter(numbers)
    await asyncio.gather(*(visit() for _ in range(AT_ONCE)))
    await host.history(limit=1)
    await asyncio.sleep(1)  # Sockets close on ZeroMQ's thread.
    gc.collect()
    return psutil.Process().num_fds(), psutil.Process().memory_info().rss / 1e6


async def what_is_left(count):
    async with new_host(max_session_kernels=AT_ONCE - 1) as host:
        warm_up = min(WARM_UP, count)
        before = await come_and_go(host, range(-warm_up, 0))
        started = time.monotonic()
        after = await come_and_go(host, range(count))
    print(f"{count:,} identities in {time.monotonic() - started:.0f} s, after {warm_up} to warm up")
    for what, first, last in zip(("descriptors", "RSS, MB"), before, after, strict=True):
        print(f"  {what:14}{first:8.1f} before {last:8.1f} after {last / first:6.2f} x")
    return all(last <= first * 1.1 for first, last in zip(before, after, strict=True))


async def empty_cell(session):
    """The median time in ms. The pauses let the cells fall at any point of the flood's."""
    samples = []
    for _ in range(CELLS_PER_SAMPLE):
        await asyncio.sleep(PAUSE_SECONDS)
        started = time.perf_counter()
        assert (await session.execute("pass")).status == "success"
        samples.append((time.perf_counter() - started) * 1000)
    return statistics.median(samples)


async def under_a_flood(sessions, rounds):
    async with new_host(history={"max_size": "1MiB"}) as host:
        quiet = await host.session(identity="quiet")
        await quiet.execute("pass")
        is_on, statuses = asyncio.Event(), []

        async def flood(session):
            while await is_on.wait():
                cells = [session.submit("print('x' * 40_000)") for _ in range(4)]
                for cell in cells:
                    statuses.append((await cell.result()).status)

        flooding = [await host.session(identity="flood") for _ in range(sessions)]
        await asyncio.gather(*(session.execute("pass") for session in flooding[:2]))
        floods = [asyncio.create_task(flood(session)) for session in flooding]
        usual, loaded = [], []
        for _ in range(rounds):
            usual.append(await empty_cell(quiet))
            is_on.set()
            await asyncio.sleep(1)
            loaded.append(await empty_cell(quiet))
            is_on.clear()
            while any(session.state == "busy" for session in flooding):
                await asyncio.sleep(PAUSE_SECONDS)
        for task in floods:
            task.cancel()
        kept = [len(await host.history(identity=who, limit=10**6)) for who in ("quiet", "flood")]
    assert set(statuses) == {"success"}
    flooded = len(statuses)
    ran = 1 + 2 * rounds * CELLS_PER_SAMPLE
    first, last = statistics.median(usual), statistics.median(loaded)
    print(f"{flooded:,} cells of 40 kB in {sessions} sessions of one identity; {kept[1]} were kept")
    print(
        f"  another's empty cell, ms {first:6.2f} alone {last:6.2f} flooded {last / first:6.2f} x"
    )
    print(f"  another's history: {kept[0]} of {ran} cells")
    return last < 2 * first and kept[0] == ran and kept[1] < flooded


async def main(identities=1000, rounds=3):
    floods = [await under_a_flood(sessions, rounds) for sessions in FLOODING_SESSIONS]
    return await what_is_left(identities) and all(floods)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(*map(int, sys.argv[1:]))))
