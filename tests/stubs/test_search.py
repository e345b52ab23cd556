"""Ranking by words, and with the real model in the folder HERMES_TESTS_SEARCH_MODEL."""

import hashlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from hermes_host import ConfigError, Host
from hermes_host.tools.search import semantic
from hermes_host.tools.search.sentence_model import SentenceModel
from hermes_stubs.search import Document, Index
from tests.support import mentions, reading, run_in_process, run_program

TOOLS = {
    "get_forecast": "Get the weather forecast for a city.",
    "send_message": "Send an email to a recipient.",
    "delete_file": "Remove a file from the disk. What you can do with it is up to you.",
    "get_me": "The signed-in GitHub account.",
    "get_issue": "One issue.",
}
PARAPHRASES = {"will it rain tomorrow": "get_forecast", "erase that document": "delete_file"}
INDEX = Index(Document(name, "s", name, text) for name, text in TOOLS.items())


@pytest.fixture
def model():
    if not (folder := os.environ.get("HERMES_TESTS_SEARCH_MODEL")):
        pytest.skip("HERMES_TESTS_SEARCH_MODEL is not set; see .ci/parts/search.sh")
    return Path(folder)


@pytest.fixture(autouse=True)
def _tools(request):
    if "rig" in request.fixturenames:
        tools = [reading(name, description=text) for name, text in TOOLS.items()]
        request.getfixturevalue("rig").add_server(tools=tools)


async def best(host, query):
    return [row["name"].removeprefix("mcp__s__") for row in await host.search_tools(query, 1)]


async def ready(rig, model):
    rig.configure(search={"model": str(model)})
    await (host := await rig.host()).context.discovery.wait_for_vectors()
    return host


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("what can you do with the weather for me", "get_forecast"),
        ("get me", "get_me"),
        ("what can you do", "delete_file"),
    ],
)
def test_grammar_counts_only_in_a_name_or_where_it_is_all_that_there_is(query, first):
    assert list(TOOLS)[INDEX.search(query)[0]] == first


@pytest.mark.parametrize(
    ("query", "unmatched"),
    [
        ("please erase the Files of my zebra", ["erase", "zebra"]),
        ("forec github GitHub", []),
        ("s/get_me", []),
    ],
)
def test_the_words_that_no_tool_has_are_named(query, unmatched):
    assert INDEX.unmatched(query) == unmatched


@pytest.mark.shared_kernel
async def test_a_cell_is_told_of_them(rig):
    rows = await rig.value("hermes_tools.search_tools('get zebra')")
    assert [row.get("unmatched_words") for row in rows] == [["zebra"], None, None]


def test_a_person_is_told_of_them(rig):
    printed = run_in_process("search", "get zebra", "--config", rig.path).stdout
    assert mentions(printed, "zebra")


async def test_a_model_finds_paraphrases_and_keeps_exact_names_first(rig, model):
    host = await rig.host()
    assert [await best(host, query) for query in PARAPHRASES] == [[], []]
    await ready(rig, model)
    for query, tool in (PARAPHRASES | {name: name for name in TOOLS}).items():
        assert await best(host, query) == [tool]
    assert await best(host, "quantum chromodynamics \ud800") == []
    assert (
        await rig.value("hermes_tools.search_tools('will it rain')[0]['summary']") in TOOLS.values()
    )


async def test_words_answer_meanwhile_and_a_later_host_finds_the_vectors(rig, model, monkeypatch):
    made, may_go, vector = [], threading.Event(), SentenceModel.vector

    def slowly(self, text):
        made.append(text)
        assert threading.current_thread() is not threading.main_thread()
        assert may_go.wait(60)
        return vector(self, text)

    monkeypatch.setattr(SentenceModel, "vector", slowly)
    rig.configure(search={"model": str(model)})
    host = await rig.host()
    try:
        assert (await best(host, "weather"), await best(host, "rain")) == (["get_forecast"], [])
    finally:
        may_go.set()
    await host.context.discovery.wait_for_vectors()
    async with Host(rig.path) as later:
        await later.context.discovery.wait_for_vectors()
        assert await best(later, "rain") == ["get_forecast"]
    assert len(made) == len(TOOLS) + 1


async def test_a_sessions_own_function_is_found_by_it_alone(rig, model):
    host = await ready(rig, model)
    session = await host.session(identity="ann")
    session.add_tool("book_flight", {}, dict, description="Reserve a seat on a plane.")
    await session.context.discovery.wait_for_vectors()
    assert await best(session, "airline ticket") == ["book_flight"]
    assert await best(host, "airline ticket") != ["book_flight"]


async def test_a_damaged_file_of_vectors_costs_only_time(rig, model, tmp_path):
    (state := tmp_path / "state").mkdir()
    (state / semantic.VECTORS_FILE).write_text("damaged" * 1000)
    rig.configure(state_dir=str(state))
    assert await best(await ready(rig, model), "rain") == ["get_forecast"]


@pytest.mark.parametrize("fault", ["tokenizer.json", "protobuf", ".[search]"])
async def test_a_model_that_cannot_be_used_leaves_words_and_a_warning(rig, fault, monkeypatch):
    (folder := rig.folder / "model/onnx").mkdir(parents=True)
    if fault == "protobuf":
        for file in (folder / "model.onnx", folder.with_name("tokenizer.json")):
            file.write_text("not a model")
    if fault == ".[search]":
        monkeypatch.setattr(semantic, "find_spec", lambda _: None)
    host = await ready(rig, "./model")
    assert await best(host, "weather") == ["get_forecast"]
    [warning] = host.warnings()
    assert "search.model" in warning
    assert fault in warning.lower()


@pytest.mark.parametrize("value", [True, "all-MiniLM-L6-v2", "https://example.com/a/b"])
def test_what_is_neither_a_name_nor_a_folder_is_refused(value):
    with pytest.raises(ConfigError, match="Xenova/all-MiniLM-L6-v2"):
        Host({"code_execution": {"search": {"model": value}}})


def test_a_model_comes_from_the_hub_once(rig, model, tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = model / self.path.partition("/resolve/main/")[2]
            if not file.is_file():
                return self.send_error(404)
            self.send_response(200)
            self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("Content-Length", str(file.stat().st_size))
            self.end_headers()
            return file

        def do_GET(self):
            if file := self.do_HEAD():
                with file.open("rb") as content:
                    shutil.copyfileobj(content, self.wfile)

        def log_message(self, *_):
            pass

    rig.configure(search={"model": "some/model"})
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever).start()
        env = {name: v for name, v in os.environ.items() if not name.lower().endswith("_proxy")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        report = run_program("doctor", "--config", rig.path, env=env)
        hub.shutdown()
    assert any(mentions(line, 5, "some/model") for line in report.stdout.splitlines())
    found = run_program("search", "will it rain", "--json", "--config", rig.path, env=env)
    assert json.loads(found.stdout)[0]["name"] == "mcp__s__get_forecast"
