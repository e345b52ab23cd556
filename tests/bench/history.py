"""How long a search takes in a history of 100,000 calls, beside one plain read of all of them."""

import asyncio
import json
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path

from hermes_host.config.models import History
from hermes_host.storage.history import database
from hermes_host.storage.history.reading import Filter, choices, find
from hermes_host.storage.history.writer import Writer

CALLS = 100_000
ROUNDS = 3


def midnight(days_ago):
    return datetime.fromisoformat(str(date.today() - timedelta(days=days_ago))).timestamp()


async def record_cells(state_folder, *, cells, calls, days):
    """Fill a history, with cells that take turns among the days before today."""
    writer = Writer(state_folder, History())
    for number in range(cells):
        id = f"{number * 2654435761 % 2**32:08x}"
        started_at = midnight(1 + (number + 1) % days) + 43_200 - number / 10
        cell = {"id": id, "host": "gone", "started_at": started_at, "source": "mcp"}
        cell |= {"session": f"s{number % 300}", "folder": f"/projects/p{number % 5}"}
        cell |= {"label": f"Cell {number}", "language": "python", "status": "success"}
        writer.put(id, None, cell | {"code": "work()\n" * 50, "output": "done\n" * 200})
        for position in range(calls):
            server, tool = f"server{position % 3}", "write" if position % 2 else "read"
            arguments = {"body": "Some words. " * 20, "subject": f"Order {number}-{position}"}
            call = {"cell": id, "position": position, "name": f"mcp__{server}__{tool}"}
            call |= {"server": server, "tool": tool, "outcome": "ok", "sent": True}
            call |= {"may_write": tool == "write", "arguments": json.dumps(arguments)}
            writer.put(id, position, call)
        if number % 100 == 0:
            await writer.flush()
    await writer.close()


def milliseconds(work):
    """Processor time, which other load on the machine changes little. The file is in the cache."""
    samples = []
    for _ in range(ROUNDS):
        started = time.process_time()
        work()
        samples.append((time.process_time() - started) * 1000)
    return statistics.median(samples)


def read_all(folder):
    with closing(sqlite3.connect(folder / database.FILE_NAME)) as connection:
        assert len(connection.execute("SELECT * FROM calls").fetchall()) == CALLS


def measure(folder):
    yesterday = {"since": midnight(1), "until": midnight(0), "folder": "/projects/p4"}
    writes = {"tool": "server1", "calls": "written"}
    oldest = find(folder, Filter(until=midnight(27)), 10_000)[-2]["id"]
    searches = {
        "the newest": Filter(),
        "the oldest": Filter(before=oldest),
        "yesterday's writes, with text": Filter(**yesterday, **writes, arguments="order 139-"),
        "text in no call, at any date": Filter(arguments="nowhere"),
        "text in no cell's code": Filter(text="nowhere"),
    }
    plain = milliseconds(partial(read_all, folder))
    print(f"  {'a plain read of all calls':32}{plain:7.0f} ms")
    for name, wanted in searches.items():
        search = partial(find, folder, wanted, 50)
        taken = milliseconds(search)
        print(f"  {name:32}{taken:7.0f} ms {taken / plain:6.2f} x  {len(search())} found")
    print(f"  {'the choices for the filters':32}{milliseconds(partial(choices, [folder])):7.0f} ms")


if __name__ == "__main__":
    for calls in (4, 100):
        print(f"{CALLS // calls:,} cells of {calls} calls, over 28 days")
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(record_cells(Path(folder), cells=CALLS // calls, calls=calls, days=28))
            measure(Path(folder))
