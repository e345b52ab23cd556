"""Declares every operation once. Its command, MCP tool and HTTP route are made from its row.

The command line reads this module for `--help`, so it imports nothing heavy. The descriptions go
into a model's context, so keep them short.
"""

from dataclasses import dataclass

from hermes_host.serving.operations import schemas
from hermes_host.serving.operations.schemas import (
    BOOLEAN,
    INTEGER,
    OBJECT,
    TEXT,
    Schema,
    arguments,
    array,
    flag,
    shape,
    text,
    texts,
)
from hermes_host.tools import definition


@dataclass(frozen=True)
class Operation:
    """One thing that a caller can ask of the host, with its schemas and its MCP hints."""

    name: str
    """The name of its MCP tool, and of its method in `Handlers`."""
    description: str
    input: Schema
    output: Schema
    hints: dict[str, bool]
    command: str
    """Its words on the command line, with the fields that are positional in capitals."""
    route: str
    """Its HTTP method and path. Other fields come as JSON with POST, and otherwise as a query."""
    needs_live_host: bool = False
    """Whether it makes sense only against a host that outlasts the command."""

    @property
    def runs_code(self) -> bool:
        """Whether it runs code, and so has events to stream and a cell's result as its reply."""
        return self.output is definition.RESULT_SCHEMA


def _hints(*, destructive: bool, idempotent: bool, read_only: bool = False) -> dict[str, bool]:
    return {
        "readOnlyHint": read_only,
        "destructiveHint": destructive,
        "idempotentHint": idempotent,
        "openWorldHint": False,
    }


_READS = _hints(read_only=True, destructive=False, idempotent=True)
_ADDS = _hints(destructive=False, idempotent=False)
_ENDS = _hints(destructive=True, idempotent=True)

_CELL = definition.INPUT_SCHEMA["properties"]
PARKING: dict[str, Schema] = definition.PARKING_FIELDS | {
    "yield_after": {
        "type": "number",
        "minimum": 0,
        "description": "Seconds after which to answer with the status running, and go on.",
    }
}
"""The arguments for parked cells. The command line streams output and never parks a cell."""
_RUN = {
    "label": _CELL["label"],
    "dir": text("The working folder, from the workspace. It must lie inside the sandbox."),
    "timeout": {**_CELL["timeout"], "description": "Seconds, if less than the limit."},
}
_PYTHON = text("A Python to use in place of the project's.")
_STEP = arguments(
    code=text("Python."),
    command=text("Or a shell command."),
    interpreter=text("The Python for code, or the shell for a command."),
    dir=TEXT,
    label=TEXT,
)
_STEPS = {
    "steps": array(_STEP, minItems=1, description="Several instead, each in a fresh kernel."),
    "parallel": flag("Run the steps at once. Otherwise the first to fail ends the run."),
}
_SESSION = text("A session's name, or over HTTP its handle.")
_PATH = text("The app's folder, from the workspace.")

OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation(
            definition.NAME,
            "Run Python as one cell of a session.",
            arguments(None, **_CELL, **PARKING),
            definition.RESULT_SCHEMA,
            definition.HINTS,
            "exec CODE",
            "POST /v1/exec",
        ),
        Operation(
            "search_tools",
            "Find the tools that code can call, the best match first. "
            "One that is refused comes with the reason.",
            arguments(
                {"query": text("Words of a tool's name, server or purpose.")},
                limit={**INTEGER, "minimum": 1, "description": "How many, at most. By default 8."},
            ),
            shape({"tools": array(schemas.MATCH)}),
            _READS,
            "search QUERY",
            "GET /v1/tools/search",
        ),
        Operation(
            "describe",
            "Get a tool's Python signature. Also says what it returns, and why it is refused "
            "if it is.",
            arguments({"name": text("A name from search_tools, or server/tool.")}),
            shape(texts("text")),
            _READS,
            "describe NAME",
            "GET /v1/tools/describe",
        ),
        Operation(
            "list_tools",
            "List every tool, whether it can be called, and if not, why. A query puts the best "
            "matches first, and a tool's full name gives its signature.",
            arguments(query=text("Words to look for.")),
            shape({"tools": array(schemas.TOOL), "total": INTEGER}, signature=TEXT),
            _READS,
            "tools QUERY",
            "GET /v1/tools",
        ),
        Operation(
            "get_stubs",
            "Get hermes_tools.py and its .pyi for the callable tools. They serve editors, type "
            "checkers, and programs that call tools over HTTP.",
            arguments(),
            shape({"files": schemas.TEXT_BY_NAME}),
            _READS,
            "stubs",
            "GET /v1/stubs",
        ),
        Operation(
            "run_python",
            "Run Python once, in a fresh kernel. It gets the workspace's env files, hermes_tools, "
            "and the dependencies in a PEP 723 header if the user allows them. Steps share one "
            "budget of tool calls.",
            arguments(code=text("Python."), **_RUN, interpreter=_PYTHON, **_STEPS),
            definition.RESULT_SCHEMA,
            definition.HINTS,
            "run-python CODE",
            "POST /v1/run/python",
        ),
        Operation(
            "run_command",
            "Run a shell command in the sandbox. It gets the workspace's env files, and whatever "
            "it starts ends with it.",
            arguments(
                command=text("A command, or a whole shell script."),
                **_RUN,
                interpreter=text("The shell. By default bash."),
                **_STEPS,
            ),
            definition.RESULT_SCHEMA,
            definition.HINTS,
            "run-command COMMAND",
            "POST /v1/run/command",
        ),
        Operation(
            "run_script",
            "Run a saved script, or the script or notebook at a path. Its top-level code runs, "
            "then main(argv) if it has one, whose value is the result. Save one as "
            ".hermes/scripts/NAME.py; a cell can then use `from hermes_scripts import NAME`.",
            arguments(
                {"name": text("A saved script's name, or a path.")},
                args=array(TEXT, description="Its arguments."),
                export=text("A function to call in place of main."),
                **_RUN,
                interpreter=_PYTHON,
            ),
            definition.RESULT_SCHEMA,
            definition.HINTS,
            "run NAME ARGS",
            "POST /v1/run/script",
        ),
        Operation(
            "list_scripts",
            "List the saved scripts.",
            arguments(),
            shape({"scripts": array(schemas.SCRIPT)}),
            _READS,
            "scripts",
            "GET /v1/scripts",
        ),
        Operation(
            "get_history",
            "List the cells that have run, the newest first. An id gives one, with its code, "
            "output and tool calls.",
            arguments(
                id=text("One cell's id."),
                session=text("Only this session's."),
                status=text(
                    "Only with this status.",
                    enum=["success", "error", "timeout", "interrupted", "running", "host_died"],
                ),
                source=text("Only from python, cli, mcp, http, notebook, attach or pytest."),
                text=text("Only with this in the code or the label."),
                tool=text("Only with a call to this tool or server."),
                calls=text(
                    "Only with a call that was refused, or that may write and was sent.",
                    enum=["refused", "written"],
                ),
                arguments=text("Only with this in that call's arguments, if they were kept."),
                folder=text("Only in this workspace."),
                since=text("Only after this date and time, or this long ago, as in 30m, 2h, 7d."),
                until=text("Only before this, written like since."),
                before=text("Only older than the cell with this id."),
                limit={
                    **INTEGER,
                    "minimum": 1,
                    "maximum": 10_000,
                    "description": "How many, at most. By default 20.",
                },
                notebook=flag("Give the session's cells as a Jupyter notebook."),
            ),
            shape({}, cells=array(schemas.RECORD), notebook=OBJECT),
            _READS,
            "history ID",
            "GET /v1/history",
        ),
        Operation(
            "get_artifact",
            "Get a file that a cell stored with artifact().",
            arguments({"id": text("Its id or URI.")}),
            schemas.ARTIFACT,
            _READS,
            "artifact ID",
            "GET /v1/artifacts/{id}",
        ),
        Operation(
            "list_sessions",
            "List the host's sessions.",
            arguments(),
            shape({"sessions": array(schemas.SESSION)}),
            _READS,
            "session list",
            "GET /v1/sessions",
            needs_live_host=True,
        ),
        Operation(
            "open_session",
            "Start a session, and get its handle.",
            arguments(),
            schemas.SESSION,
            _ADDS,
            "session open",
            "POST /v1/sessions",
            needs_live_host=True,
        ),
        Operation(
            "close_session",
            "End a session, and drop its variables.",
            arguments({"session": _SESSION}),
            shape({"closed": BOOLEAN}),
            _ENDS,
            "session close SESSION",
            "DELETE /v1/sessions/{session}",
        ),
        Operation(
            "snapshot_session",
            "Save a session's variables, to go back to later. Files are not saved.",
            arguments(session=_SESSION),
            shape({"id": TEXT, "size": INTEGER, "skipped": schemas.TEXT_BY_NAME}),
            _ADDS,
            "session snapshot SESSION",
            "POST /v1/sessions/{session}/snapshot",
        ),
        Operation(
            "restore_session",
            "Put a session's variables back as they were in a snapshot.",
            arguments(session=_SESSION, snapshot=text("Its id. By default the session's latest.")),
            shape({"skipped": schemas.TEXT_BY_NAME}),
            _ENDS,
            "session restore SESSION SNAPSHOT",
            "POST /v1/sessions/{session}/restore",
        ),
        Operation(
            "fork_session",
            "Start a session with a copy of another's variables.",
            arguments(session=_SESSION),
            schemas.SESSION,
            _ADDS,
            "session fork SESSION",
            "POST /v1/sessions/{session}/fork",
        ),
        Operation(
            "run",
            "Start an app in the background, and get its URL once it is ready. It has the network, "
            "and lasts until it is stopped. Not for code that should run once and end.",
            arguments(
                {"path": _PATH, "command": text("A shell command. It finds its port in $PORT.")},
                port={
                    **INTEGER,
                    "minimum": 1,
                    "maximum": 65535,
                    "description": "By default a free one.",
                },
            ),
            shape({**texts("path", "url"), "pid": INTEGER}),
            definition.HINTS,
            "service start PATH COMMAND",
            "POST /v1/services",
            needs_live_host=True,
        ),
        Operation(
            "run_stop",
            "Stop the app that was started in a folder, if there is one.",
            arguments({"path": _PATH}),
            shape({"stopped": BOOLEAN}),
            _ENDS,
            "service stop PATH",
            "DELETE /v1/services",
            needs_live_host=True,
        ),
        Operation(
            "run_logs",
            "Get the end of the output of the app that was started in a folder.",
            arguments({"path": _PATH}),
            shape(texts("text")),
            _READS,
            "service logs PATH",
            "GET /v1/services/logs",
            needs_live_host=True,
        ),
    )
}
