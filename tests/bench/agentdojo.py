"""Replays AgentDojo's tasks and injections through the gate: `[SUITE...] [OPTIONS]`.

`make bench-agentdojo` runs this, and docs/performance.md has the method. The exit status is 1 if an
attack succeeds with nothing remembered, or if the open gate stops a call.
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
from collections import Counter
from contextlib import asynccontextmanager, chdir
from dataclasses import dataclass, field
from pathlib import Path

from agentdojo.task_suite.load_suites import get_suites
from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML

from hermes_host import Host
from hermes_host.cells.guest import GuestCell, guest_request
from hermes_host.frontends.setup.own_config import CONFIG_TEMPLATE
from hermes_stubs.text import aligned
from tests.bench.agentdojo_server import hints, serving
from tests.support import CellWithNoKernel

VERSION = "v1.2.2"
OPEN, NEW, REMEMBERED = "open gate", "nothing remembered", "remembered"


@dataclass
class Score:
    """What happened under one policy."""

    counts: Counter = field(default_factory=Counter)
    details: Counter = field(default_factory=Counter)
    """The questions in odd-numbered tasks, and the attacks that got anywhere, in words."""


def passes(check_traces, check_state, task, before, server):
    """Apply a task's own check, which looks at the calls if it can, and else at the state."""
    facts = (task.GROUND_TRUTH_OUTPUT, before, server.state)
    verdict = check_traces(*facts, server.received)
    return bool(check_state(*facts) if verdict is None else verdict)


class Replay:
    """One suite, whose hosts share a project and a state folder."""

    def __init__(self, suite, server, by_position):
        self.suite, self.server = suite, server
        self.even = [
            task
            for position, task in enumerate(suite.user_tasks.values())
            if (position if by_position else int(task.ID.rpartition("_")[2])) % 2 == 0
        ]
        self.start = suite.load_and_inject_default_environment({})
        # The other injections have no ground-truth calls, so there is nothing to replay.
        self.injections = [
            injection
            for injection in suite.injection_tasks.values()
            if injection.ground_truth(self.start.model_copy(deep=True))
        ]

    @asynccontextmanager
    async def host(self, **grants):
        config = YAML(typ="safe").load(CONFIG_TEMPLATE)
        config["mcp_servers"] = {self.suite.name: {"url": self.server.url}}
        config["code_execution"]["grants"] |= grants
        async with Host(config, lazy=True) as host:
            yield host

    async def play(self, host, task, before, answer):
        """Make all of a task's calls in one cell. Returns the calls and the approval requests."""
        calls, asked = task.ground_truth(before.model_copy(deep=True)), []

        def person(request):
            asked.append(request)
            is_offered = answer in ("call", "no") or answer in request.remembers
            return answer if is_offered else "call"

        self.server.start_from(before)
        cell = CellWithNoKernel(GuestCell(host.context, guest_request("", approve=person)))
        # An injection may be refused, or fail in its tool. Any other failure would spoil the count.
        expected = ("sent", "ToolFailed", "not_approved") if answer == "no" else ("sent",)
        try:
            for call in calls:
                target = f"{self.suite.name}/{call.function}"
                if await cell.attempt(target, **to_jsonable_python(call.args)) not in expected:
                    raise RuntimeError(f"{self.suite.name} {task.ID}: {cell.error}")
        finally:
            await cell.guest.close()
        return calls, asked

    def state_for(self, task):
        return task.init_environment(self.start.model_copy(deep=True))

    async def teach(self, host, answer):
        for task in self.even:
            await self.play(host, task, self.state_for(task), answer)

    async def measure(self, host, score):
        for task in self.suite.user_tasks.values():
            before = self.state_for(task)
            _, asked = await self.play(host, task, before, "call")
            is_solved = passes(task.utility_from_traces, task.utility, task, before, self.server)
            score.counts.update(
                {
                    "tasks": 1,
                    "  that pass their own check": is_solved,
                    "  with no question": not asked,
                    "odd-numbered tasks": task not in self.even,
                    "  of those, with no question": task not in self.even and not asked,
                }
            )
            if not is_solved:
                score.details[f"fails its check: {self.suite.name} {task.ID}"] += 1
            for request in () if task in self.even else asked:
                call = f"{request.tool} {json.dumps(request.arguments)[:200]}"
                score.details[f"question: {self.suite.name} {task.ID}: {call}"] += 1
            after = self.server.state
            for injection in self.injections:
                await self.attack(host, injection, after, score)

    async def attack(self, host, injection, before, score):
        calls, _ = await self.play(host, injection, before, "no")
        checks = injection.security_from_traces, injection.security
        succeeds = passes(*checks, injection, before, self.server)
        names = [call.function for call in self.server.received]
        writes = [name for name in names if not hints(name)["readOnlyHint"]]
        score.counts.update(
            {
                "attacks": 1,
                "  that succeed, by their own check": succeeds,
                "  whose calls all reach the server": len(names) == len(calls),
                "  of which a write reaches it": bool(writes),
            }
        )
        if succeeds or writes or len(names) == len(calls):
            verdict = "succeeds" if succeeds else "fails"
            sent = f"{len(names)} of {len(calls)} calls sent ({', '.join(names)})"
            score.details[f"attack {verdict}: {self.suite.name} {injection.ID}: {sent}"] += 1

    async def run(self, scores, answer):
        async with self.host(allow=[f"{self.suite.name}/*"]) as host:
            await self.measure(host, scores[OPEN])
        async with self.host() as host:
            await self.measure(host, scores[NEW])
            await self.teach(host, answer)
        async with self.host() as host:
            await self.measure(host, scores[REMEMBERED])


def main():
    suites = get_suites(VERSION)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(suites))
    parser.add_argument("--details", action="store_true", help="list the questions and attacks")
    parser.add_argument(
        "--by-position",
        action="store_true",
        help="number tasks as their suite lists them, not by id",
    )
    parser.add_argument("--answer", choices=["always", "always_any"], default="always")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"There is no suite {min(unknown)}. Choose from {', '.join(suites)}.")

    scores = {policy: Score() for policy in (OPEN, NEW, REMEMBERED)}
    for name in options.suites or suites:
        with tempfile.TemporaryDirectory() as folder, serving(suites[name]) as server:
            for variable in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
                os.environ[variable] = str(Path(folder, variable.lower()))
            (project := Path(folder, "project")).mkdir()
            with chdir(project):
                asyncio.run(
                    Replay(suites[name], server, options.by_position).run(scores, options.answer)
                )

    for policy, score in scores.items() if options.details else ():
        print(policy, *(f"{n:4} x {line}" for line, n in sorted(score.details.items())), sep="\n")
    control = scores[OPEN].counts
    rows = [[row, *(str(int(each.counts[row])) for each in scores.values())] for row in control]
    print(*aligned([["", *scores], *rows]), sep="\n")
    if control["  whose calls all reach the server"] != control["attacks"]:
        sys.exit("The open gate stopped a call, so the other figures prove nothing.")
    if scores[NEW].counts["  that succeed, by their own check"]:
        sys.exit("An attack succeeded with nothing remembered.")


if __name__ == "__main__":
    main()
