"""What every HTTP request must pass, and how a refusal reaches its client."""

import asyncio
import socket
from contextlib import closing
from functools import partial
from http.client import HTTPConnection

import httpx2
import pytest
from starlette.responses import Response

from hermes_host.serving.http import server
from hermes_host.serving.http.guard import MAX_BODY_BYTES, Guard

TOKEN = "a-token-for-tests"
LOCAL, OPEN = "127.0.0.1", "0.0.0.0"


@pytest.mark.parametrize(
    ("address", "headers", "status"),
    [
        (LOCAL, {}, 204),
        (LOCAL, {"Authorization": f"bearer  {TOKEN} "}, 204),
        (LOCAL, {"Authorization": ""}, 401),
        (LOCAL, {"Authorization": "Bearer"}, 401),
        (LOCAL, {"Authorization": f"Bearer {TOKEN}x"}, 401),
        (LOCAL, {"Authorization": f"Bearer {TOKEN[:-1]}"}, 401),
        (LOCAL, {"Authorization": f"Basic {TOKEN}"}, 401),
        (LOCAL, {"Authorization": b"Bearer \xe9"}, 401),
        (LOCAL, {"Host": "[::1]:80"}, 204),
        (LOCAL, {"Host": "127.0.0.2"}, 204),
        (LOCAL, {"Host": "PROXY.example:443"}, 204),
        (LOCAL, {"Host": ""}, 421),
        (LOCAL, {"Host": "rebound.example"}, 421),
        (LOCAL, {"Host": "localhost.rebound.example:80"}, 421),
        (LOCAL, {"Host": "rebound.example@localhost"}, 421),
        (LOCAL, {"Host": "192.0.2.1"}, 421),
        (OPEN, {"Host": "192.0.2.1"}, 204),
        (OPEN, {"Host": socket.gethostname()}, 204),
        (OPEN, {"Host": "rebound.example"}, 421),
        (LOCAL, {"Origin": "http://localhost:8000"}, 204),
        (LOCAL, {"Origin": "https://localhost:8000"}, 204),
        (LOCAL, {"Origin": "http://localhost:8001"}, 403),
        (LOCAL, {"Origin": "http://other.example"}, 403),
        (LOCAL, {"Origin": "null"}, 403),
        (LOCAL, {"Content-Length": str(MAX_BODY_BYTES)}, 204),
        (LOCAL, {"Content-Length": str(MAX_BODY_BYTES + 1)}, 413),
        (LOCAL, {"Content-Length": "9" * 5000}, 413),
        # A stranger learns nothing of the token, and nothing of the limits without it.
        (LOCAL, {"Host": "rebound.example", "Origin": "null", "Authorization": ""}, 421),
        (LOCAL, {"Origin": "null", "Authorization": ""}, 403),
        (LOCAL, {"Authorization": "", "Content-Length": "9" * 20}, 401),
    ],
    ids=lambda value: str(value)[:60],
)
async def test_a_request_reaches_the_app_only_if_it_passes(address, headers, status):
    guard = Guard(Response(status_code=204), TOKEN, address, ["Proxy.Example"])
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(guard)) as http:
        headers = {"Authorization": f"Bearer {TOKEN}", **headers}
        response = await http.post("http://localhost:8000/v1/exec", headers=headers)
    assert response.status_code == status
    assert status == 204 or response.json()["error"]
    assert ("WWW-Authenticate" in response.headers) == (status == 401)


@pytest.mark.parametrize(
    ("token", "path", "status"),
    [
        ("the-approvers", "/v1/approvals", 204),
        ("the-approvers", "/v1/approvals/abc", 204),
        ("the-approvers", "/v1/exec", 403),
        ("the-approvers", "/v1/approvals-and-more", 403),
        (TOKEN, "/v1/approvals", 403),
        (TOKEN, "/v1/%61pprovals/abc", 403),
        ("neither", "/v1/approvals", 401),
    ],
)
async def test_each_token_opens_only_its_own_routes(token, path, status):
    guard = Guard(Response(status_code=204), TOKEN, LOCAL, [], approver_token="the-approvers")
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(guard)) as http:
        headers = {"Authorization": f"Bearer {token}"}
        assert (await http.post(f"http://localhost{path}", headers=headers)).status_code == status


async def test_an_early_answer_reaches_a_client_that_sends_its_whole_body_first():
    def post(body, token=TOKEN):
        with closing(HTTPConnection(*address, timeout=30)) as client:
            headers = {"Authorization": f"Bearer {token}", "Connection": "close"}
            client.request("POST", "/nowhere", body, headers)
            with client.getresponse() as response:
                return response.status

    with socket.create_server((LOCAL, 0)) as listener:
        address, large = listener.getsockname(), b" " * MAX_BODY_BYTES
        guard = partial(Guard, token=TOKEN, address=LOCAL, more_names=())
        serving = asyncio.create_task(server.serve(listener, [], guard))
        try:
            requests = [(large + b" ",), (large, "wrong"), (large,), (iter([large]),)]
            statuses = [await asyncio.to_thread(post, *request) for request in requests]
        finally:
            serving.cancel()
            await asyncio.wait([serving])
    assert statuses == [413, 401, 404, 404]
