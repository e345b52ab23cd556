"""Has `uvx` or `npx` fetch a server outside the sandbox, and finds the program that they would run.

Inside it they have neither their cache nor the network.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from hermes_host.errors import LaunchError
from hermes_host.processes.child import Child
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.process import run_to_the_end

_SECONDS = 600
_WITH_A_VALUE = re.compile(
    r"--(from|with(-editable|-requirements)?|python|(default-|extra-)?index(-url|-strategy)?"
    r"|find-links|constraints|overrides|cache(-dir)?|config-file|package|registry)|-[pwcif]"
)


async def fetched(
    command: Sequence[str], variables: Mapping[str, str], reaper: Reaper
) -> list[str]:
    """The command to run in its place, or itself. Raises LaunchError."""
    runner, *words = command
    kind, runner_words = os.path.basename(runner), [runner]
    if kind == "uv" and words[:2] == ["tool", "run"]:
        kind, runner_words, words = "uvx", [runner, *words[:2]], words[2:]
    if kind not in ("uvx", "npx"):
        return list(command)
    options: list[str] = []
    while words and words[0].startswith("-"):
        count = 2 if _WITH_A_VALUE.fullmatch(words[0]) else 1
        options, words = options + words[:count], words[count:]
    if not words:
        raise LaunchError(f"its {kind} names no package")
    name, flags = words[0], ("--from",) if kind == "uvx" else ("--package", "-p")
    if names_the_package := not any(each.partition("=")[0] in flags for each in options):
        options += [flags[0], name]
        name = re.split(r"(?<!^)[@=<>~\[]", name)[0]
    if kind == "uvx":
        question = ["python", "-I", "-c", "import os, sys; print(os.path.dirname(sys.executable))"]
    else:
        question = ["-c", 'echo "${PATH%%:*}"']
    # Not in the workspace, where they would read a cell's uv.toml or .npmrc.
    line = [*runner_words, *(each for each in options if each != "--"), *question]
    start = partial(Child, line, env=variables, cwd=Path("/"), reaper=reaper)
    if (outcome := await run_to_the_end(start, _SECONDS)).problem:
        raise LaunchError(f"{kind} could not fetch it: it {outcome.problem}")
    folder = Path(os.fsdecode(outcome.output.strip().rpartition(b"\n")[2]))
    if kind == "npx" and names_the_package:
        name = _program_of(folder.parent / name)
    return [str(folder / name), *words[1:]]


def _program_of(package: Path) -> str:
    try:
        programs = json.loads((package / "package.json").read_bytes())["bin"]
    except (OSError, ValueError, LookupError):
        raise LaunchError(
            "its program was not found. Install it, and name that as command"
        ) from None
    return package.name if isinstance(programs, str) or package.name in programs else min(programs)
