"""What the releases exported, and what 34e9186 stored, still works.

`write.py` made the files, with that commit. test_d257f98.py opens what the next release stored.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hermes_host
from hermes_host.launchers.packages.supplier import stored
from hermes_host.serving.http.token import server_token
from hermes_host.storage.names import NameLock
from tests.formats.surface import surface
from tests.formats.write import RECORDED_TEST, WORKSPACE
from tests.frontends.endpoint import Endpoint

pytest_plugins = ["pytester"]

RELEASED = Path(__file__).with_name("34e9186")
LATEST = Path(__file__).with_name("d257f98")
FOREVER = {"max_age": 1e10}

on_its_python = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="the snapshots were made by Python 3.11"
)


def surface_of(release):
    return json.loads((release / "surface.json").read_text())


@pytest.fixture
def state(rig):
    folder = shutil.copytree(RELEASED, rig.folder / "state", copy_function=shutil.copyfile)
    rig.configure(state_dir=str(folder), history=FOREVER, artifacts=FOREVER, snapshots=FOREVER)
    return folder


def test_the_exports_are_exactly_these():
    assert sorted(hermes_host.__all__) == sorted([*surface_of(LATEST), "RememberedRule"])


@pytest.mark.parametrize(
    ("release", "export"),
    [(release, export) for release in (RELEASED, LATEST) for export in surface_of(release)],
    ids=lambda value: getattr(value, "name", value),
)
def test_an_export_keeps_its_members_and_their_parameters_in_order(release, export):
    members = surface()[export]
    released = surface_of(release)[export]
    released.pop("seen_through", None)  # It was for our own frontends, and in no doc.
    for name, parameters in released.items():
        named = parameters.removesuffix(" options").split()  # `**options` may since be spelt out.
        assert members[name].split()[: len(named)] == named


@on_its_python
async def test_a_snapshot_gives_back_a_stub_the_tools_a_media_and_an_error(rig, server, state):
    [snapshot] = state.glob("snapshots/snap-*")
    assert await (await rig.session()).restore(snapshot.name) == {}
    result = await rig.run(
        "mcp__s__f(n=2)['arguments'], server.f()['tool'], tools.s.f()['tool'], "
        "call('s/f')['tool'], describe('s/f')[:9], read_file.__name__, "
        "(type(picture) is Media, bytes(picture), picture.mime_type, picture.uri), "
        "(isinstance(refusal, ToolError), refusal.reason, refusal.tool)"
    )
    assert eval(result.result) == (
        *({"n": 2}, "f", "f", "f", "mcp__s__f", "read_file"),
        (True, b"\x89PNG", "image/png", "file:///a.png"),
        (True, "unknown_tool", "s/missing"),
    )
    assert server.calls == ["f"] * 4


@on_its_python
async def test_a_named_session_is_found_by_its_workspace_and_name_and_resumes(rig, state):
    def file_of(workspace):
        (lock := NameLock(state, workspace, "analysis")).release()
        return state / f"snapshots/session-{lock.key}"

    file_of(WORKSPACE).rename(file_of(rig.workspace))
    result = await (await (await rig.host()).session("analysis")).execute("picture.mime_type")
    assert (result.result, result.kernel.restored) == ("'image/png'", True)


async def test_the_history_and_its_artifact_open(rig, state):
    host = await rig.host()
    [cell] = await host.history(whole=True)
    assert (cell["label"], cell["session"], cell["output"]) == ("sums", "analysis", "{'n': 1}\n")
    assert [call["outcome"] for call in cell["calls"]] == ["denied", "ok"]
    artifact, path = await host.artifact(cell["artifacts"][0]["uri"])
    assert (artifact.name, path.read_text()) == ("sums.csv", "a,b\n1,2\n")


def test_the_token_is_kept(state, monkeypatch):
    monkeypatch.delenv("HERMES_KERNEL_TOKEN", raising=False)
    (state / "http-token").chmod(0o600)
    assert server_token(state)[0] == (RELEASED / "http-token").read_text().strip()


async def test_an_environment_is_found_and_not_built_again(state):
    folder = await stored(state, [["six"], [], [], None, "cp311", None], pytest.fail)
    assert [path.name for path in folder.iterdir()] == ["six.txt"]


@pytest.mark.slow
def test_a_recording_plays_without_its_server(pytester):
    shutil.copy(RELEASED / "recording.yaml", pytester.path)
    pytester.makepyfile(RECORDED_TEST.format(entry={"command": "no-such-server"}))
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.slow
def test_a_module_that_was_written_out_still_reaches_the_host(rig, server):
    shutil.copy(RELEASED / "hermes_tools.txt", rig.folder / "hermes_tools.py")
    program = """
from hermes_tools import *
with connect() as cell:
    print(mcp__s__f.map([{"n": 1}])[0]["arguments"], budget()["used"], describe("s/f")[:9])
    print(search_tools("f")[0]["name"], artifact("a.txt", "text")["size"], log("a"), emit(1))
print(cell.result["status"], cell.result["emits"])
"""
    with Endpoint(rig) as endpoint:
        environment = endpoint.environment | {"HERMES_KERNEL_ENDPOINT": endpoint.url}
        output = subprocess.check_output(
            [sys.executable, "-S", "-c", program], cwd=rig.folder, env=environment, text=True
        )
    assert output == "{'n': 1} 1 mcp__s__f\nmcp__s__f 4 None None\nsuccess [1]\n"
