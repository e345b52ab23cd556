"""`asgi_app` under the example's real web server, and `serve_stdio`."""

import asyncio
import runpy
import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from starlette.exceptions import HTTPException

from hermes_host import BlockingHost, Host
from hermes_host.serving.operations.table import OPERATIONS
from tests.support import PRELUDE, mentions, until

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/web_app.py"))
ORDERS = "from hermes_tools import orders\nmine = orders()\nmine"


@asynccontextmanager
async def served(app, prefix="", lifespan="on"):
    """Gives a function that makes a client with a token."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan=lifespan))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}"
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        try:
            yield lambda token: httpx2.AsyncClient(
                base_url=url,
                headers={"Authorization": f"Bearer {token}"},
                timeout=250,
                trust_env=False,
                verify=False,  # There is no TLS, and loading the certificates takes a while.
            )
        finally:
            server.should_exit = True
            await serving


def mcp(http, **options):
    return Client(
        streamable_http_client(f"{str(http.base_url).rstrip('/')}/mcp", http_client=http), **options
    )


async def run(http, code, **more):
    return (await http.post("/v1/exec", json={"code": code, **more})).raise_for_status().json()


async def test_no_route_leads_from_one_user_to_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    accounts = {"a": ("ann", "owner", [{"id": 1, "item": "zebra"}]), "b": ("bob", "viewer", [])}
    async with (
        served(EXAMPLE["make_app"](accounts), "/code") as client,
        client("a") as ann,
        client("b") as bob,
        client("nobody") as stranger,
    ):
        code = f"{ORDERS}\nimport os, hermes_tools as h\nopen('f', 'w').write(str(mine))\n"
        first = await run(ann, f"{code}h.artifact('f'); print(os.getcwd())")
        handle, stored, folder = first["session"], first["artifacts"][0], first["output"].strip()
        snapshot = (await ann.post(f"/v1/sessions/{handle}/snapshot")).json()["id"]
        [ended] = (await ann.get("/v1/history")).json()["cells"]
        code = "import time; time.sleep(100)"
        parked = (await run(ann, code, session=handle, yield_after=0))["cell"]
        guest = (await ann.post("/v1/cells")).json()["cell"]
        own = (await run(bob, ORDERS))["session"]

        keys = {"session": handle, "id": stored["id"]}
        tried = [
            await bob.post("/v1/exec", json={"code": "mine", "session": handle}),
            *[await bob.post("/v1/exec", json={key: parked}) for key in ("wait", "stop")],
            *[await bob.request(how, f"/v1/cells/{parked}") for how in ("GET", "DELETE")],
            await bob.delete(f"/v1/cells/{guest}"),
            await bob.post(f"/v1/sessions/{own}/restore", json={"snapshot": snapshot}),
            await bob.get("/v1/history", params={"id": ended["id"]}),
            await bob.get("/v1/history", params={"session": ended["session"], "notebook": True}),
            await bob.get("/v1/approvals"),
        ]
        for method, path in (operation.route.split() for operation in OPERATIONS.values()):
            if "{" in path or "services" in path:
                tried.append(await bob.request(method, path.format_map(keys)))
        assert {reply.status_code for reply in tried} == {404}
        tried += [
            await bob.post(f"/v1/cells/{guest}", json={"op": "call", "target": "orders"}),
            await bob.post("/v1/run/command", json={"command": f"cat {folder}/f ../../*/*/f"}),
            await bob.post("/v1/run/python", json={"code": ORDERS, "dir": folder}),
            await bob.post("/v1/run/script", json={"name": f"{folder}/f"}),
            await bob.get("/v1/history", params={"folder": folder}),
            await bob.get("/v1/history", params={"identity": "ann"}),
            await bob.get("/v1/tools/describe", params={"name": "orders"}),
            *[await bob.get(f"/v1/{each}") for each in ("history", "sessions", "stubs", "scripts")],
        ]
        for reply in tried:
            assert not any(sign in reply.text for sign in ("zebra", "'item'", ended["id"]))
        assert [each["session"] for each in tried[-3].json()["sessions"]] == [own]
        for mode in ("legacy", "auto"):
            async with mcp(bob, mode=mode) as bobs, mcp(ann, mode=mode) as anns:
                reply = await bobs.call_tool("execute_code", {"code": "mine", "session": handle})
                assert reply.structured_content["error_kind"] == "not_started"
                assert mentions(reply.content[0].text, "session", "handle")
                with pytest.raises(MCPError, match=stored["id"]):
                    await bobs.read_resource(stored["uri"])
                assert (await anns.read_resource(stored["uri"])).contents

        assert (await stranger.get("/v1/health")).status_code == 401
        foreign = {"Origin": "https://elsewhere.example"}
        assert (await ann.post("/v1/sessions", headers=foreign)).status_code == 403
        assert (await ann.delete(f"/v1/cells/{parked}")).json()["status"] == "interrupted"
        cancel = f"{PRELUDE}attempt(call, 'cancel_order', id=1)"
        assert (await run(bob, cancel, session=own))["result"] == "'read_only_host'"
        await run(ann, cancel, session=handle)
        assert accounts["a"][2] == []


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_fifty_users_at_once_get_only_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    accounts = {f"t{n}": (f"user{n}", "owner", [{"id": n}]) for n in range(50)}

    async def use(n):
        async with client(f"t{n}") as http:
            first = await run(http, f"{ORDERS}\nopen('{n}', 'w').close()")
            code = "import os; mine, orders(), [name for name in os.listdir() if name.isdigit()]"
            second = await run(http, code, session=first["session"])
            assert second["result"] == repr(([{"id": n}], [{"id": n}], [str(n)]))
            cells = (await http.get("/v1/history")).json()["cells"]
            assert [cell["identity"] for cell in cells] == [f"user{n}"] * 2

    async with served(EXAMPLE["make_app"](accounts), "/code") as client:
        await asyncio.gather(*map(use, range(50)))


async def test_each_request_has_its_own_policy_and_widens_no_running_cell(rig, server):
    rig.configure(grants={"allow": ["s/w"]})
    policies = {"full": None, "limited": {"grants": {"deny": ["s/w"]}}}

    async def authenticate(request):
        if (token := request.headers["authorization"].split()[1]) not in policies:
            raise HTTPException(403, "Pay first.")
        return "ann", policies[token]

    app, go = Host(rig.path).asgi_app(authenticate=authenticate), rig.folder / "go"
    async with served(app) as client, client("full") as full, client("limited") as limited:
        write = f"{PRELUDE}raw_call('s/w')"
        handle = (first := await run(full, write))["session"]
        code = f"tools.s.f(wait_for={str(go)!r}); raw_call('s/w')"
        waiting = asyncio.create_task(run(limited, code, session=handle))
        await until(lambda: "f" in server.calls)
        await full.get("/v1/sessions")
        go.touch()
        assert (first["result"], (await waiting)["result"]) == ("'sent'", "'denied'")
        assert (await run(full, write, session=handle))["result"] == "'sent'"
        async with client("other") as other:
            assert (await other.get("/v1/sessions")).json() == {"error": "Pay first."}


async def test_a_blocking_host_is_served_from_another_loop(rig):
    with BlockingHost(rig.path) as host:
        host.add_tool("one", {}, lambda: 1, read_only=True)
        app = host.asgi_app(authenticate=lambda request: "ann")
        async with served(app) as client, client("any") as http, mcp(http) as agent:
            reply = await agent.call_tool("execute_code", {"code": f"{PRELUDE}call('one')"})
            assert reply.structured_content["result"] == "1"


PROGRAM = """
import asyncio, sys
from hermes_host import BlockingHost, Host

host = {kind}(sys.argv[1])

@host.tool(read_only=True)
def price(sku: str) -> float:
    print("not for the client", flush=True)
    return 9.5

{serve}
"""


@pytest.mark.parametrize(
    ("kind", "serve"),
    [("Host", "asyncio.run(host.serve_stdio())"), ("BlockingHost", "host.serve_stdio()")],
)
async def test_a_host_with_functions_is_served_on_stdio(rig, kind, serve):
    code = PROGRAM.format(kind=kind, serve=serve)
    state = {"XDG_STATE_HOME": str(rig.folder / "state")}
    program = StdioServerParameters(
        command=sys.executable, args=["-c", code, str(rig.path)], env=state
    )
    async with Client(program) as client:
        assert "price" in (await client.list_tools()).tools[0].description
        reply = await client.call_tool("execute_code", {"code": f"{PRELUDE}call('price', sku='a')"})
        assert reply.structured_content["result"] == "9.5"
