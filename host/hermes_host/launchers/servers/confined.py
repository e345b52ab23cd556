"""Starts a stdio server in the same kind of sandbox as a cell.

`uvx` and `npx` would have neither their cache nor the network inside the sandbox. They therefore
fetch the server outside it, and only the program that they would run is confined.

A git server can also write the user's repositories, and is kept from opening any other.
"""

import asyncio
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hermes_host.config.known_servers import is_git_server, words_of
from hermes_host.config.models import ServerConfig, ServerSandbox
from hermes_host.config.source import ConfigView
from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.git_repositories import (
    UsersRepositories,
    users_repositories,
    working_folder,
)
from hermes_host.launchers.git_user import find_git, write_settings_for_commits
from hermes_host.launchers.python import interpreters
from hermes_host.launchers.sandbox_spec import spec_for
from hermes_host.launchers.server_files import project_of, server_files
from hermes_host.launchers.servers.git_wrapper import write_git_wrapper
from hermes_host.launchers.servers.server_sandbox import ServerSandboxState
from hermes_host.processes.child import Child, Receiver
from hermes_host.processes.confined import ConfinedProcess
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox import system
from hermes_host.sandbox.paths import trace
from hermes_host.sandbox.process import Sandbox, run_to_the_end
from hermes_host.sandbox.spec import Network, SandboxSpec
from hermes_host.storage.folders import RuntimeFolder, choose_workspace

_FETCH_SECONDS = 600
_OPTION_WITH_A_VALUE = re.compile(
    r"--(from|with(-editable|-requirements)?|python|(default-|extra-)?index(-url|-strategy)?"
    r"|find-links|constraints|overrides|cache(-dir)?|config-file|package|registry)|-[pwcif]"
)


@dataclass(frozen=True)
class _Launch:
    sandbox: Sandbox
    variables: Mapping[str, str]
    cwd: Path
    is_outdated: Callable[[Mapping[str, Any]], bool] = lambda _: False
    problem_with: Callable[[Mapping[str, Any]], str | None] = lambda _: None


async def confine_server(
    source: ConfigView,
    reaper: Reaper,
    entry: ServerConfig,
    command: Sequence[str],
    variables: Mapping[str, str],
    on_stdout: Receiver,
    on_stderr: Receiver,
) -> ConfinedProcess:
    """Fetch a server if needed, and start it confined. Raises LaunchError, OSError, ValueError."""
    program, *words = await fetched(command, variables, reaper)
    here, config = Path.cwd(), source.last_valid
    found = str((entry.cwd or here) / program) if os.sep in program else None
    found = shutil.which(found or program, path=variables.get("PATH"))
    if found is None:
        raise FileNotFoundError(2, "", program)
    resolved = entry.model_copy(update={"command": str(here / found), "args": tuple(words)})
    runtime = RuntimeFolder()
    try:
        workspace, _ = choose_workspace(config.code_execution, here, runtime)
        context = LaunchContext(
            config, source.files, workspace, here, runtime.base, source.redactor
        )
        is_git = is_git_server(entry.command_line)
        launch = await asyncio.to_thread(_prepare, resolved, is_git, variables, context, runtime)
        child = launch.sandbox.start(
            resolved.command_line, launch.variables, launch.cwd, reaper, on_stdout, on_stderr
        )
    except BaseException:
        runtime.close()
        raise
    child.exited.add_done_callback(lambda _: runtime.close())
    return ConfinedProcess(child, launch.is_outdated, launch.problem_with)


def _prepare(
    entry: ServerConfig,
    is_git: bool,
    variables: Mapping[str, str],
    context: LaunchContext,
    runtime: RuntimeFolder,
) -> _Launch:
    """Prepare a server's sandbox, variables and working folder. This reads the disk."""
    cells, cwd = spec_for(context), entry.cwd or context.started_in
    home, programs = runtime.new_folder("h"), runtime.new_folder("p")
    spec = replace(_with_what_it_needs(cells, entry, context), private=(home,), lent=(programs,))
    find = partial(users_repositories, entry, cells, cwd)
    repositories = find() if is_git else UsersRepositories()
    state = ServerSandboxState(spec, repositories.writable, repositories.readable)
    sandbox = state.sandbox
    if sandbox.plan is None:
        return _Launch(sandbox, variables, cwd)
    if not sandbox.confinement.can_read(trace(cwd).real):
        if entry.cwd is not None:
            raise LaunchError(f"its cwd, {cwd}, is outside its sandbox")
        cwd = context.workspace
    write_settings_for_commits(context, home)
    # `uv run` can reach neither its cache nor an index, so it must take the environment as it is.
    own = {"HOME": str(home), "TMPDIR": str(home), "UV_NO_SYNC": "1"}
    variables = {**variables, **own, **entry.env}
    if not is_git:
        return _Launch(sandbox, variables, cwd, lambda _: state.is_outdated())

    search_path = variables.get("PATH", os.defpath)
    git = find_git(search_path.split(os.pathsep), cells.ever_writable())
    if git is None:
        raise LaunchError("git is not installed, or only in a folder that cells can write")
    write_git_wrapper(programs, git, repositories, sandbox)
    variables |= {
        "PATH": f"{programs}{os.pathsep}{search_path}",
        "GIT_EXEC_PATH": str(programs),
        "GIT_PYTHON_GIT_EXECUTABLE": str(programs / "git"),
    }
    start = working_folder(entry, cwd)
    if "-m" in words_of(entry.command_line) and trace(start).crosses(cells.ever_writable()):
        # Without this, `python -m` would import a cell's modules first.
        variables["PYTHONSAFEPATH"] = "1"
    problem_with = partial(repositories.problem_with, start)

    def is_outdated(arguments: Mapping[str, Any]) -> bool:
        if problem_with(arguments):  # The user may have made that repository since the start.
            return find().problem_with(start, arguments) is None
        return state.is_outdated()

    return _Launch(sandbox, variables, cwd, is_outdated, problem_with)


