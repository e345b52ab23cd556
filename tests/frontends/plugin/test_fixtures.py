"""The fixtures, the marker and the report, in a project of their own."""

import json
import os
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]


def test_an_unused_plugin_imports_nothing_of_the_host(pytester, run):
    pytester.makepyfile("""
        import sys

        def test_it(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("hermes")
            assert sorted(name for name in sys.modules if name.startswith("hermes_")) == [
                "hermes_host", "hermes_host.frontends", "hermes_host.frontends.pytest_plugin"
            ]
            assert not {"mcp", "pydantic", "zmq", "nbformat", "yaml"} & sys.modules.keys()
    """)
    run().assert_outcomes(passed=1)


@pytest.mark.parametrize("options", [[], pytest.param(["-n", "2"], marks=pytest.mark.slow)])
def test_plain_and_async_tests_get_a_host_that_ignores_the_developers_files(
    pytester, run, monkeypatch, options
):
    own = Path(os.environ["XDG_CONFIG_HOME"], "hermes-kernel", "config.yaml")
    own.parent.mkdir(parents=True)
    own.write_text("code_execution: {max_tool_calls: 0}\n")
    monkeypatch.setenv("HERMES_KERNEL_CONFIG", str(own))
    pytester.makepyfile("""
        import pytest

        CELL = "from hermes_tools import call\\nopen('note', 'w').close()\\ncall('s/f')"

        def test_plain(hermes_host, hermes_session, tmp_path_factory):
            hermes_host.fake("s/f", 1)
            assert hermes_session.execute(CELL).result == "1"
            assert [path.name for path in hermes_host.workspace.iterdir()] == ["note"]
            assert hermes_host.workspace.is_relative_to(tmp_path_factory.getbasetemp())

        @pytest.mark.asyncio
        async def test_async(hermes_host, hermes_session):
            hermes_host.fake("s/f", 2)
            assert list(hermes_host.workspace.iterdir()) == []
            assert (await hermes_session.execute(CELL)).result == "2"

        @pytest.mark.asyncio(loop_scope="module")
        async def test_on_a_shared_loop(hermes_host):
            session = await hermes_host.session("named")
            assert (await session.execute("3")).result == "3"
            assert [cell["source"] for cell in await hermes_host.history()] == ["pytest"]
    """)
    run(*options).assert_outcomes(passed=3)
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()
    assert not (pytester.path / "note").exists()


@pytest.mark.slow
def test_markers_are_laid_over_the_projects_config_with_the_nearest_last(pytester, run):
    pytester.makeini("[pytest]\nhermes_config = deploy/config.yaml")
    (pytester.mkdir("deploy") / "config.yaml").write_text("""
mcp_servers:
  crm: {command: crm-server, env: {TOKEN: "${NOT_SET_HERE}"}, tools: {exclude: [hidden]}}
code_execution: {expose_mcp_tools: [crm], grants: {deny: [crm/wipe]}, workspace: /nowhere}
""")
    pytester.makepyfile("""
        import pytest

        pytestmark = pytest.mark.hermes(grants={"allow": ["crm/edit"]})

        def reasons(host):
            for name in ("crm/get", "crm/hidden", "crm/wipe", "other/get"):
                host.fake(name, 1)
            host.fake("crm/edit", 1, read_only=False)
            return [status.reason for status in host.tools()]  # edit, get, hidden, wipe, get

        def test_file(hermes_host):
            assert reasons(hermes_host) == [None, None, "not_exposed", "denied", "not_exposed"]
            assert hermes_host.workspace.is_dir()

        @pytest.mark.hermes(grants={"allow": []}, expose_mcp_tools=True)
        def test_nearer(hermes_host):
            assert reasons(hermes_host) == ["not_read_only", None, "not_exposed", "denied", None]

        @pytest.mark.hermes({"code_execution": {"expose_mcp_tools": ["other"]}})
        def test_dict(hermes_host):
            assert reasons(hermes_host) == ["not_exposed"] * 4 + [None]

        @pytest.mark.hermes(max_tool_call=1)
        def test_misspelt(hermes_host): ...

        @pytest.mark.hermes("missing.yaml")
        def test_missing(hermes_host): ...

        async def test_not_marked(hermes_host): ...
    """)
    result = run("-p", "no:asyncio", "-W", "ignore::pytest.PytestConfigWarning")
    result.assert_outcomes(passed=3, errors=3)
    result.stdout.fnmatch_lines(
        [
            "*'max_tool_call'*max_tool_calls*",
            "*missing.yaml*",
            "*hermes_host*pytest-asyncio*",
        ]
    )


