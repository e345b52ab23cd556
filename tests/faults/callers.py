"""The callers: each runs one session's cells, and writes down what it was told."""

import asyncio
import json
import random
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hermes_host import HostError, SessionError
from tests.faults.chaos import IDLE_SECONDS, SERVERS
from tests.faults.evidence import is_of_the_other_host
from tests.faults.history import call_id_in
from tests.faults.workspace_files import WorkspaceFiles, folder_of, tier_of

LIBRARY = Path(__file__).with_name("in_kernel.py").read_text()
# Longer than all the host's own deadlines for one cell together.
PATIENCE_SECONDS = 300
FORMS = {"in_a_row": 12, "in_threads": 2, "await in_tasks": 3, "in_a_batch": 2, "after_the_cell": 1}
TOOLS = {"read": 4, "flip": 4, "write": 3, "wipe": 1}
EXTRAS = [
    *[{}] * 40,
    *[{"delay": 0.02}, {"delay": 0.2}, {"size": 200_000}] * 2,
    *[{"fails": True}, {"rounds": 2}, {"rounds": 2}, {"rounds": 4}],
]
# How long a server that dies between two rounds cannot start again, in seconds.
DEATHS = [{"rounds": 2, "dies": seconds} for seconds in (0.001, 0.5)]
ANSWERS = {"call": 4, "batch": 6, "cell": 4, "no": 4, "none": 4, "always": 6, "always_any": 1}
ENDINGS = {
    "": 950,
    "1 / 0": 20,
    "print('flood ' * 20_000)": 8,
    "import hermes_tools\nhermes_tools.artifact('a.txt', 'x' * 50_000)": 8,
    "import hermes_tools\n(hermes_tools.OUT / 'a.txt').write_text('x' * 50_000)": 8,
    "unsaveable = (n for n in range(3))": 4,
    "time.sleep(60)": 8,
    "os._exit(3)": 2,
    "threading.Timer(0.003, os._exit, [3]).start()": 2,
}


def pick(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]


