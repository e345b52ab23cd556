"""Runs a script with its phases, or a shell command, in place of a cell's code."""

import ast
import inspect
import linecache
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from hermes_kernel.execution.tracebacks import Refused

_CONTAINERS = (dict, list, tuple, set)


@dataclass
class Script:
    """What the phases see as `script`."""

    name: str
    path: str
    args: list[str]
    status: str = "running"
    result: Any = None
    error: BaseException | None = None


async def run(program: dict[str, Any], namespace: dict[str, Any]) -> Any:
    """Run a program that the host sent, and return its result.

    A script's phases run in this order: `before`, `prefix`, the script itself, `on_success` or
    `on_error`, and `suffix`.
    """
    if "command" in program:
        return _run_command(program["command"], program["interpreter"])
    script = Script(program["name"], program["path"], program["args"])
    sys.argv = [script.path, *script.args]
    sys.path.append(os.path.dirname(script.path))
    # The script is imported rather than run, so its `__main__` block is skipped.
    if program["export"]:
        namespace = vars(sys.modules.setdefault("__script__", ModuleType("__script__")))
    namespace["__file__"] = script.path

    async def phase(name: str, where: dict[str, Any]) -> None:
        if (source := program["phases"].get(name)) is not None:
            where["script"] = script
            await _execute(source, f"<phase {name}>", where)

    try:
        try:
            await phase("before", {"__name__": "__phase__"})
            await phase("prefix", namespace)
            script.result = await _run_script(script, program, namespace)
        except BaseException as error:
            if not (isinstance(error, SystemExit) and error.code in (None, 0)):
                script.status, script.error = "error", error
                await phase("on_error", namespace)
                if type(error) is not SystemExit:
                    raise
                raise _exited(error.code) from None
        script.status = "success"
        await phase("on_success", namespace)
    finally:
        await phase("suffix", namespace)
    return _Whole(script.result) if type(script.result) in _CONTAINERS else script.result


class _Whole:
    """Shows a script's result in full.

    IPython would show only the first thousand items, and no later cell can ask for the rest.
    """

    def __init__(self, value: object) -> None:
        self._value = value

    def __repr__(self) -> str:
        return repr(self._value)


def _exited(code: object) -> Refused:
    if isinstance(code, int):
        return Refused(f"The script exited with status {code}.", code)
    return Refused(str(code))


async def _run_script(script: Script, program: dict[str, Any], namespace: dict[str, Any]) -> Any:
    """Run the script's source, and then its exported function or its `main`, if any."""
    tree = await _execute(program["source"], script.path, namespace)
    if name := program["export"]:
        if not callable(function := namespace.get(name)):
            own = [k for k, v in namespace.items() if getattr(v, "__globals__", None) is namespace]
            raise Refused(f"{script.name} has no function {name!r}. It has: {', '.join(own)}.")
        takes_a_list = _parameters(function) in (["argv"], ["args"])
        outcome = function(script.args) if takes_a_list else function(*script.args)
    elif _has_uncalled_main(tree):
        main = namespace["main"]
        outcome = main(script.args) if _parameters(main) else main()
    else:
        return None
    return await outcome if inspect.isawaitable(outcome) else outcome


def _parameters(function: Any) -> list[str]:
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [each.name if each.kind != each.VAR_POSITIONAL else "*" for each in found]


def _has_uncalled_main(tree: ast.Module) -> bool:
    """Whether it defines `main` and does not run itself, in a `__main__` block or otherwise."""
    functions = (ast.FunctionDef, ast.AsyncFunctionDef)
    defines = any(isinstance(node, functions) and node.name == "main" for node in tree.body)
    for statement in tree.body:
        if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
            return False
        if not isinstance(statement, (*functions, ast.ClassDef)) and any(
            isinstance(node, ast.Name) and node.id == "main" for node in ast.walk(statement)
        ):
            return False
    return defines


def remember_source(source: str, filename: str) -> None:
    """Make source available to tracebacks, since the kernel may be unable to read its file."""
    linecache.cache[filename] = len(source), None, [f"{s}\n" for s in source.split("\n")], filename


async def _execute(source: str, filename: str, namespace: dict[str, Any]) -> ast.Module:
    remember_source(source, filename)
    tree = ast.parse(source, filename)
    code = compile(tree, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    if inspect.iscoroutine(pending := eval(code, namespace)):
        await pending
    return tree


def _run_command(command: str, interpreter: str | None) -> None:
    program = shutil.which(interpreter or "bash") or (None if interpreter else "/bin/sh")
    if program is None:
        raise Refused(f"The interpreter {interpreter!r} was not found on the cell's PATH.", 127)
    # The command goes in a file, since any user of the machine can read a command line.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="command-") as file:
        file.write(command)
        file.flush()
        status = subprocess.call([program, file.name])
    if status < 0:
        raise Refused(f"The command was ended by {signal.strsignal(-status)!r}.", 128 - status)
    if status:
        raise Refused(f"The command exited with status {status}.", status)
