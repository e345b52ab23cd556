"""Background services, with real servers on the loopback."""

import asyncio
import http.client
import re
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from hermes_host import HostError
from hermes_host.processes.reaper import Reaper
from hermes_host.services import BackgroundServices, service
from tests.launchers.project import BACKENDS
from tests.sandbox.stage import write
from tests.support import mentions, until, until_gone

pytestmark = pytest.mark.slow

SERVE = "python -m http.server $PORT --bind 127.0.0.1"
ANNOUNCE = """echo '{"host": "0.0.0.0", "port": "1234"}'"""
STUBBORN = """
import http.server, os, signal
signal.signal(signal.SIGTERM, lambda *_: print("not leaving"))
address = "127.0.0.1", int(os.environ["PORT"])
http.server.HTTPServer(address, http.server.SimpleHTTPRequestHandler).serve_forever()
"""
TIDY = """
import signal, sys, time
def leave(*_):
    time.sleep(0.2)
    open("tidied", "w").close()
    sys.exit()
signal.signal(signal.SIGTERM, leave)
open("listening", "w").close()
signal.pause()
"""
HOST = """
import asyncio, sys
from hermes_host import Host
from hermes_host.services import BackgroundServices

async def main():
    async with Host(sys.argv[1]) as host:
        context = host.context
        services = BackgroundServices(context.launch_context, context.shared.runtime, host._reaper)
        print((await services.start(".", "python app.py")).pid, flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.fixture
async def services(project):
    project.configure(services=True)
    context, reaper = (await project.host()).context, Reaper()
    services = BackgroundServices(context.launch_context, context.shared.runtime, reaper)
    yield services
    await services.close()
    reaper.close()


def fetch(url, path="/"):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        connection.request("GET", path)
        return connection.getresponse().read().decode()
    finally:
        connection.close()


def family(pid):
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


@pytest.mark.parametrize("backend", [*BACKENDS, "none"])
async def test_a_server_is_started_fetched_and_stopped(project, services, backend):
    project.use(backend)
    folder = write(project.workspace / "app/page.txt", "hello").parent
    (folder / "private.txt").symlink_to(write(project.home / "private.txt", "private"))
    started = await services.start("app", SERVE, port := service.free_port())
    assert (started.path, started.url) == (str(folder), f"http://127.0.0.1:{port}")
    assert fetch(started.url, "/page.txt") == "hello"
    assert (fetch(started.url, "/private.txt") == "private") == (backend == "none")
    assert services.running() == [started]
    with pytest.raises(HostError, match=started.url):
        await services.start(f"{folder}/../app/", SERVE)

    processes = family(started.pid)
    project.configure(read_only=True, services=False)
    project.path.write_text("{")
    assert [await services.stop(folder), await services.stop(folder)] == [True, False]
    await until_gone(processes)
    assert services.running() == []
    assert "GET /page.txt" in services.logs("app")
    assert mentions(services.logs("app").splitlines()[-1], "stopped")


@pytest.mark.parametrize("backend", BACKENDS)
async def test_the_whole_group_gets_sigterm_and_a_grace_and_then_sigkill(
    project, services, backend
):
    project.use(backend)
    project.monkeypatch.setattr(service, "GRACE_SECONDS", 60)
    write(project.workspace / "tidy.py", TIDY)
    await services.start(".", f"{ANNOUNCE}; python tidy.py | cat")
    await until((project.workspace / "listening").exists)
    await services.stop(".")
    assert (project.workspace / "tidied").exists()

    project.monkeypatch.setattr(service, "GRACE_SECONDS", 0.1)
    write(project.workspace / "app.py", STUBBORN)
    started = await services.start(".", "(setsid sleep 600 &); python app.py")
    processes = family(started.pid)
    assert "sleep" in [psutil.Process(pid).name() for pid in processes]
    assert await asyncio.gather(services.stop("."), services.close()) == [True, None]
    await until_gone(processes)
    with pytest.raises(ConnectionRefusedError):
        fetch(started.url)
    with pytest.raises(HostError, match="closing"):
        await services.start(".", SERVE)


async def test_of_callers_who_race_one_gets_the_path(project, services):
    (project.workspace / "alias").symlink_to(".")
    starts = [services.start(path, f"{ANNOUNCE}; sleep 600") for path in (".", "alias", ".")]
    first, *others = await asyncio.gather(*starts, return_exceptions=True)
    assert first.url == "http://127.0.0.1:1234"
    assert [(type(error), mentions(error, "starting")) for error in others] == [
        (service.ServiceError, True)
    ] * 2


async def test_one_that_is_still_starting_can_be_stopped_or_abandoned(project, services):
    began = project.workspace / "began"
    for moment in ("at once", "once it runs"):
        starting = asyncio.create_task(services.start(".", "touch began; sleep 600"))
        await (asyncio.sleep(0) if moment == "at once" else until(began.exists))
        assert await services.stop(".")
        with pytest.raises(HostError, match="stopped"):
            await starting
    began.unlink()
    starting = asyncio.create_task(services.start(".", "touch began; sleep 600"))
    await until(began.exists)
    starting.cancel()
    await until(lambda: "stopped" in services.logs("."))


async def test_a_failed_start_gives_the_end_of_its_output(project, services):
    with pytest.raises(HostError, match="status 3") as failure:
        await services.start(".", "seq 1000; exit 3")
    assert "\n1000\n" in str(failure.value)
    assert "\n700\n" not in str(failure.value)
    project.monkeypatch.setattr(service, "READY_SECONDS", 0.2)
    with pytest.raises(HostError, match=r"0\.2 s.*port"):
        await services.start(".", "sleep 600")


@pytest.mark.parametrize("backend", BACKENDS)
async def test_a_crash_frees_the_path_and_ends_its_workers(project, services, backend):
    project.use(backend)
    wait = "until test -e crash; do sleep 0.02; done"
    await services.start(".", f"sleep 600 & {ANNOUNCE}; {wait}; echo oops; exit 4")
    write(project.workspace / "crash")
    await until(lambda: not services.running())
    assert re.search(r"oops\n.*status 4.*\n$", services.logs("."))
    started = await services.start(".", f"{SERVE} &")
    assert "crash" in fetch(started.url)


async def test_its_log_is_bounded_and_redacted_and_it_has_no_way_to_a_tool(project, services):
    write(project.workspace / ".env", "API_TOKEN=fake-token-1234\n")
    project.configure(sandbox={"read": [str(project.workspace / ".env")]})
    write(
        project.workspace / "app.py",
        "import os\nfrom hermes_kernel.channel import rpc\n"
        "print('x' * 500_000)\n"
        "for letter in os.environ['API_TOKEN']: print(letter, end='')\n"
        "try: rpc.host.request('budget')\n"
        "except Exception as error: print('', type(error).__name__)\n",
    )
    await services.start(".", f"python app.py; {ANNOUNCE}; sleep 600")
    text = services.logs(".")
    assert re.match(r"\[.+\]\nx", text), "a first line says that some was dropped"
    assert len(text) < service.MAX_LOG_CHARACTERS + 100
    assert "x\n[REDACTED] ToolUnavailable" in text


async def test_bad_input_and_the_config_refuse_by_name_and_start_nothing(project, services):
    _, busy = project.listen(("127.0.0.1", 0), socket.AF_INET)
    command = "touch ran"
    for arguments, cause in [
        (("..", command), "path.*workspace"),
        (("missing", command), "path.*'missing'"),
        (("", command), "path"),
        ((None, command), "path"),
        ((".", " "), "command"),
        ((".", ["ls"]), "command"),
        *(((".", command, port), "port.*65535") for port in (0, 70_000, "80", True)),
        ((".", command, busy), f"port {busy}"),
    ]:
        with pytest.raises(HostError, match=cause):
            await services.start(*arguments)
    for settings, cause in [
        ({"services": False}, "code_execution.services"),
        ({"read_only": True}, "read_only"),
    ]:
        project.configure(**settings)
        with pytest.raises(HostError, match=cause):
            await services.start(".", command)
    with pytest.raises(HostError, match="missing"):
        services.logs("missing")
    assert not (project.workspace / "ran").exists()


@pytest.mark.parametrize(
    ("line", "url"),
    [
        ('{"host": "::", "port": 80}', "http://[::1]:80"),
        ('{"host": "localhost", "port": "81", "more": 1}', "http://localhost:81"),
        ('{"host": "user@elsewhere/", "port": 80}', None),
        ('{"host": "::1", "port": 70000}', None),
        ('{"host": "::1", "port": true}', None),
        ('{"port": 80}', None),
        ("{" * 3000, None),
    ],
)
async def test_an_announcement_is_an_address_or_is_ignored(project, line, url):
    output = service.ServiceLog((await project.host()).context.redactor)
    for byte in f"starting\n{line}\n".encode():
        output.write("stdout", bytes([byte]))
    assert output.announced == url


@pytest.mark.parametrize("backend", BACKENDS)
async def test_it_ends_with_a_host_that_is_killed(project, backend):
    project.use(backend)
    project.configure(services=True)
    write(project.workspace / "app.py", STUBBORN)
    with subprocess.Popen(
        [sys.executable, "-c", HOST, project.path], stdout=subprocess.PIPE
    ) as host:
        try:
            processes = family(int(host.stdout.readline()))
        finally:
            host.send_signal(signal.SIGKILL)
    await until_gone(processes)
