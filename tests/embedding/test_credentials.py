"""A session's credentials for one of the host's servers take the place of the operator's."""

import asyncio
import re

import pytest

from hermes_host import ConfigError
from hermes_host.cells.guest import GuestCell, guest_request
from tests.embedding.test_serving import run, served
from tests.servers.protected import ProtectedServer
from tests.support import PRELUDE, CellWithNoKernel
from tests.tools.test_authentication import browser, login  # noqa: F401

OWN = {"s": {"headers": {"authorization": "Bearer the-users"}}}


@pytest.fixture
def crm(rig):
    server = ProtectedServer()
    server.access_tokens.add("the-users")
    rig.configure_server(url=server.url)
    yield server
    server.stop()


async def headers_sent(crm, session):
    """The `Authorization` headers of a call, or None if it did not arrive."""
    guest = GuestCell(session.context, guest_request(""))
    outcome = await CellWithNoKernel(guest).attempt("s/f")
    await guest.close()
    return crm.credentials.pop() if outcome == "sent" else None


@pytest.mark.parametrize("way", ["header", "bearer_token", "user info", "oauth"])
async def test_only_the_sessions_header_is_sent_however_the_operator_logs_in(rig, crm, way):
    if way == "oauth":
        rig.configure_server(auth="oauth")
        assert (await login(rig)).exit_code == 0
    elif way == "user info":
        rig.configure_server(url=crm.url.replace("//", "//operator:p@ss-word@"))
    elif way == "header":
        rig.configure_server(headers={"Authorization": "Bearer the-operators"})
    else:
        rig.configure_server(bearer_token="the-operators")
    crm.access_tokens.add("the-operators")
    host = await rig.host()
    for identity in (None, "ann"):
        session = await host.session(identity=identity, mcp_servers=OWN)
        assert await headers_sent(crm, session) == ["Bearer the-users"]
    if way == "oauth":
        assert await headers_sent(crm, await host.session()) not in (None, ["Bearer the-users"])
        session = await host.session(identity="bob", mcp_servers={"s": {"headers": {"X-A": "b"}}})
        assert await headers_sent(crm, session) is None
        [warning] = session.warnings()
        assert "hermes-kernel login" not in warning  # That would log the operator in.


async def test_credentials_that_would_give_way_to_the_operators_are_refused(rig, crm):
    rig.configure_server("local", command="server", env={"TOKEN": "the-operators"})
    host = await rig.host()
    for own, culprit in [
        ({"s": {"headers": {"Authorization": None}}}, "headers.Authorization"),
        ({"s": {"bearer_token": None}}, "bearer_token"),
        ({"s": {"url": None}}, "url"),
        ({"s": {"env": {"TOKEN": "the-users"}}}, "env"),
        ({"local": {"env": {"TOKEN": None}}}, "env.TOKEN"),
        ({"local": {"bearer_token": "the-users"}}, "headers"),
    ]:
        with pytest.raises(ConfigError, match=re.escape(culprit)):
            await host.session(identity="ann", mcp_servers=own)


async def test_a_request_without_credentials_takes_none_from_a_running_cell(rig, crm):
    rig.configure_server(bearer_token="the-operators")
    crm.access_tokens.add("the-operators")
    host, entered, release = await rig.host(), asyncio.Event(), asyncio.Event()

    @host.tool(read_only=True)
    async def pause():
        entered.set()
        await release.wait()

    def authenticate(request):
        return {"identity": "ann", "mcp_servers": OWN if request.method == "POST" else None}

    async with served(host.asgi_app(authenticate=authenticate)) as client, client("any") as ann:
        cell = asyncio.create_task(run(ann, f"{PRELUDE}call('pause'); call('s/f')"))
        await entered.wait()
        await ann.get("/v1/sessions")
        release.set()
        await cell
    assert crm.credentials == [["Bearer the-users"]]
