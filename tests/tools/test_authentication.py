"""Bearer headers, OAuth and TLS, against servers on loopback."""

import asyncio
import socket
import ssl
import sys
import webbrowser

import httpx2
import pytest
import trustme
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization

from hermes_host.frontends.cli import main
from tests.servers.protected import ProtectedServer
from tests.support import mentions, run_program

pytestmark = pytest.mark.slow


@pytest.fixture
def start(rig):
    """Starts a protected server as the entry `s`."""
    started = []

    def start(tls=None, **entry):
        started.append(ProtectedServer(tls))
        rig.configure_server(url=started[-1].url, **entry)
        return started[-1]

    rig.configure(state_dir=str(rig.folder / "state"), catalog_max_age=600)
    yield start
    for server in started:
        server.stop()


@pytest.fixture(autouse=True)
def browser(monkeypatch):
    """The URLs that were opened. Each is followed, as a browser would."""
    opened = []

    def open_url(url):
        opened.append(url)
        httpx2.get(url, follow_redirects=True, verify=False, trust_env=False)

    monkeypatch.setattr(webbrowser, "open", open_url)
    return opened


async def login(rig, name="s", **options):
    arguments = ["login", name, "--config", str(rig.path)]
    return await asyncio.to_thread(CliRunner().invoke, main, arguments, **options)


async def failure(rig):
    """Why the server cannot be listed, or None."""
    [row] = await (await rig.host()).tools()
    return row.detail


async def test_a_bearer_header_follows_the_env_file(rig, start):
    start(headers={"Authorization": "Bearer ${API_TOKEN}"}).access_tokens.add("the-right-one")
    assert mentions(await failure(rig), "API_TOKEN")
    (rig.folder / ".env").write_text("API_TOKEN=the-wrong-one")
    assert mentions(await failure(rig), 401, "credentials")
    (rig.folder / ".env").write_text("API_TOKEN=the-right-one")
    assert await rig.value("tools.s.f()") == "done"


@pytest.mark.parametrize("entry", [{"auth": "oauth"}, {}])
async def test_a_host_asks_for_a_login_and_then_uses_it(rig, start, browser, entry):
    server = start(**entry)
    server.metadata_path = "/named/only/in/the/challenge"
    assert "`hermes-kernel login s`" in await failure(rig)
    assert (browser, server.clients) == ([], {})

    assert (await login(rig)).exit_code == 0
    assert await rig.value("tools.s.f()") == "done"
    assert (len(browser), server.grants) == (1, ["authorization_code"])


async def test_the_command_opens_a_browser_and_keeps_the_tokens_private(rig, start, monkeypatch):
    server = start()
    script = rig.folder / "browser.py"
    script.write_text(
        "import sys, urllib.request as r\nr.build_opener(r.ProxyHandler({})).open(sys.argv[1])"
    )
    monkeypatch.setenv("BROWSER", f"{sys.executable} {script} %s &")
    done = run_program("login", "s", "--config", rig.path)
    assert done.returncode == 0, done.stderr
    assert f"{server.origin}/authorize?" in done.stderr

    [token] = server.access_tokens
    folder = rig.folder / "state/oauth"
    [store] = folder.glob("v1/*/*")
    assert token.encode() in store.read_bytes()
    assert token not in done.stdout + done.stderr
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")]} == {0}


@pytest.mark.parametrize("lists_for_anyone", [False, True])
async def test_an_expired_token_is_refreshed_once_for_many_calls(rig, start, lists_for_anyone):
    server = start(auth="oauth")
    server.lists_for_anyone = lists_for_anyone
    await login(rig)
    await rig.value("tools.s.f()")
    for _ in range(2):  # The second needs the refresh token that the first was given.
        server.access_tokens.clear()
        result = await rig.run("tools.s.f.map([{}] * 8)")
        assert (result.result, result.tool_calls_made) == (repr(["done"] * 8), 8), result.error
    assert server.grants == ["authorization_code", "refresh_token", "refresh_token"]
    assert len(server.calls) == 17


async def test_oauth_works_over_sse(rig, start):
    server = start(auth="oauth", transport="sse")
    server.url = f"{server.origin}/sse"
    server.metadata_path = "/.well-known/oauth-protected-resource/sse"
    rig.configure_server(url=server.url)
    assert "hermes-kernel login s" in await failure(rig)
    await login(rig)
    await rig.value("tools.s.f()")
    server.access_tokens.clear()
    assert await rig.value("tools.s.f()") == "done"
    assert (server.grants[-1], server.calls) == ("refresh_token", ["f", "f"])


async def test_the_gate_decides_again_after_a_refresh(rig, start):
    server = start(auth="oauth")
    await login(rig)
    await rig.value("tools.s.f()")
    server.access_tokens.clear()
    server.on_refresh = lambda: rig.configure(grants={"deny": ["s/f"]})
    assert await rig.value("raw_call('s/f')") == "denied"
    assert server.calls == ["f"]