class Caller:
    def __init__(self, host, index, seed, log, folder, first_number=0):
        self._host, self._log = host, log
        self._chance = random.Random(f"{seed} caller {index}")
        self._tag = f"s{index}"
        self._name = self._tag if index % 2 else None
        self._session = None
        self._number = first_number
        self._files = WorkspaceFiles(folder, log)
        self._options = {"approve": self._approve}
        if index % 3 == 1 and index < 1000:
            own = {"deny": self._chance.choice(["a/write", "b/read", "d/flip"]), "budget": 4}
            policy = {"max_tool_calls": own["budget"], "grants": {"deny": [own["deny"]]}}
            self._options |= {"identity": self._tag, "policy": policy}
            self._options["workspace"] = folder / "work/writable"
            log("own policy", session=self._tag, **own)

    async def _approve(self, question):
        chance = random.Random(_id_of(question.arguments))
        await asyncio.sleep(chance.choice([0, 0, 0.02]))
        answer = pick(chance, ANSWERS)
        calls = (
            question.batch if answer in ("batch", "always", "always_any") else [question.arguments]
        )
        facts = {"answer": answer, "offers": list(question.remembers), "ids": [*map(_id_of, calls)]}
        facts["tiers"] = [c["tier"] if "tier" in c else tier_of(c["path"]) for c in calls]
        self._log("answer", at=time.monotonic(), tool=f"{question.server}/{question.tool}", **facts)
        return answer

    async def plain_cell(self, **marks):
        """Tries every tool once. With no fault under way, it must succeed."""
        calls = [(server, tool, {"tier": 0}) for server in SERVERS for tool in ("wipe", "read")]
        await self._cell("in_a_row", calls, "", None, **marks)

    async def any_cell(self):
        chance = self._chance
        await self._between_cells(chance.random())
        form, count = pick(chance, FORMS), chance.choice([1, 2, 2, 3, 4, 5, 14])
        # A session that has a workspace of its own writes it without the gate.
        may_write_files = form != "in_a_batch" and "workspace" not in self._options
        calls = [_any_call(chance, may_write_files) for _ in range(count)]
        if form == "in_a_batch":
            calls = [(*calls[0][:2], more) for _, _, more in calls]
        cancel_after = chance.expovariate(10) if chance.random() < 0.05 else None
        parks = cancel_after is None and chance.random() < 0.15
        await self._cell(form, calls, pick(chance, ENDINGS), cancel_after, parks=parks)

    async def _between_cells(self, luck):
        if luck < 0.004:
            await asyncio.sleep(IDLE_SECONDS + 0.5)
        elif luck < 0.006 and self._session:
            await self._step("snapshot and restore", self._go_back())
        elif luck < 0.010 and self._name and self._session:
            await self._step("close and resume", self._session.close())
            self._session = None

    async def _open(self):
        while True:
            with suppress(SessionError):  # A lock cannot be made on a full disk.
                return await self._host.session(self._name, **self._options)
            await asyncio.sleep(0.5)

    async def _parked(self, code, **options):
        """As a client does whose requests end before the cell."""
        cell, output = self._session.submit(code, **options), ""
        while (result := await cell.wait(0.02)).status == "running":
            output += result.output
        return replace(result, output=output + result.output)

    async def _go_back(self):
        with suppress(HostError):  # The disk may be full, or the kernel be killed.
            await self._session.restore(await self._session.snapshot())

    async def _step(self, name, work):
        self._log("step", session=self._tag, name=name, **await _outcome(asyncio.create_task(work)))

    async def _cell(self, form, calls, ending, cancel_after, **marks):
        self._number += 1
        cell = f"{self._tag}.{self._number}"
        calls = [(f"{cell}.{n}", *call) for n, call in enumerate(calls)]
        files = {}
        for call_id, server, _, more in calls:
            if server == "host":
                more["path"] = path = f"{folder_of(more['tier'])}/{call_id}"
                files[path] = self._chance.random() < 0.5 and self._files.put_an_old_one(path)
        # A function that `exec` makes would have no source, which no cell's function lacks.
        library = "".join(f"    {line}\n" for line in LIBRARY.splitlines())
        code = (
            f"if 'after_the_cell' not in globals():\n{library}"
            f"begin({self._tag!r}, {self._number})\n{form}({calls})\n{ending}"
        )
        self._session = self._session or await self._open()
        sent_at = time.monotonic()
        timeout = 1 if "sleep" in ending else None
        planned = [{"id": i, "server": s, "tool": t, "tier": m["tier"]} for i, s, t, m in calls]
        self._log("sent", session=self._tag, number=self._number, sent_at=sent_at, calls=planned)
        run = self._parked if marks.get("parks") else self._session.execute
        task = asyncio.create_task(run(code, timeout=timeout, label=cell))
        if cancel_after is not None:
            await asyncio.wait([task], timeout=cancel_after)
            task.cancel()
        facts = await _outcome(task)
        if not facts:
            facts = _what_was_told(task.result())
        marks["may_raise"] = ending == "1 / 0" or "hermes_tools" in ending
        times = {"sent_at": sent_at, "ended_at": time.monotonic()}
        self._log("cell", session=self._tag, number=self._number, **times, **facts, **marks)
        if not is_of_the_other_host(cell):  # It could be killed between taking and logging.
            for path, had_an_old_one in files.items():
                self._files.take(path, had_an_old_one=had_an_old_one)


def _any_call(chance, may_write_files):
    tier = {"tier": chance.randrange(10)}
    if may_write_files and chance.random() < 0.1:
        return "host", "write_file", tier | {"size": chance.choice([0] * 6 + [10_000, 60_000])}
    extras = chance.choice(DEATHS if chance.random() < 0.01 else EXTRAS)
    return chance.choice(list(SERVERS)), pick(chance, TOOLS), tier | extras


def _id_of(arguments):
    return call_id_in(arguments.get("note") or arguments["path"])


async def _outcome(task):
    """Empty if the task gave its result."""
    await asyncio.wait([task], timeout=PATIENCE_SECONDS)
    if not task.done():
        task.cancel()
        return {"failure": f"no answer in {PATIENCE_SECONDS} s"}
    if task.cancelled():
        return {"status": "cancelled"}
    return {"failure": repr(task.exception())} if task.exception() else {}


def _what_was_told(result):
    told = []
    for line in result.output.splitlines():
        with suppress(ValueError):  # The cut in a long output may fall inside a line.
            told += [json.loads(line[1:])] if line.startswith("@") else []
    return {
        "status": result.status,
        "error_kind": result.error_kind,
        "error": result.error,
        "warning": result.warning,
        "state_reset": result.kernel.state_reset,
        "restored": result.kernel.restored,
        "told": told,
        "calls_made": result.tool_calls_made,
        "writes_sent": sum(
            n for outcomes in result.writes_sent.values() for n in outcomes.values()
        ),
        "records": [
            {"id": _id_of(c.arguments), "outcome": c.outcome, "sent": 1, "approval": c.approval}
            for c in result.calls
            if c.sent
        ],
    }
