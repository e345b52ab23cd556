"""Logs, spans and metrics."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest

from hermes_host.telemetry import spans
from tests.support import mentions

SECRET = "sk-live-0123456789"


@pytest.mark.parametrize("with_arguments", [False, True])
def test_one_trace_runs_from_the_application_to_the_server(rig, server, with_arguments):
    rig.configure_server(env={"API_KEY": SECRET})
    rig.configure(trace_arguments=with_arguments)
    command = [sys.executable, "-m", "tests.embedding.traced", rig.path]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True, timeout=90)
    rows, counts = json.loads(output)
    cell, ours = "execute_tool execute_code", {r["name"]: r for r in rows if r["kind"] != "SERVER"}
    assert {name: row["parent"] for name, row in ours.items()} == {
        "request": None,
        cell: "request",
        **{f"tools/call {tool}": cell for tool in ("f", "add", "w")},
        "tools/call": cell,
        "MCP send tools/call add": "tools/call add",
        "execute_tool inner": cell,
        "inside": "execute_tool inner",
    }
    [far] = [row for row in rows if row["kind"] == "SERVER"]
    assert (far["name"], far["parent"]) == ("tools/call add", "MCP send tools/call add")
    kinds = [ours[name]["kind"] for name in ("tools/call add", "MCP send tools/call add")]
    assert kinds == ["INTERNAL", "CLIENT"]
    read, refused = ours["tools/call f"], ours["tools/call w"]
    meta = server.received("tools/call")[0]["params"]["_meta"]
    assert meta["traceparent"].startswith(f"00-{read['id']}-")
    assert "baggage" not in meta
    assert (read["kind"], read["ok"], read["network.transport"]) == ("CLIENT", True, "pipe")
    assert (refused["ok"], refused["error.type"]) == (False, "not_read_only")
    assert ours[cell]["user.id"] == "ann"
    shown = read.get("gen_ai.tool.call.arguments")
    assert shown == ('{"key": "[REDACTED]"}' if with_arguments else None)
    assert SECRET not in output
    assert counts == {
        "hermes.cells": 1,
        "hermes.calls": 5,
        "mcp.client.operation.duration": 2,
        "gen_ai.execute_tool.duration": 2,
    }


async def test_cells_and_calls_are_logged_without_their_arguments(rig, server, caplog):
    assert not spans.has_provider()
    with caplog.at_level(logging.DEBUG, "hermes_host"):
        async with rig.cell() as cell:
            for name in ("s/f", "s/w", "s/x\nforged"):
                await cell.attempt(name, note="private")
    calls = [record for record in caplog.records if record.name == "hermes_host.calls"]
    assert [(each.levelname, each.outcome, each.reason) for each in calls] == [
        ("DEBUG", "ok", None),
        ("INFO", "denied", "not_read_only"),
        ("INFO", "denied", "unknown_tool"),
    ]
    assert (caplog.records[-1].status, caplog.records[-1].cell) == ("success", calls[0].cell)
    about_servers = [each for each in caplog.records if each.name == "hermes_host.servers"]
    assert any(mentions(each.getMessage(), "'s'", 2) for each in about_servers)
    assert "private" not in caplog.text
    assert "\nforged" not in caplog.text