async def test_a_login_that_no_longer_serves_is_asked_for_again(rig, start, browser):
    server = start(auth="oauth")
    await login(rig)
    await rig.value("f = tools.s.f")
    server.missing_scope = "admin"
    assert "add 'admin' to mcp_servers.s.oauth.scope" in (await rig.run("f()")).error

    server.missing_scope = None
    server.access_tokens.clear()
    server.refresh_tokens.clear()
    result = await rig.run("f()")
    assert "`hermes-kernel login s`" in result.error
    assert (await rig.run("import sys; sys.last_value.may_have_run")).result == "False"
    assert (len(browser), server.calls) == (1, [])
    await login(rig)
    assert await rig.value("f()") == "done"


async def test_tokens_do_not_follow_an_entry_to_another_url_or_state_folder(rig, start):
    first = start(auth="oauth")
    await login(rig)
    assert await failure(rig) is None
    rig.configure(state_dir=str(rig.folder / "elsewhere"))
    assert "hermes-kernel login s" in await failure(rig)
    rig.configure(state_dir=str(rig.folder / "state"))
    start().access_tokens = first.access_tokens
    assert "hermes-kernel login s" in await failure(rig)


async def test_a_client_that_was_registered_beforehand_logs_in_and_refreshes(rig, start):
    server = start(auth="oauth")
    server.registers, server.clients = False, {"mine": "my-client-secret"}
    assert "mcp_servers.s.oauth.client_id" in (await login(rig)).stderr

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    client = {"clientId": "mine", "clientSecret": "my-client-secret", "scopes": ["a", "b"]}
    rig.configure_server(oauth=client | {"redirect_port": port})
    declined = await login(rig, input="n\n")
    assert (declined.exit_code, server.authorizations) == (1, [])
    assert server.origin in declined.stderr

    assert (await login(rig, input="y\n")).exit_code == 0
    [asked] = server.authorizations
    assert (asked["scope"], asked["redirect_uri"]) == ("a b", f"http://127.0.0.1:{port}/callback")
    server.access_tokens.clear()
    assert await failure(rig) is None
    assert server.grants == ["authorization_code", "refresh_token"]


async def test_a_login_that_cannot_work_says_why(rig, start):
    start().declines = True
    rig.configure_server("local", command="x")
    rig.configure_server("keyed", url=rig.servers["s"]["url"], headers={"Authorization": "x"})
    rig.configure_server("odd", url=rig.servers["s"]["url"], oauth={"redirect_uri": "{x}"})
    for name, status, expected in [
        ("s", 1, "access_denied"),
        ("odd", 1, "mcp_servers.odd.oauth"),
        ("missing", 2, "keyed, local, odd, s"),
        ("local", 2, "url"),
        ("keyed", 2, "auth: oauth"),
    ]:
        result = await login(rig, name)
        assert (result.exit_code, expected in result.stderr) == (status, True), result.stderr


@pytest.fixture
def authority(rig):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(rig.folder / "ca.pem")
    return authority


@pytest.fixture
def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


async def test_a_certificate_is_checked_as_ssl_verify_says(rig, start, tls):
    start(tls).lists_for_anyone = True
    assert mentions(await failure(rig), "certificate", "ssl_verify")
    rig.configure_server(ssl_verify="missing.pem")
    assert mentions(await failure(rig), "missing.pem", "No such file")
    for verify in ("ca.pem", "false"):
        rig.configure_server(ssl_verify=verify)
        assert await failure(rig) is None


async def test_oauth_trusts_the_same_authority(rig, start, tls):
    start(tls, ssl_verify="ca.pem")
    assert (await login(rig)).exit_code == 0
    assert await failure(rig) is None


async def test_a_client_certificate_is_sent_in_each_of_its_forms(rig, start, tls, authority):
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    mine = authority.issue_cert("client.test")
    mine.private_key_and_cert_chain_pem.write_to_path(rig.folder / "both.pem")
    mine.cert_chain_pems[0].write_to_path(rig.folder / "c.crt")
    mine.private_key_pem.write_to_path(rig.folder / "c.key")
    locked = serialization.load_pem_private_key(mine.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"open sesame"),
    )
    (rig.folder / "locked.key").write_bytes(locked)

    start(tls, ssl_verify="ca.pem").lists_for_anyone = True
    assert await failure(rig) is not None
    for cert, key in [
        ("both.pem", None),
        ("c.crt", "c.key"),
        (["c.crt", "locked.key", "open sesame"], None),
    ]:
        rig.configure_server(client_cert=cert, client_key=key)
        assert await failure(rig) is None
    rig.configure_server(client_cert=["c.crt", "locked.key"])
    assert mentions(await failure(rig), "key", "password")
