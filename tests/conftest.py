import gc
import os
import subprocess
import sys

import pytest
import pytest_asyncio

from tests.servers.handle import SERVERS
from tests.shared_kernel import SharedKernel
from tests.support import Rig

# nbformat imports jsonschema, which would import this for a format that no test checks. It builds a
# grammar as it is imported, and that takes each worker several seconds.
sys.modules.setdefault("rfc3987_syntax", None)

NEXT_TEST = pytest.StashKey()
HAS_FAILED = pytest.StashKey()


def shares_a_kernel(test):
    return test is not None and test.get_closest_marker("shared_kernel") is not None


def pytest_configure(config):
    config.addinivalue_line("markers", "shared_kernel: its `rig` has a kernel that is not new")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make many objects and little garbage, so the garbage collector can wait."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


def pytest_collection_modifyitems(items):
    """The tests that share a kernel run one after another, on the event loop of its host."""
    items.sort(key=shares_a_kernel)
    for test in filter(shares_a_kernel, items):
        test.add_marker(pytest.mark.asyncio(loop_scope="session"), append=False)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item, nextitem):
    item.stash[NEXT_TEST] = nextitem


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        item.stash[HAS_FAILED] = True
    # .ci/run installs every optional part, so there a skip means that something is broken.
    if report.skipped and os.environ.get("HERMES_TESTS_MAY_NOT_SKIP"):
        report.outcome, report.longrepr = "failed", f"May not skip here: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _keep_away_from_the_users_files(tmp_path, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.delenv("HERMES_KERNEL_CONFIG", raising=False)


@pytest.fixture
def rig(request):
    return request.getfixturevalue("_shared_rig" if shares_a_kernel(request.node) else "_own_rig")


@pytest.fixture
async def _own_rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    await rig.close()


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def _shared_kernel(tmp_path_factory):
    shared = SharedKernel(lambda: tmp_path_factory.mktemp("shared"))
    yield shared
    await shared.close()


@pytest_asyncio.fixture(loop_scope="session")
async def _shared_rig(request, _shared_kernel, tmp_path):
    """The kernel ends before any test that does not share it, since some count processes."""
    yield await _shared_kernel.lend(tmp_path)
    stash = request.node.stash
    is_wanted = shares_a_kernel(stash.get(NEXT_TEST, None))
    await _shared_kernel.take_back(keep=is_wanted and HAS_FAILED not in stash)


@pytest.fixture
def server(rig):
    """The raw server `s`, with the read-only tool `f` and the write-capable `w`."""
    return rig.add_server()


class HttpServer:
    """tests/servers/sdk.py on a loopback port, which it keeps across restarts."""

    def __init__(self, transport):
        self.transport, self.port, self.process = transport, 0, None
        self.start()

    @property
    def entry(self):
        if self.transport == "sse":
            return {"url": f"http://127.0.0.1:{self.port}/sse", "transport": "sse"}
        return {"url": f"http://127.0.0.1:{self.port}/mcp"}

    def start(self):
        command = [sys.executable, str(SERVERS / "sdk.py"), self.transport, str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.port = int(self.process.stdout.readline())

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


@pytest.fixture
def start_http_server():
    started = []

    def start(transport="http"):
        started.append(HttpServer(transport))
        return started[-1]

    yield start
    for server in started:
        server.stop()
