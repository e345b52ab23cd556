"""The pytest plugin, which provides the fixtures `hermes_host` and `hermes_session`.

Every run of pytest loads this file, so it imports the rest only when a test needs it.
"""

import inspect
import sys
from collections.abc import AsyncIterator, Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from hermes_host.frontends.pytest_plugin.state import FixtureState

_STATE = pytest.StashKey["FixtureState"]()
_PASSED = pytest.StashKey[bool]()
_LOOP_SCOPES = ("function", "class", "module", "package", "session")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("hermes", "hermes-kernel")
    group.addoption(
        "--hermes-record",
        action="store_true",
        help="run the tests that have replay= against their real servers, and record the calls",
    )
    group.addoption("--hermes-notebooks", action="store_true", help="run each notebook as a test")
    parser.addini("hermes_config", "the config file of hermes_host, relative to the root folder")
    text = "whether cells can read and import the project under the root folder"
    parser.addini("hermes_import_project", text, type="bool", default=True)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "hermes(config=None, *, mcp_servers, approve, replay, redact, ignore_arguments, "
        "match_arguments, live_functions, **code_execution): "
        "set up hermes_host for this test",
    )
    # An old pytest-asyncio must not break a run that makes no use of this plugin.
    fixture = getattr(sys.modules.get("pytest_asyncio"), "fixture", None)
    if fixture and "loop_scope" in inspect.signature(fixture).parameters:
        config.pluginmanager.register(_async_fixtures(), "hermes-asyncio")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".ipynb" or not parent.config.getoption("hermes_notebooks"):
        return None
    from hermes_host.frontends.pytest_plugin.notebooks import NotebookFile

    return NotebookFile.from_parent(parent, path=file_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Fail a test that made an unrecorded call, even if its cell caught the error."""
    try:
        yield
    except Exception as error:
        for problem in _problems(item):
            error.add_note(problem)
        raise
    if problems := _problems(item):
        pytest.fail("\n".join(problems), pytrace=False)
    item.stash[_PASSED] = True


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    state = item.stash.get(_STATE, None)
    if state is not None:
        text = state.report.text() if report.failed else ""
        if text:
            report.sections.append(("hermes cells", text))
        if call.when == "teardown":
            # pytest keeps its items for the whole run, so the state must be let go of here.
            del item.stash[_STATE]
    return report


@pytest.fixture
def hermes_host(request: pytest.FixtureRequest) -> Any:
    """A started host with a temporary workspace: async in an async test, else blocking."""
    return request.getfixturevalue(f"_hermes_host_{_fixture_kind(request)}")


@pytest.fixture
def hermes_session(request: pytest.FixtureRequest, hermes_host: Any) -> Any:
    """A session of `hermes_host`. Its kernel starts with the first cell."""
    kind = _fixture_kind(request)
    if kind == "blocking":
        return hermes_host.session()
    return request.getfixturevalue(f"_hermes_session_{kind}")


@pytest.fixture
def _hermes_state(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator["FixtureState"]:
    from hermes_host.frontends.pytest_plugin.state import FixtureState

    item = request.node
    item.stash[_PASSED] = False
    item.stash[_STATE] = state = FixtureState.for_test(item, tmp_path_factory.mktemp("hermes"))
    yield state
    state.finish(passed=item.stash[_PASSED])


@pytest.fixture
def _hermes_host_blocking(_hermes_state: "FixtureState") -> Iterator[Any]:
    from hermes_host.frontends.pytest_plugin.hosts import BlockingHostFixture

    with BlockingHostFixture(_hermes_state) as host:
        yield host


def _async_fixtures() -> object:
    """Return a plugin with a host fixture and a session fixture for each scope of event loop.

    A host must run on the same loop as its test.
    """
    import pytest_asyncio

    def pair(scope: Any) -> dict[str, Any]:
        async def host(self: object, _hermes_state: "FixtureState") -> AsyncIterator[Any]:
            from hermes_host.frontends.pytest_plugin.hosts import HostFixture

            async with HostFixture(_hermes_state) as started:
                yield started

        async def session(self: object, hermes_host: Any) -> Any:
            return await hermes_host.session()

        functions: dict[str, Any] = {f"_hermes_host_{scope}": host}
        functions[f"_hermes_session_{scope}"] = session
        return {
            name: pytest_asyncio.fixture(function, name=name, loop_scope=scope)
            for name, function in functions.items()
        }

    fixtures = {name: fixture for scope in _LOOP_SCOPES for name, fixture in pair(scope).items()}
    return type("AsyncFixtures", (), fixtures)()


def _fixture_kind(request: pytest.FixtureRequest) -> str:
    """Return "blocking" for a plain test, or the scope of an async test's event loop."""
    marker = request.node.get_closest_marker("asyncio")
    test = getattr(request.node, "obj", None)
    # Hypothesis wraps the test, and keeps the original as `inner_test`.
    test = getattr(getattr(test, "hypothesis", None), "inner_test", test)
    if not inspect.iscoroutinefunction(test):
        return "blocking"
    if marker is None or not request.config.pluginmanager.has_plugin("hermes-asyncio"):
        pytest.fail(
            "In an async test, hermes_host needs pytest-asyncio. Install a current one, and mark "
            "the test with @pytest.mark.asyncio or set asyncio_mode = auto.",
            pytrace=False,
        )
    scope = marker.kwargs.get("loop_scope") or marker.kwargs.get("scope")
    return str(scope or request.config.getini("asyncio_default_test_loop_scope") or "function")


def _problems(item: pytest.Item) -> list[str]:
    return item.stash[_STATE].problems() if _STATE in item.stash else []
