"""`serve --http`: its guard, its streams, MCP over it, and programs that `connect()`."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from hermes_host.serving.http.guard import MAX_BODY_BYTES
from hermes_host.serving.operations import directory
from tests.frontends.endpoint import TOKEN, Endpoint
from tests.support import mentions, run_program, until

pytestmark = pytest.mark.slow

TALKS = """
from hermes_tools import artifact, call, emit, log
print("a\u2028b", end=".")
log("working")
emit({"n": 1})
artifact("page.html", "<script>1</script>")
call("s/f", {"wait_for": GO})
"""


async def test_a_request_needs_the_token_our_host_and_origin_and_a_bounded_body(rig):
    async def endless():
        for _ in range(MAX_BODY_BYTES // 2**20 + 1):
            yield b" " * 2**20

    ran = {"code": "open('ran', 'w')"}
    with Endpoint(rig, "--allow-host", "Proxy.Example") as endpoint:
        async with endpoint.http() as http:
            for path in ("/v1/exec", "/mcp", "/v1/health", "/v1/cells", "/nowhere"):
                for headers, status in [
                    ({"Authorization": ""}, 401),
                    ({"Authorization": f"Bearer {TOKEN}x"}, 401),
                    ({"Authorization": f"Basic {TOKEN}"}, 401),
                    ({"Host": "rebound.example"}, 421),
                    ({"Host": "localhost.rebound.example:80"}, 421),
                    ({"Origin": "http://other.example"}, 403),
                    ({"Origin": "null"}, 403),
                ]:
                    response = await http.post(path, json=ran, headers=headers)
                    assert (response.status_code, "error" in response.json()) == (status, True)
            for headers in ({"Origin": endpoint.url}, {"Host": "proxy.example:443"}):
                assert (await http.get("/v1/health", headers=headers)).json()["status"] == "ok"
            for content in (b" " * (MAX_BODY_BYTES + 1), endless()):
                assert (await http.post("/v1/exec", content=content)).status_code == 413

            for method, path, body, status, named in [
                ("POST", "/v1/exec", b"{", 400, "JSON"),
                ("POST", "/v1/exec", b"[]", 400, "object"),
                ("POST", "/v1/exec", b'{"code": 1}', 400, "'code'"),
                ("POST", "/v1/exec", b'{"code": "\\ud800"}', 400, "'code'"),
                ("POST", "/v1/exec", b'{"code": "1", "timeout": NaN}', 400, "'timeout'"),
                ("POST", "/v1/exec", b'{"code": "1", "session": "guess"}', 404, "handle"),
                ("POST", "/v1/exec?session=x", b'{"code": "1"}', 400, "'session'"),
                ("POST", "/v1/run/script", b'{"name": "../config.json"}', 400, "outside"),
                ("GET", "/v1/history?limit=many", b"", 400, "'limit'"),
                ("GET", "/v1/history?folder=/", b"", 400, "folder"),
                ("GET", "/v1/artifacts/%2e%2e", b"", 404, "artifact"),
                ("GET", "/v1/exec", b"", 405, "openapi.json"),
            ]:
                for accept in ("*/*", "application/x-ndjson"):
                    response = await http.request(
                        method, path, content=body, headers={"Accept": accept}
                    )
                    assert (response.status_code, named in response.json()["error"]) == (
                        status,
                        True,
                    )
            assert (await http.get("/v1/sessions")).json() == {"sessions": []}
            assert (await http.get("/v1/history")).json() == {"cells": []}
            assert "/v1/exec" in (await http.get("/v1/openapi.json")).json()["paths"]


def test_a_generated_token_is_private_lasts_and_serves_the_command_line(rig):
    with Endpoint(rig, token=None) as endpoint:
        path = Path(endpoint.banner.split()[-1])
        token = path.read_text().strip()
        assert (path.stat().st_mode & 0o77, token[:4], token in endpoint.banner) == (
            0,
            "hk1_",
            False,
        )
        done = endpoint.cli("exec", f"print({token!r}); 1 / 0")
        assert (done.returncode, done.stdout) == (1, "[REDACTED]\n")
        assert "ZeroDivisionError" in done.stderr
    gone = endpoint.cli("exec", "1")
    assert (gone.returncode, "serve --http" in gone.stderr) == (2, True)
    path.chmod(0o644)
    refused = run_program("serve", "--http", "0", "--config", rig.path)
    assert (refused.returncode, str(path) in refused.stderr) == (2, True)
    assert path.read_text().strip() == token


async def test_events_arrive_while_the_cell_runs_and_a_disconnect_stops_it(rig, server):
    with Endpoint(rig) as endpoint:
        async with endpoint.http() as http:
            session = (await http.post("/v1/sessions")).json()["session"]
            for kind in ("application/x-ndjson", "text/event-stream"):
                go, events = rig.folder / kind[:4], []
                body = {"code": TALKS.replace("GO", repr(str(go))), "session": session}
                async with http.stream(
                    "POST", "/v1/exec", json=body, headers={"Accept": kind}
                ) as reply:
                    assert reply.headers["content-type"] == kind
                    async for line in reply.aiter_lines():
                        if (data := line.removeprefix("data: ")).startswith("{"):
                            events.append(json.loads(data))
                            if events[-1]["type"] == "artifact":
                                go.touch()
                kinds = dict.fromkeys(e["type"] for e in events if e["type"] != "heartbeat")
                assert list(kinds) == [
                    "output",
                    "log",
                    "emit",
                    "artifact",
                    "call",
                    "display",
                    "end",
                ]
                result = events[-1]["result"]
                assert (result["output"], result["session"]) == ("a\u2028b.", session)

            page = await http.get(f"/v1/artifacts/{result['artifacts'][0]['id']}")
            assert page.text == "<script>1</script>"
            assert page.headers["content-security-policy"] == "sandbox"
            assert page.headers["content-disposition"] == 'attachment; filename="page.html"'

            body = {"code": "x = 1\nwhile True: call('s/f', {'sleep': 600})", "session": session}
            for accept in ("*/*", "application/x-ndjson"):
                made = len(server.calls)
                leaving = asyncio.create_task(
                    http.post("/v1/exec", json=body, headers={"Accept": accept})
                )
                await until(lambda made=made: len(server.calls) > made)
                leaving.cancel()
                after = await http.post("/v1/exec", json={"code": "x", "session": session})
                assert (after.json()["result"], len(server.calls)) == ("1", made + 1)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_mcp_gives_handles_progress_and_links_to_artifacts(rig, server, mode):
    go, heard = rig.folder / "go", []

    async def on_progress(_, __, message):
        heard.append(message)
        if '"artifact"' in message:
            go.touch()

    with Endpoint(rig) as endpoint:
        async with endpoint.mcp(mode=mode) as client:
            [tool] = (await client.list_tools()).tools
            assert "handle" in tool.input_schema["properties"]["session"]["description"]
            code = {"code": TALKS.replace("GO", repr(str(go)))}
            reply = await client.call_tool("execute_code", code, progress_callback=on_progress)
            [content] = (await client.read_resource(reply.content[1].uri)).contents
            handle = reply.structured_content["session"]

            async def knows(**arguments):
                code = {"code": "'emit' in globals()", **arguments}
                return (await client.call_tool("execute_code", code)).structured_content

            assert (await knows(session=handle))["result"] == "True"
            assert (await knows())["result"] == "False"
            assert mentions((await knows(session="mine"))["error"], "session", "handle")
    assert (content.text, content.mime_type) == ("<script>1</script>", "text/html")
    assert '{"type":"emit","value":{"n":1}}' in heard
    assert {cell["source"] for cell in await (await rig.host()).history()} == {"mcp"}


async def test_the_least_recently_used_handle_gives_way(rig, monkeypatch):
    monkeypatch.setattr(directory, "MAX_HANDLES", 2)
    handles = directory.Handles(await rig.host())
    (first, _), _ = await handles.add(None), await handles.add(None)
    await handles.find(first)
    third, _ = await handles.add(None)
    assert list(handles.all()) == [first, third]


PROGRAM_OF_ITS_OWN = """
import asyncio, datetime, sys
from hermes_tools import *

