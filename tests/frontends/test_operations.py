"""Each operation has the same fields and the same effect on the command line, MCP and HTTP."""

import asyncio
import json
import re

import httpx2
import jsonschema_rs
import pytest

from hermes_host.frontends.cli import main
from hermes_host.serving.http.openapi import document
from hermes_host.serving.operations.handlers import Handlers
from hermes_host.serving.operations.table import OPERATIONS
from tests.frontends.endpoint import Endpoint
from tests.support import mentions, run_program

_OF_THE_COMMAND_LINE = {"config", "client", "as_json", "endpoint", "out"}
_OF_PARKING = {"wait", "stop", "yield_after"}  # A command waits to the end.


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_the_forms_have_the_same_fields(operation):
    fields = set(operation.input["properties"])
    command = main
    for word in filter(str.islower, operation.command.split()):
        command = command.commands[word]
    options = {parameter.name for parameter in command.params} - _OF_THE_COMMAND_LINE
    assert options == fields - _OF_PARKING

    method, path = operation.route.split()
    entry = document()["paths"][path][method.lower()]
    body = entry.get("requestBody", {}).get("content", {}).get("application/json", {})
    in_body = body.get("schema", {}).get("properties", {})
    assert {parameter["name"] for parameter in entry["parameters"]} | set(in_body) == fields
    assert callable(getattr(Handlers, operation.name))
    assert operation.hints["readOnlyHint"] == (method == "GET")


async def over_http(endpoint, _, operation, arguments):
    method, path = operation.route.split()
    rest = {key: value for key, value in arguments.items() if f"{{{key}}}" not in path}
    async with endpoint.http() as http:
        place = {"json": rest} if method == "POST" else {"params": rest}
        response = await http.request(method, path.format_map(arguments), **place)
    assert response.status_code == 200, response.text
    if operation.name != "get_artifact":
        jsonschema_rs.validate(operation.output, response.json())
    return response.text


async def over_mcp(_, client, operation, arguments):
    reply = await client.call_tool(operation.name, arguments)  # It checks the output schema.
    assert not reply.is_error, reply
    is_file = operation.name == "get_artifact"
    return reply.content[1].resource.text if is_file else json.dumps(reply.structured_content)


async def on_the_command_line(endpoint, _, operation, arguments):
    arguments, words = dict(arguments), []
    for word in operation.command.split():
        value = word if word.islower() else arguments.pop(word.lower(), [])
        words += value if isinstance(value, list) else [value]
    for key, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value)
        words += [f"--{key}"] if value is True else [f"--{key}", text]
    words += ["--out", "written"] if operation.name == "get_stubs" else []
    words += [] if operation.name == "get_artifact" else ["--json"]
    done = await asyncio.to_thread(endpoint.cli, *words, cwd=endpoint.folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("form", [over_mcp, over_http, on_the_command_line])
@pytest.mark.timeout(400)
@pytest.mark.slow
async def test_every_operation_works_in_every_form(rig, server, form):
    (scripts := rig.workspace / ".hermes/scripts").mkdir(parents=True)
    (scripts / "greet.py").write_text("# Greets.\ndef main(argv):\n    return 'hello ' + argv[0]")
    rig.configure(services=True)
    done = set()
    with Endpoint(rig, "--tools", "all") as endpoint:
        endpoint.folder = rig.folder
        async with endpoint.mcp() as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == list(OPERATIONS)

            async def do(operation, expected, /, **arguments):
                done.add(operation)
                text = await form(endpoint, client, OPERATIONS[operation], arguments)
                found = re.search(expected, text)
                assert found, text
                return found[found.lastindex or 0]

            handle = r'"session": ?"([0-9a-f]{32})"'
            session = await do("open_session", handle)
            code = "from hermes_tools import artifact\nx = 'first'\nartifact('a.txt', 'stored')"
            stored = await do("execute_code", "[0-9a-f]{64}", code=code, session=session)
            await do("get_artifact", "^stored$", id=stored)
            snapshot = await do("snapshot_session", "snap-[0-9a-f]+", session=session)
            twin = await do("fork_session", handle, session=session)
            await do("execute_code", "first!", code="x += '!'; x", session=twin)
            await do("restore_session", "skipped", session=twin, snapshot=snapshot)
            await do("execute_code", "'first'", code="x", session=twin)
            await do("close_session", "true", session=twin)
            assert await do("list_sessions", handle) == session

            await do("run_python", "42", code="6 * 7", label="sums")
            await do("run_command", "b-2", steps=[{"command": "echo b-$((1+1))"}], parallel=True)
            await do("run_script", "hello you", name="greet", args=["you"])
            await do("list_scripts", "Greets.")
            cell = await do("get_history", r'"id": ?"(\w+)"', text="sums", limit=1, since="1h")
            await do("get_history", r"6 \* 7", id=cell)
            await do("get_history", "x = 'first'", session=session, notebook=True)
            await do("list_tools", "not_read_only")
            await do("search_tools", "mcp__s__f", query="f", limit=1)
            await do("describe", "not_read_only", name="s/w")
            await do("get_stubs", r"hermes_tools\.pyi")

            serving = {"path": ".", "command": "python -m http.server $PORT --bind 127.0.0.1"}
            url = await do("run", r"http://127[\d.:]+", **serving)
            async with httpx2.AsyncClient(trust_env=False) as http:
                assert "# Greets." in (await http.get(f"{url}/.hermes/scripts/greet.py")).text
            await do("run_stop", "true", path=".")
            await do("run_stop", "false", path=".")
            await do("run_logs", "GET /.hermes", path=".")
    assert done == set(OPERATIONS)


@pytest.mark.slow
def test_the_command_line_needs_no_endpoint(rig, server):
    def run(*words, status=0):
        command, *rest = words
        done = run_program(*command.split(), "--config", rig.path, *rest, cwd=rig.folder)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    (rig.folder / "job.py").write_text(
        "from hermes_tools import call, emit, log\n"
        "def main(argv):\n    call('s/f'); log('step {n}', n=1); emit(argv)"
    )
    assert run("run", "job.py", "--", "-x") == '["-x"]\ninfo: step 1\n'
    assert ".hermes/scripts" in run("run", "nothing", status=2)
    assert "status 3" in run("run-command", "exit 3", status=1)
    assert mentions(run("run-python", status=2), "code", "steps")
    run("exec", "x = 5", "--session", "mine")
    assert run("session snapshot", "mine").startswith("snap-")
    assert "'mien'" in run("session snapshot", "mien", status=2)
    assert run("exec", "x += 1; x", "--session", "mine") == "6\n"
    run("session restore", "mine")
    assert run("exec", "x", "--session", "mine") == "5\n"

    run("exec", "import hermes_tools; hermes_tools.call('s/w')", status=1)
    started = len(server.pids)
    assert "calls: 0, refused: 1" in run("history", "--calls", "refused")
    [line] = run("history", "--tool", "s/f").splitlines()
    assert line.split()[3:5] == ["success", "cli"]
    assert re.search(r"--- calls ---\nmcp__s__f  ok", run("history", line.split()[0]))
    assert len(json.loads(run("history", "--session", "mine", "--notebook"))["cells"]) == 3
    assert mentions(run("history", "--since", "lately", status=2), "since")
    assert len(server.pids) == started, "reading the history starts no server"
