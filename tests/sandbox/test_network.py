"""`sandbox.network` as a list. Public names and addresses are stand-ins that lead to loopback."""

import socket
import ssl
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from hermes_host import Config
from hermes_host.config.hosts import is_listed, narrower, read_authority
from hermes_host.network import proxy
from tests.sandbox.stage import git, write
from tests.support import mentions, until

PUBLIC = "93.184.216.34"
NAMES = {
    "api.example.com": [PUBLIC],
    "a.example.org": ["10.0.0.1", PUBLIC],
    "in.example.org": ["127.0.0.1"],
}
FETCH = """
import os, socket, subprocess, sys, urllib.error, urllib.request

def fetch(url):
    try:
        return urllib.request.urlopen(url, timeout=20).read().decode()
    except urllib.error.HTTPError as error:
        return error.code
    except OSError as error:
        return str(error)

def by_hand(text):
    with socket.create_connection(("127.0.0.1", 3128)) as proxy:
        proxy.sendall(text.encode("latin-1"))
        return proxy.makefile().read()
"""


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers))
        file = self.server.folder / self.path.partition("?")[0].lstrip("/")
        body = file.read_bytes() if file.is_file() else b"hello"
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.server.posted.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers))
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def web(stage, monkeypatch):
    for name in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name}_proxy".upper(), raising=False)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"):
        monkeypatch.delenv(name, raising=False)
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("api.example.com").configure_cert(context)
    authority.cert_pem.write_to_path(stage.workspace / "ca.pem")
    with ExitStack() as stack:
        sites = {
            port: stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Site))
            for port in (80, 443)
        }
        sites[443].socket = context.wrap_socket(sites[443].socket, server_side=True)
        seen, posted, real = [], [], proxy.dial
        for site in sites.values():
            site.seen, site.posted, site.folder = seen, posted, stage.folder / "site"
            threading.Thread(target=site.serve_forever, args=[0.01]).start()
            stack.callback(site.shutdown)

        async def resolve(name):
            if name not in NAMES:
                raise socket.gaierror("no such name")
            return NAMES[name]

        async def dial(address, port, **options):
            assert address in (PUBLIC, "127.0.0.1")
            return await real("127.0.0.1", sites[port].server_port if address == PUBLIC else port)

        monkeypatch.setattr(proxy, "resolve", resolve)
        monkeypatch.setattr(proxy, "dial", dial)
        yield sites[80]


async def test_only_listed_hosts_are_reached_and_each_try_is_in_the_history(stage, web):
    local = f"localhost:{web.server_port}"
    stage.use("bubblewrap", network=["API.example.com.", "*.example.org", local])
    urls = ["api.example.com/a?b", "a.example.org", local, "example.org", "in.example.org"]
    urls += ["api.example.com:81", f"127.0.0.1:{web.server_port}", "gone.example.org"]
    result = await stage.run(f"{FETCH}[fetch('http://' + url) for url in {urls}]")
    assert result.result == repr(["hello"] * 3 + [403] * 4 + [502])
    assert '"example.org", "api.example.com:81"' in result.hint
    [record] = await (await stage.host()).history(result.id)
    outcomes = "made made made not_listed refused not_listed not_listed failed"
    assert [each["outcome"] for each in record["connections"]] == outcomes.split()
    assert record["connections"][0]["address"] == "api.example.com:80"
    assert (web.seen[0][0], len(web.seen)) == ("/a?b", 3)

    direct = f"socket.create_connection(('127.0.0.1', {web.server_port}))"
    assert await stage.working({"direct": direct}) == set()
    forged = "GET http://Api.Example.Com/x HTTP/1.1\r\nHost: inner\r\n\r\n"
    assert "hello" in await stage.value(f"by_hand({forged * 2!r})")
    assert [(path, headers["Host"]) for path, headers in web.seen[3:]] == [
        ("/x", "api.example.com")
    ]

    stage.use("bubblewrap", network=[local, "127.0.0.1"])
    assert await stage.value(f"fetch('http://api.example.com'), fetch('http://{local}')") == (
        403,
        "hello",
    )
    late = f"open('late', 'w').write(str(fetch('http://{local}')))"
    wait = "while not os.path.exists('go'): pass"
    thread = f"threading.Thread(target=exec, args=[{wait + chr(10) + late!r}, globals()])"
    await stage.run(f"import threading; {thread}.start()")
    (stage.workspace / "go").touch()
    await until(
        lambda: (stage.workspace / "late").exists() and (stage.workspace / "late").read_text()
    )
    assert (stage.workspace / "late").read_text() == "403"