def _with_what_it_needs(
    spec: SandboxSpec, entry: ServerConfig, context: LaunchContext
) -> SandboxSpec:
    """Return the cells' spec, extended with the server's own code and what its entry opens."""
    added, shown = entry.sandbox or ServerSandbox(), list[Path]()
    reach = interpreters.reach_of_cells(context)
    paths = [
        *server_files(entry, context.started_in),
        *_interpreters_of(Path(str(entry.command)), entry),
        *filter(None, [entry.cwd]),
    ]
    if project := project_of(entry, context.started_in):
        paths += [project, project / ".venv"]
    for path in paths:
        # A cell may have made a link of it, and a PATH may hold the home folder itself.
        if not (trace(path).crosses(reach) or system.holds_users_files(trace(path).real)):
            shown += [path]
        if os.path.isfile(path / "pyvenv.cfg"):
            python = interpreters.Interpreter(path / "bin/python", "", is_users_choice=True)
            shown += interpreters.showing(python, spec, context).shown
    return replace(
        spec,
        read=(*spec.read, *added.read),
        write=(*spec.write, *added.write),
        network=Network.OPEN if added.network else Network.OFF,
        memory=None,
        shown=tuple(shown),
    )


def _interpreters_of(program: Path, entry: ServerConfig) -> Iterator[Path]:
    """Yield what a program needs to run: its links' targets, and its shebang's interpreter."""
    with program.open("rb") as file:
        line = file.readline(1000)
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    named = (shutil.which(word, path=entry.env.get("PATH")) for word in words if "\0" not in word)
    for each in map(Path, filter(None, [program, *named])):
        for step in dict.fromkeys([each, trace(each).real]):
            yield step
            yield from (folder for folder in step.parents if folder.name == "node_modules")
            if step.parent.name == "bin" and os.path.isdir(step.parents[1] / "lib"):
                yield step.parents[1]


async def fetched(
    command: Sequence[str], variables: Mapping[str, str], reaper: Reaper
) -> list[str]:
    """Have `uvx` or `npx` fetch a server, and return the command that they would run.

    Any other command is returned unchanged. Raises LaunchError.
    """
    runner, *words = command
    kind, runner_words = os.path.basename(runner), [runner]
    if kind == "uv" and words[:2] == ["tool", "run"]:
        kind, runner_words, words = "uvx", [runner, *words[:2]], words[2:]
    if kind not in ("uvx", "npx"):
        return list(command)
    options: list[str] = []
    while words and words[0].startswith("-"):
        count = 2 if _OPTION_WITH_A_VALUE.fullmatch(words[0]) else 1
        options, words = options + words[:count], words[count:]
    if not words:
        raise LaunchError(f"its {kind} names no package")
    name, flags = words[0], ("--from",) if kind == "uvx" else ("--package", "-p")
    names_the_package = not any(each.partition("=")[0] in flags for each in options)
    if names_the_package:
        options += [flags[0], name]
        name = re.split(r"(?<!^)[@=<>~\[]", name)[0]
    if kind == "uvx":
        locate = ["python", "-I", "-c", "import os, sys; print(os.path.dirname(sys.executable))"]
    else:
        locate = ["-c", 'echo "${PATH%%:*}"']
    # This does not run in the workspace, where it would read a cell's uv.toml or .npmrc.
    line = [*runner_words, *(each for each in options if each != "--"), *locate]
    start = partial(Child, line, env=variables, cwd=Path("/"), reaper=reaper)
    if (outcome := await run_to_the_end(start, _FETCH_SECONDS)).problem:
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
