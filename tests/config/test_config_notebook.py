"""`code_execution.notebook`, and the flags of a kernelspec."""

import json
import math

import pytest

from hermes_host.config.loading import ForNotebook
from hermes_host.config.source import ConfigSource
from hermes_host.errors import ConfigError
from tests.support import mentions


def settings(code_execution, flags=None):
    """What an agent gets, and what a notebook gets."""
    config = {"code_execution": code_execution}
    sources = ConfigSource(config), ConfigSource(ForNotebook(config, flags or {}))
    return [source.current().code_execution for source in sources]


def test_the_section_holds_for_notebooks_alone_and_merges_key_by_key():
    agent, notebook = settings(
        {
            "max_tool_calls": 5,
            "read_only": True,
            "sandbox": {"memory": "2GiB", "read": ["a"]},
            "env": {"A": "1"},
            "Notebook": {
                "maxToolCalls": "500",
                "read_only": None,
                "sandbox": {"network": "yes", "read": ["b"]},
                "env": {"B": 2},
            },
        }
    )
    assert (agent.max_tool_calls, agent.sandbox.network, agent.env) == (5, False, {"A": "1"})
    assert (notebook.max_tool_calls, notebook.read_only) == (500, True)
    assert (notebook.sandbox.network, notebook.sandbox.memory) == (True, 2 * 1024**3)
    assert list(map(str, notebook.sandbox.read)) == ["b"]
    assert notebook.env == {"A": "1", "B": "2"}


def test_a_notebook_has_no_timeout_or_check_unless_its_section_says_so():
    _, notebook = settings({"timeout": 5, "check": "types"})
    assert (notebook.timeout, notebook.check) == (math.inf, "off")
    agent, notebook = settings({"notebook": {"timeout": 7, "check": "types"}})
    assert (agent.timeout, notebook.timeout, notebook.check) == (300, 7, "types")


def test_deny_and_ask_add_to_the_outer_lists_unless_they_are_empty():
    outer = {"deny": "a, b", "ask": ["c"], "allow": ["d"]}
    inner = {"deny": ["e"], "ask": [], "allow": ["f"]}
    _, notebook = settings({"grants": outer, "notebook": {"grants": inner}})
    assert notebook.grants.model_dump(exclude={"otherwise"}) == {
        "deny": ("a", "b", "e"),
        "ask": (),
        "allow": ("f",),
    }


def test_a_notebook_hides_what_the_outer_list_does_too():
    _, notebook = settings({"sandbox": {"hide": "a"}, "notebook": {"sandbox": {"hide": ["b"]}}})
    assert notebook.sandbox.hide == ("a", "b")


def test_flags_win_over_the_section():
    flags = {"max_tool_calls": 9, "dependencies": {"allow": True}, "sandbox": None}
    _, notebook = settings({"notebook": {"max_tool_calls": 1, "sandbox": {"network": True}}}, flags)
    assert (notebook.max_tool_calls, notebook.dependencies.allow) == (9, ("*",))
    assert notebook.sandbox.network


@pytest.mark.parametrize(
    ("code_execution", "message"),
    [
        ({"notebook": {"timeout": "soon"}}, "code_execution.notebook.timeout"),
        ({"notebook": {"grants": {"dney": ["a"]}}}, "notebook.grants.*'dney'"),
        ({"notebook": {"max_tool_call": 1}}, "'max_tool_calls'"),
        ({"notebok": {"read_only": True}}, "'notebook'"),
        ({"notebook": ["timeout"]}, "code_execution.notebook.* keys"),
        ({"notebook": {"notebook": {}}}, "code_execution.notebook.* notebook"),
    ],
)
def test_a_fault_in_the_section_is_an_error_for_every_host(code_execution, message):
    config = {"code_execution": code_execution}
    for given in (config, ForNotebook(config)):
        with pytest.raises(ConfigError, match=message):
            ConfigSource(given)


def test_an_unknown_key_warns():
    (note,) = ConfigSource({"code_execution": {"notebook": {"timout": 1}}}).current().warnings
    assert mentions(note, "code_execution.notebook", "'timout'")


def test_a_variable_that_only_notebooks_have_does_not_stop_an_agent():
    config = {"code_execution": {"notebook": {"env": {"A": "${HERMES_TEST_UNSET}"}}}}
    assert ConfigSource(config).current().code_execution.env == {}
    with pytest.raises(ConfigError, match="HERMES_TEST_UNSET"):
        ConfigSource(ForNotebook(config))


@pytest.mark.parametrize(("in_reach", "budgets"), [(False, [9, 2]), (True, [5, 2])])
def test_edits_to_the_section_are_live_but_only_narrow_if_cells_can_write_it(
    tmp_path, in_reach, budgets
):
    path = tmp_path / "config.json"

    def save(budget):
        path.write_text(json.dumps({"code_execution": {"notebook": {"max_tool_calls": budget}}}))

    save(5)
    source = ConfigSource(ForNotebook(path), in_reach=lambda _, files: files if in_reach else [])
    seen = []
    for budget in (9, 2):
        save(budget)
        seen.append(source.current().code_execution.max_tool_calls)
    assert seen == budgets