@pytest.mark.slow
async def test_requests_httpx_curl_git_and_pip_work(stage, web):
    stage.use("bubblewrap", network=["api.example.com"])
    git(stage.folder, "init", "site/repo")
    git(repository := stage.folder / "site/repo", "commit", "--allow-empty", "-m", "first")
    git(repository, "update-server-info")
    write(stage.folder / "site/simple/thing", '<a href="thing-1.0-py3-none-any.whl">it</a>')
    url = "https://api.example.com"
    commands = [
        f"curl -fsS --cacert ca.pem {url}",
        f"git -c http.sslCAInfo=ca.pem ls-remote {url}/repo/.git | grep refs/heads",
        f"python -m pip index versions thing --isolated --cert ca.pem -i {url}/simple",
    ]
    code = f"""{FETCH}
import httpx2, requests, ssl
requests.post('http://api.example.com', data=b'x' * 3_000_000).raise_for_status()
trust = ssl.create_default_context(cafile='ca.pem')
[requests.get({url!r}, verify='ca.pem').text, httpx2.get({url!r}, verify=trust).text,
 *(subprocess.run(command, shell=True).returncode for command in {commands})]"""
    result = await stage.run(code)
    assert result.result == repr(["hello", "hello", 0, 0, 0]), (result.error, result.output)
    assert list(map(len, web.posted)) == [3_000_000]


async def test_the_hosts_own_proxy_is_used_and_its_login_is_not_shown(stage, web, monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://ann:a%40b@127.0.0.1:{web.server_port}")
    stage.use("bubblewrap", network=["*.example.org"])
    code = f"""{FETCH}
urls = 'http://unknown.example.org/p', 'https://a.example.org', 'http://in.example.org'
*map(fetch, urls), 'ann' in os.environ['HTTPS_PROXY']"""
    plain, tunnel, private, has_login = await stage.value(code)
    assert (plain, private, has_login) == ("hello", 403, False)
    assert mentions(tunnel, "proxy", 403)
    assert [path for path, _ in web.seen] == ["http://unknown.example.org/p", "a.example.org:443"]
    assert {headers["Proxy-Authorization"] for _, headers in web.seen} == {"Basic YW5uOmFAYg=="}


@pytest.mark.parametrize("backend", ["landlock", "none"])
async def test_a_backend_that_cannot_enforce_the_list_gives_no_network(stage, web, backend):
    stage.use(backend, network=[f"127.0.0.1:{web.server_port}"])
    result = await stage.run(f"{FETCH}fetch('http://127.0.0.1:{web.server_port}')")
    assert "unreachable" in result.result
    assert mentions(result.warning, "bubblewrap", "list")


@pytest.mark.parametrize(
    ("spelt", "read"),
    [
        ("API.Example.com.:443", "api.example.com:443"),
        ("bücher.example", "xn--bcher-kva.example"),
        *((short, "127.0.0.1") for short in ("127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1")),
        ("[::FFFF:127.0.0.1]", "127.0.0.1"),
        *((bad, None) for bad in ("a\0.example.org", "a\r\n.example.org", "[::1%25.example.org]")),
        *((bad, None) for bad in ("a@example.org", "a..b", "a:0", "a:70000", "", "1.2.3.4.5")),
    ],
)
def test_a_host_has_one_spelling_or_none(spelt, read):
    if read is None:
        with pytest.raises(ValueError):  # noqa: PT011
            read_authority(spelt)
    else:
        assert str(read_authority(spelt)) == read


def test_no_private_address_passes_for_public_in_any_wrapping():
    private = """127.0.0.1 10.1.1.1 192.168.0.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1
        :: fe80::1 fd00::1
        ::ffff:10.0.0.1 64:ff9b::7f00:1 2002:7f00:1:: ::127.0.0.1 64:ff9b:1::1 ff02::1"""
    assert list(filter(proxy.is_public, private.split())) == []
    assert all(map(proxy.is_public, [PUBLIC, f"64:ff9b::{PUBLIC}", "2606:4700::1"]))


def test_lists_narrow_and_a_bad_entry_is_named():
    wide = ("*.example.org", "a.com", "b.com:22")
    assert set(narrower(wide, ("x.example.org", "a.com:443", "b.com", "c.com"))) == {
        "x.example.org",
        "a.com:443",
    }
    assert [narrower(True, wide), narrower(wide, True), narrower(wide, False)] == [
        wide,
        wide,
        False,
    ]
    assert not is_listed(read_authority("badexample.org:80"), wide)
    for entry in ("https://a.com", "*", "a.com/path"):
        with pytest.raises(ValueError, match="scheme"):
            Config(code_execution={"sandbox": {"network": [entry]}})
