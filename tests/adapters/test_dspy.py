import dataclasses
import enum
import pathlib

import dspy
import pandas as pd
import pydantic
import pytest
from dspy.utils import DummyLM
from dspy.utils.callback import BaseCallback

from hermes_host.adapters.dspy import HermesInterpreters
from tests.adapters.driver_dspy import interpreters, scripted
from tests.adapters.story import CELLS, check, marks, open_sessions

pytestmark = marks
# Given a command, it does not look for Deno, which it needs only to run code.
SERIALIZER = dspy.PythonInterpreter(deno_command=["unused"])


def test_the_story(host):
    refunds = []

    def price(sku: str) -> float:
        return 9.5

    def refund(sku: str) -> None:
        refunds.append(sku)

    program = dspy.RLM(
        "text -> total: float, size: int",
        tools=[price, refund],
        sub_lm=DummyLM([{"answer": "blue"}]),
        interpreter_factory=HermesInterpreters(host, read_only=["price"]),
    ).deepcopy()
    last = "SUBMIT(total + price('a'), size=len(text))"
    with dspy.context(**scripted(*CELLS, "print(llm_query('colour?'))", last)):
        found = program(text="x" * 5_000_000)
    check(seen := [step["output"] for step in found.trajectory], refunds, host)
    assert "blue" in seen[5]
    assert (found.total, found.size, open_sessions(host)) == (29.5, 5_000_000, [])


def test_a_dead_kernel_ends_the_run(host):
    program = dspy.RLM("text -> answer", interpreter_factory=HermesInterpreters(host))
    model = scripted("import os; os._exit(1)", "SUBMIT('no')")
    with (
        dspy.context(**model),
        pytest.raises(dspy.CodeInterpreterError),
    ):
        program(text="x")
    assert open_sessions(host) == []


class Order(pydantic.BaseModel):
    id: int = pydantic.Field(alias="orderId")


@dataclasses.dataclass
class Line:
    order: Order
    state: enum.Enum


def test_an_input_takes_the_form_that_it_has_in_dspys_own_interpreter(host):
    order, paid = Order(orderId=1), enum.Enum("State", {"PAID": "paid"}).PAID
    interpreter = HermesInterpreters(host)()
    values = [order, {"a": [order]}, paid, pathlib.Path("a"), {"b", "c", "a"}, {2: float("inf")}]
    for value in [*values, Line(order, paid)]:
        expected = eval(SERIALIZER._serialize_value(value))
        assert interpreter.execute("SUBMIT(given)", {"given": value}).output["output"] == expected
    both = {"given": [pd.DataFrame({"a": [4]}), order]}
    assert interpreter.execute("int(given[0].a[0]) + given[1]['id']", both).strip().endswith("5")
    with pytest.raises(dspy.CodeInterpreterError, match="'given'"):
        interpreter.execute("1", {"given": object()})


def test_callbacks_hear_the_same_and_an_answer_of_the_wrong_type_is_sent_back(host):
    async def price(sku: str) -> float:
        return 9.5

    def events(host):
        heard = []

        class Listener(BaseCallback):
            def on_tool_start(self, call_id, instance, inputs):
                heard.append(("tool", inputs))

            def on_interpreter_tool_call_end(self, call_id, outputs, exception):
                heard.append(("call", outputs))

            def on_interpreter_execute_start(self, call_id, instance, inputs):
                if "SUBMIT(" in inputs["code"]:
                    heard.append("execute")

            def on_interpreter_shutdown_end(self, call_id, outputs, exception):
                heard.append("shutdown")

        factory = interpreters(host, read_only=True)
        program = dspy.RLM("text -> total: float", tools=[price], interpreter_factory=factory)
        with dspy.context(callbacks=[Listener()], **scripted("SUBMIT('x')", "SUBMIT(price('a'))")):
            return program(text="go").total, heard

    calls = [("tool", {"kwargs": {"sku": "a"}}), ("call", 9.5)]
    assert events(host) == events(None) == (9.5, ["execute", "execute", *calls, "shutdown"])
