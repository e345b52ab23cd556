import os
from importlib.util import find_spec

import pytest

from hermes_host import BlockingHost

_NEEDS = {"openai_agents": "agents"}
_ALL = ("pydantic_ai", "langchain", "openai_agents", "smolagents", "dspy")
INSTALLED = [name for name in _ALL if find_spec(_NEEDS.get(name, name))]
# `make test-adapters` has them all, and fails if any of these files is left out.
collect_ignore_glob = [f"test_*{name}*.py" for name in _ALL if name not in INSTALLED]
collect_ignore = [] if INSTALLED else ["test_contract.py"]
# The frameworks would otherwise send traces, or look for a newer release.
os.environ |= dict.fromkeys(
    ["OPENAI_AGENTS_DISABLE_TRACING", "PYDANTIC_AI_NO_VERSION_CHECK", "DO_NOT_TRACK"], "1"
)


def pytest_collection_modifyitems(config, items):
    if config.option.markexpr == "adapters" and collect_ignore_glob:
        raise pytest.UsageError(f"A framework is not installed for {collect_ignore_glob}.")


@pytest.fixture
def host(rig, server):
    with BlockingHost(rig.path) as host:
        yield host
