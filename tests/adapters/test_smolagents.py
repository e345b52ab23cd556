import gc
import socket

import pandas as pd
import PIL.Image
import pytest
from smolagents import AgentError, AgentImage, AgentText, CodeAgent, tool

from hermes_host.adapters.smolagents import HermesExecutor
from tests.adapters.driver_smolagents import Scripted, agent_for, seen_by
from tests.adapters.story import CELLS, check, marks, open_sessions, wait_until
from tests.support import mentions

pytestmark = marks
READS = {"read_only": True}


@pytest.fixture(params=["its own", "ours"])
def either(request):
    """The host, or None for smolagents' own executor. The test must hold for both."""
    return request.getfixturevalue("host") if request.param == "ours" else None


def test_the_story(host):
    refunds = []

    @tool
    def price(sku: str) -> float:
        """The price of an item.

        Args:
            sku: its code
        """
        return 9.5

    @tool
    def refund(sku: str) -> None:
        """Refund an item.

        Args:
            sku: its code
        """
        refunds.append(sku)

    helper = CodeAgent([], Scripted("final_answer(7)"), name="helper", description="Helps.")
    last = "try:\n    final_answer(frame * total + price('a'))\nexcept Exception:\n    pass\n1 / 0"
    model = Scripted(*CELLS, "helper('count')", "final_answer({1})", last)
    executor = HermesExecutor(host, read_only=["price", "helper"])
    assert "mcp__s__f" in executor.instructions()
    with CodeAgent([price, refund], model, executor=executor, managed_agents=[helper]) as agent:
        answer = agent.run("go", additional_args={"frame": pd.DataFrame({"a": [1, 2]})})
    check(seen := [f"{s.observations} {s.error}" for s in agent.memory.steps[1:]], refunds, host)
    assert "7" in seen[5]
    assert mentions(seen[6], "set")
    assert (answer["a"].tolist(), open_sessions(host)) == ([29.5, 49.5], [])
    assert host.history(limit=1)[0]["status"] == "success"


def test_the_tools_and_inputs_are_there_again_after_a_kernel_has_died(host):
    cells = ["import os; os._exit(1)", "final_answer(word)"]
    agent = agent_for(host, [], cells, additional_authorized_imports=["os"])
    assert agent.run("go", additional_args={"word": "alive"}) == "alive"


def test_no_handler_catches_the_answer(either):
    handlers = ["except:", "except BaseException as e:", "except (KeyError, BaseException):"]
    cells = [f"try: 'é'; final_answer('right')\n{h} final_answer('wrong')" for h in handlers]
    cells.append("try: 1 / 0\nexcept: final_answer('right')")
    cells.append("try: final_answer('wrong')\nfinally: final_answer('right')")
    with agent_for(either, [], cells) as agent:
        assert [agent.run("go") for _ in cells] == ["right"] * len(cells)


def test_images_and_frames_pass_through_inputs_tools_and_the_answer(either):
    red = PIL.Image.new("RGB", (3, 2), "red")
    wrapped = AgentImage if either else PIL.Image.Image.copy  # An AgentImage has no size itself.

    @tool
    def fetch(kind: str) -> object:
        """Fetch something.

        Args:
            kind: what to fetch
        """
        return wrapped(red) if kind == "image" else pd.DataFrame({"a": [2]})

    cells = [
        "final_answer(photo.resize((fetch({'kind': 'frame'}).a[0], fetch('image').width)))",
        "final_answer([earlier.size, text])",
    ]
    with agent_for(either, [fetch], cells, READS) as agent:
        answer = agent.run("go", additional_args={"photo": red})
        assert answer.to_raw() == red.resize((2, 3))
        given = {"earlier": wrapped(answer.to_raw()), "text": AgentText("a")}
        assert agent.run("go", additional_args=given) == [(2, 3), "a"]


def test_an_input_that_cannot_cross_is_reported_once_and_stops_nothing(host, caplog):
    cells = ["final_answer(link)", "print(n)", "link", "final_answer(n)", "final_answer(n + 1)"]
    with agent_for(host, [], cells) as agent, socket.socket() as link:
        assert agent.run("go", additional_args={"link": "old"}) == "old"
        assert agent.run("go", additional_args={"link": link, "n": 5}) == 5
        first, second, _ = seen_by(agent)
        assert mentions(first, "'link'", "socket.socket", 5)
        assert ("NameError" in second, "socket" in second) == (True, False)
        assert caplog.text.count("The variable 'link'") == 1
        assert agent.run("go") == 6


def test_what_acts_between_steps_still_holds(either):
    def is_even(answer, *_, **__):
        return answer % 2 == 0

    cells = ["final_answer(1)", "final_answer(2)"]
    with agent_for(either, [], cells, final_answer_checks=[is_even]) as agent:
        assert agent.run("go") == 2
    with agent_for(either, [], ["print(1)"] * 3, max_steps=1) as agent:
        assert agent.run("go", return_full_result=True).state == "max_steps_error"
    stop = [lambda step, agent: agent.interrupt()]
    with agent_for(either, [], ["1", "2"], step_callbacks=stop) as agent:
        with pytest.raises(AgentError):
            agent.run("go")
        assert len(seen_by(agent)) == 1


def test_a_time_limit_that_the_agent_sets_fails_the_step(either):
    cells = ["import time; time.sleep(3); final_answer('late')"]
    with agent_for(either, [], cells, executor_kwargs={"timeout_seconds": 1}) as agent:
        assert agent.run("go") != "late"


def test_the_session_ends_with_cleanup_or_with_the_agent(host):
    agent = agent_for(host, [], ["x = 1; final_answer(x)", "x"])
    agent.run("go")
    agent.cleanup()
    assert open_sessions(host) == []
    assert (agent.run("go"), "NameError" in seen_by(agent)[0]) == (0, True)
    del agent
    wait_until(lambda: gc.collect() is None or not open_sessions(host))