def test_a_failed_tests_report_shows_its_cells_output_and_calls(pytester, run, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "tok-0123456789")
    pytester.makepyfile("""
        import os

        def test_it(hermes_host, hermes_session):
            hermes_host.fake("shop/price", 9.5)
            hermes_host.fake("shop/refund", read_only=False)
            hermes_session.execute("from hermes_tools import call\\nprint('hello')", label="first")
            token = os.environ["SHOP_TOKEN"]
            code = f"call('shop/price', dict(key='{token}'))\\ncall('shop/refund')"
            *_, end = hermes_session.stream(code)
            assert end.result.status == "success"

        def test_an_assertion_in_a_fake(hermes_host):
            def price(sku):
                assert sku == "a"

            hermes_host.fake("shop/price", price)
            hermes_host.run_python("import hermes_tools as h\\nh.tools.shop.price(sku='b')")
    """)
    result = run("--tb=short")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(
        [
            *("*- hermes cells -*", "Cell 1 (first): success", "    print('hello')"),
            *("  output:", "    hello", "Cell 2: error", "  calls:"),
            "    mcp__shop__price(key='[[]REDACTED]') -> ok",
            "    mcp__shop__refund -> denied (not_read_only): *",
            *("  error:", "*ToolDenied*"),
            "*shop/price*assert 'b' == 'a'",
            "    h.tools.shop.price(sku='b')",
        ]
    )
    assert "tok-0123456789" not in result.stdout.str().split("hermes cells")[1]


def notebook(*cells, language="python"):
    cells = [
        {"cell_type": "code", "source": source, "metadata": {"tags": tags}, "outputs": []}
        for source, *tags in cells
    ]
    cells.insert(0, {"cell_type": "markdown", "source": ["# Not\n", "code"], "metadata": {}})
    metadata = {"kernelspec": {"name": "any", "language": language}}
    return json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": metadata, "cells": cells})


@pytest.mark.slow
def test_each_notebook_is_a_test_and_each_of_its_cells_has_a_budget(pytester, run):
    spend = "[call('s/f') for _ in range(2)]"
    start = ["from hermes_tools import call\n", "assert open('data.txt').read() == 'beside'"]
    pytester.makefile(".txt", data="beside")
    pytester.makefile(
        ".ipynb",
        good=notebook(
            [start], [spend], [spend], ["1 / 0", "raises-exception"], ["1 / 0", "skip-execution"]
        ),
        greedy=notebook([start], [f"{spend}\n{spend}"], ["open('reached', 'w')"]),
        other=notebook(["x <- 1"], language="R"),
    )
    pytester.makeconftest("""
        import pytest

        @pytest.fixture(autouse=True)
        def fakes(hermes_host):
            hermes_host.configure(notebook={"max_tool_calls": 2})
            hermes_host.fake("s/f", 1)
    """)
    assert run().ret == pytest.ExitCode.NO_TESTS_COLLECTED

    pytester.makefile(".ipynb", torn="{")
    result = run("--hermes-notebooks", "--continue-on-collection-errors")
    result.assert_outcomes(passed=1, failed=1, skipped=1, errors=1)
    result.stdout.fnmatch_lines(["*torn.ipynb*Jupyter*", "Cell 3 *", "*BudgetExceeded*"])
    assert not (pytester.path / "reached").exists()
