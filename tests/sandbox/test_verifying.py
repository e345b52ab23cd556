"""`doctor --verify-sandbox`, and what can be tested of Seatbelt away from macOS."""

import json
import re
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from hermes_host.frontends.cli import main
from hermes_host.sandbox import protected
from hermes_host.sandbox.backends import landlock, seatbelt, selection
from hermes_host.sandbox.plan import Access, Plan, make_plan
from hermes_host.sandbox.probes import ProbeSite, Round
from hermes_host.sandbox.spec import Network, SandboxSpec
from hermes_kernel.confine import UNIX_SOCKET_ABI
from tests.sandbox.stage import UNMOUNTED, git, write
from tests.support import mentions


def doctor(stage, *flags):
    done = CliRunner().invoke(main, ["doctor", "--json", "--config", str(stage.path), *flags])
    return done.exit_code, json.loads(done.stdout)


@pytest.mark.parametrize(
    ("backend", "promises"),
    [
        ("bubblewrap", {"holds"}),
        ("landlock", {"holds"}),
        (UNMOUNTED, {"holds"}),
        ("none", {"not enforced"}),
    ],
)
def test_each_promise_is_tried_and_each_probe_works_with_no_sandbox(stage, backend, promises):
    stage.use(backend)
    status, report = doctor(stage, "--verify-sandbox")
    rows = [row for row in report["promises"]["probes"] if row["result"] != "holds anyway"]
    if backend.startswith("landlock") and landlock.abi_version() < UNIX_SOCKET_ABI:
        promises = {*promises, "not enforced"}
    assert {row["result"] for row in rows if "cannot" in row["promise"]} == promises, rows
    assert {row["result"] for row in rows if "cannot" not in row["promise"]} == {"holds"}
    assert (status, report["promises"]["backend"], len(rows) >= 30) == (
        0,
        backend.partition("-")[0],
        True,
    )


def test_a_broken_promise_is_an_error(stage, monkeypatch):
    stage.use("bubblewrap")
    monkeypatch.setattr(protected, "PROTECTED_NAMES", frozenset())
    status, report = doctor(stage, "--verify-sandbox")
    broken = [row["promise"] for row in report["promises"]["probes"] if row["result"] == "BROKEN"]
    assert (status, [".mcp.json" in promise for promise in broken]) == (1, [True])


def test_a_profile_has_its_paths_as_parameters_and_the_deepest_rule_last():
    work = Path('/w") (allow default) ("')
    rules = {work / "a/config": Access.NONE, work: Access.WRITE, Path("/usr"): Access.READ}
    plan = Plan(rules, protected={work / "a/config": "the config"})
    text, parameters = seatbelt.profile(SandboxSpec(work), plan)
    assert text.count("(") == text.count(")")
    assert not re.search("allow default|remote ip|kern.proc", text)
    named = re.sub(r'\(param "(P\d+)"\)', lambda found: parameters[found[1]], text).splitlines()
    expected = [
        "(deny default)",
        f"(allow file-read* file-write* (subpath {work}))",
        f"(deny file-read* file-write* (subpath {work}/a/config))",
        f"(deny file-write-unlink (literal {work}/a))",
    ]
    assert [line for line in named if line in expected] == expected
    for network in Network:
        text = seatbelt.profile(SandboxSpec(work, network=network), plan)[0]
        assert ("remote ip" in text) == ("trustd" in text) == (network == Network.OPEN)
        assert "SecurityServer" not in text


@pytest.mark.parametrize("opens_git", [False, True])
def test_an_agents_profile_has_the_same_defaults(tmp_path, opens_git):
    git(tmp_path, "init")
    write(tmp_path / ".env")
    (out := tmp_path / ".hermes/out").mkdir(parents=True)
    opened = (Path(".git"),) * opens_git
    spec = SandboxSpec(tmp_path, write=opened, workspace_is_writable=False, out=out, for_agent=True)
    text, parameters = seatbelt.profile(spec, make_plan(spec))
    named = re.sub(r'\(param "(P\d+)"\)', lambda found: parameters[found[1]], text)
    rules = re.findall(rf"^\((\w+) [^(]*file-write\* \(subpath {tmp_path}(.*)\)\)", named, re.M)
    in_git = {("deny", f"/.git/{name}") for name in protected.GIT_FILES} | {("allow", "/.git")}
    expected = {("deny", ""), ("deny", "/.env"), ("allow", "/.hermes/out")}
    assert set(rules) == expected | (in_git if opens_git else set())


@pytest.mark.parametrize(
    ("script", "why"),
    [
        (
            'until [ "$1" = -- ]; do shift; done; shift; exec "$@"',
            "change project",
        ),
        ("echo cannot nest >&2; exit 71", "cannot nest"),
        ("echo []", "read project"),
        ('cat "$(dirname "$0")/ordinary.json"', None),
    ],
)
def test_auto_takes_seatbelt_only_after_its_trial(stage, monkeypatch, script, why):
    (program := write(stage.folder / "sandbox-exec", f"#!/bin/sh\n{script}\n")).chmod(0o755)
    with ProbeSite() as site:
        probes = [probe for turn in Round for probe in site.probes(turn)]
    ordinary = [probe.what for probe in probes if probe.admitted_by is None]
    write(stage.folder / "ordinary.json", json.dumps(ordinary))
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(seatbelt, "PROGRAM", str(program))
    monkeypatch.setattr(seatbelt, "_trial", seatbelt._trial.__wrapped__)
    found = selection.prepare(SandboxSpec(stage.workspace)).confinement
    assert found.backend == ("none" if why else "seatbelt")
    assert why is None or mentions(found.advice[0], *why.split())