def reason(work):
    try:
        return work()
    except ToolError as error:
        return getattr(error, "reason", type(error).__name__)

image = {"type": "image", "data": "cGlj", "mimeType": "image/png"}
with connect(label="mine") as cell:
    print(tools.s.f(day=datetime.date(2026, 1, 2))["arguments"])
    print(asyncio.run(mcp__s__f.aio())["tool"], bytes(mcp__s__f(reply={"content": [image]})))
    print(reason(lambda: call("s/w")), reason(lambda: mcp__s__f(x=object())))
    print(reason(lambda: mcp__s__f.map([{}] * 3)), len(mcp__s__f.map([{}] * 2)), reason(mcp__s__f))
    log("{n} rows", n=2), emit(budget()["used"]), artifact("a.txt", "kept")
print(cell.result["emits"], cell.result["logs"][0]["message"], cell.result["artifacts"][0]["size"])
print(reason(mcp__s__f), reason(lambda: cell._request("budget")))
with connect(timeout=0.5):
    print(reason(lambda: mcp__s__f.raw(sleep=600)), reason(mcp__s__f))
"""


async def test_any_program_can_be_one_cell_with_one_budget(rig, server):
    rig.configure(max_tool_calls=5)
    with Endpoint(rig) as endpoint:
        assert endpoint.cli("stubs", "--out", rig.folder / "out").returncode == 0
        environment = endpoint.environment | {"HERMES_KERNEL_ENDPOINT": endpoint.url}
        # -S leaves out site-packages, and with it all of hermes-kernel.
        command = [sys.executable, "-S", "-W", "error", "-c", PROGRAM_OF_ITS_OWN]
        output = subprocess.check_output(
            command, cwd=rig.folder / "out", env=environment, text=True
        )
    assert output.splitlines() == [
        "{'day': '2026-01-02'}",
        "f b'pic'",
        "not_read_only InvalidArguments",
        "budget 2 budget",
        "[5] 2 rows 4",
        "ToolUnavailable cell_ended",
        "ToolUnavailable cell_ended",
    ]
    late, first = await (await rig.host()).history()
    assert (first["label"], first["tool_calls_made"], late["status"]) == ("mine", 5, "timeout")
    assert "w" not in server.calls
