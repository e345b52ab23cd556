"""The Python API as a whole."""

import itertools
import subprocess
import sys
import threading

import pytest

import hermes_host
from hermes_host import BlockingHost, End, Host, HostError, Output
from tests.support import numbers, reading, until


def test_the_blocking_form_does_what_the_async_one_does(rig, server):
    with BlockingHost(rig.path) as host:

        @host.tool(read_only=True)
        def price(sku: str) -> float:
            return len(sku) / 2

        session = host.session()
        result = session.execute("from hermes_tools import price, tools\nprice(sku='a')")
        assert (result.status, result.result) == ("success", "0.5")
        assert [(call.server, call.tool, call.arguments) for call in result.calls] == [
            ("host", "price", {"sku": "a"})
        ]
        assert [type(event) for event in session.stream("print(end='a')")] == [Output, End]

        for _ in session.stream("print()\nwhile True: pass"):
            break
        assert session.execute("tools.s.f()['tool']").result == "'f'"
        assert [row.name for row in host.tools() if row.callable] == ["price", "mcp__s__f"]

    assert "hermes-host" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(HostError, match="running"):
        session.execute("1")


async def test_the_blocking_form_works_where_a_loop_is_running_as_in_a_notebook(rig):
    with BlockingHost(rig.path) as host:
        assert host.session().execute("6 * 7").result == "42"


async def test_a_host_takes_a_dict_a_config_or_nothing():
    settings = {"code_execution": {"max_tool_calls": 7}}
    for config, budget in ((settings, 7), (hermes_host.Config(**settings), 7), (None, 50)):
        assert budget in numbers(Host(config).instructions())
    with pytest.raises(HostError, match="running"):
        await Host().session()


async def test_the_description_is_the_same_whatever_order_servers_connect_in(rig):
    listings = {"a": [reading("x"), reading("b__y")], "a__b": [reading("y")], "c": [reading("z")]}
    servers = {name: rig.add_server(name, tools) for name, tools in listings.items()}
    descriptions = set()
    for number, order in enumerate(itertools.permutations(servers)):
        for name, server in servers.items():
            server.set(hang=True, tools=listings[name][:: -1 if number % 2 else 1])
        rig.servers = {name: rig.servers[name] for name in order}
        rig.save()
        async with Host(rig.path) as host:
            for name in order:
                before = host.tool_definition()
                servers[name].set(hang=False)
                await until(lambda before=before: host.tool_definition() != before)
            descriptions.add(host.tool_definition()["description"])
    [description] = descriptions
    assert "mcp__a__x, mcp__c__z" in description


INTERRUPTED = """
import signal, sys, threading
from hermes_host import BlockingHost

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
host = BlockingHost(sys.argv[1])
host.start()

@host.tool(read_only=True)
def ctrl_c():
    main = threading.main_thread().ident
    while sys._current_frames()[main].f_code.co_name != "wait":
        pass
    signal.pthread_kill(main, signal.SIGINT)

session = host.session()
code = "from hermes_tools import ctrl_c\\nx = 1; ctrl_c()\\nwhile True: pass"
for run in (session.execute, lambda code: list(session.stream(code)), host.run_python):
    try:
        run(code)
    except KeyboardInterrupt:
        print(session.execute("x").result)
while any(cell["status"] == "running" for cell in host.history()):
    pass
print(*(cell["status"] for cell in host.history() if cell["status"] != "success"))
"""


def test_ctrl_c_stops_a_blocking_cell_and_a_host_that_is_left_open_lets_python_exit(rig):
    command = [sys.executable, "-c", INTERRUPTED, rig.path]
    output = subprocess.check_output(command, text=True, timeout=90)
    assert output.split() == ["1"] * 3 + ["interrupted"] * 3
