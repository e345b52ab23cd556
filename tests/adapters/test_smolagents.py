import pandas as pd
from smolagents import ChatMessage, CodeAgent, Model, tool

from hermes_host.adapters.smolagents import HermesExecutor
from tests.adapters.story import CELLS, check, marks, open_sessions
from tests.support import mentions

pytestmark = marks


class Scripted(Model):
    """smolagents ships none, and its own tests do this."""

    def __init__(self, *cells):
        super().__init__()
        self.cells = iter(cells)

    def generate(self, messages, **_):
        return ChatMessage("assistant", f"<code>\n{next(self.cells)}\n</code>")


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


def test_the_tools_are_there_again_after_a_kernel_has_died(host):
    model = Scripted("import os; os._exit(1)", "final_answer('alive')")
    assert CodeAgent([], model, executor=HermesExecutor(host)).run("go") == "alive"
