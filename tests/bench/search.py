"""Scores search_tools on labelled sets, and times it: `python -m tests.bench.search FOLDER`.

A set is a JSON file: {"tools": [{"server", "name", "description"}], "queries": [{"query",
"expected": ["server/name"], "kind"?}]}. A hit at k has an expected tool among the first k.
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from itertools import cycle, islice
from pathlib import Path

from hermes_host import Host
from hermes_host.tools.servers.base import RawListing


class Listed:
    """Stands for a connection, so that 70 servers need no process."""

    changes, is_open = 0, True

    def __init__(self, tools):
        self._tools = tools

    async def opened(self):
        pass

    async def raw_listing(self):
        return RawListing(self._tools)

    def close(self):
        return asyncio.ensure_future(asyncio.sleep(0))


@asynccontextmanager
async def host_with(tools, model, folder):
    by_server = defaultdict(list)
    for tool in tools:
        by_server[tool["server"]].append({"inputSchema": {"type": "object"}, **tool})

    async def connect(endpoint):
        return Listed(by_server[endpoint.name])

    settings = {"expose_mcp_tools": True, "state_dir": folder, "catalog_max_age": 3600}
    settings |= {"search": {"model": model}, "grants": {"allow": ["*"]}}
    servers = {name: {"command": "unused"} for name in by_server}
    host = Host({"mcp_servers": servers, "code_execution": settings}, lazy=True)
    host.catalog.connect = connect
    async with host:
        await host.context.discovery.wait_for_vectors()
        assert not host.warnings(), host.warnings()
        yield host


async def scores(host, queries):
    named = {row.name: f"{row.server}/{row.tool}" for row in await host.tools()}
    hits = defaultdict(list)
    for each in queries:
        rows = await host.search_tools(each["query"], 5)
        found = [named.get(row["name"]) in each["expected"] for row in rows[:5]]
        hits[each.get("kind", "")].append((any(found[:1]), any(found)))
    return hits


async def timing(tools, queries, count, model, folder):
    many = [t | {"name": f"{t['name']}_{n}"} for n, t in enumerate(islice(cycle(tools), count))]
    figures = []
    for _ in range(2 if model else 1):  # The second finds its vectors kept.
        started = time.perf_counter()
        async with host_with(many, model, folder) as host:
            await host.search_tools("first")
            figures.append(f"{time.perf_counter() - started:.1f} s")
            seconds = []
            for each in queries[:100]:
                started = time.perf_counter()
                await host.search_tools(each["query"])
                seconds.append(time.perf_counter() - started)
    return f"ready in {', then '.join(figures)}; a query {statistics.median(seconds) * 1000:.0f} ms"


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", help="as for code_execution.search.model")
    parser.add_argument("--tools", type=int, default=10_000, help="how many to time it on, or 0")
    options = parser.parse_args()
    sets = {p.stem: json.loads(p.read_bytes()) for p in sorted(options.folder.glob("*.json"))}
    if not sets:
        parser.error(f"{options.folder} has no .json file")
    with tempfile.TemporaryDirectory() as folder:
        for model in dict.fromkeys([None, options.model]):
            print(model or "Words alone")
            for name, each in sets.items():
                async with host_with(each["tools"], model, folder) as host:
                    for kind, hits in (await scores(host, each["queries"])).items():
                        one, five = map(statistics.mean, zip(*hits, strict=True))
                        print(f"  {f'{name} {kind}':24}{len(hits):6} queries  {one:.3f}/{five:.3f}")
            if options.tools:
                largest = max(sets.values(), key=lambda each: len(each["tools"]))
                taken = await timing(
                    largest["tools"], largest["queries"], options.tools, model, folder
                )
                print(f"  {options.tools:,} tools: {taken}")


if __name__ == "__main__":
    asyncio.run(main())
