"""The fault run in its short form. `make faults` is the long one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.__main__ import namespaces_problem
from tests.faults.chaos import DECK

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def fault_run():
    if problem := namespaces_problem():
        pytest.skip(f"the fault run needs user namespaces: {problem}")

    def fault_run(*arguments):
        command = [sys.executable, "-m", "tests.faults", "--json", *arguments]
        root = Path(__file__).parents[2]
        done = subprocess.run(command, cwd=root, stdout=subprocess.PIPE)
        report = json.loads(done.stdout)
        return done.returncode, {k: v for k, v in report.pop("verdict").items() if v}, report

    return fault_run


def test_no_promise_is_broken_under_every_kind_of_fault(fault_run):
    status, findings, figures = fault_run("--sessions", "6", "--cells", "600")
    assert (status, findings) == (0, {})
    assert figures["run"]["cells"] >= 600
    assert figures["faults"].keys() >= {*DECK, "flip a listing"}
    assert figures["calls"].keys() >= {"answered", "budget", "not_read_only", "untrusted"}
    assert figures["answers"].keys() >= {"batch", "none"}
    assert all(figures["run"].values())
    assert figures["cells"]["cancelled"] > 0
    assert figures["variables"]["restored"] > 0
    assert figures["calls allowed only by"].keys() >= {"our rule", "a yes", "a remembered answer"}
    assert figures["write_file"]["found afterwards: new"] > 0
    assert figures["calls of several rounds"]["later rounds"] > 0
    assert all(figures["cases that each rule examined"].values())


def test_the_judge_finds_the_one_call_that_a_broken_gate_lets_through(fault_run):
    status, findings, _ = fault_run("--sessions", "1", "--cells", "10", "--break-gate")
    expected = ["a/wipe (s0.1.0) was allowed by no config and listing of its time"]
    assert (status, findings) == (1, {"forbidden calls": expected})
