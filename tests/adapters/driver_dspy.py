"""DSPy in the contract suite. A direct call is code that its `LocalInterpreter` runs."""

import functools

import dspy
from dspy.utils import DummyLM

from hermes_host.adapters.dspy import HermesInterpreters
from tests.adapters.contract import Driver, Guard, Outcome
from tests.adapters.scripted_turns import as_code


def scripted(*cells):
    """Return the settings under which the model writes these cells."""
    turns = [{"plan": "So.", "code": f"```python\n{code}\n```"} for code in cells]
    return {"adapter": dspy.ChatAdapter(), "lm": DummyLM(turns, adapter=dspy.ChatAdapter())}


def interpreters(host, **options):
    return HermesInterpreters(host, **options) if host else dspy.LocalInterpreter


class Dspy(Driver):
    has_direct_tools = hides_exceptions = shows_images = False

    def run(self, host, functions, turns, setup=None, approve=True, **options):
        """`setup` has keywords for RLM, and maybe `code`, a template for each turn's code."""
        keywords, outcome = dict(setup or {}), Outcome()
        template, wrap = keywords.pop("code", "{}"), keywords.pop("wrap", lambda each: each)
        program = dspy.RLM(
            "text -> answer",
            tools=[wrap(function) for function in functions],
            sub_lm=DummyLM([{"answer": "blue"}] * 9),
            interpreter_factory=interpreters(host, **options),
            **keywords,
        )
        with dspy.context(**scripted(*(as_code(turn, template) for turn in turns), "SUBMIT('')")):
            try:
                outcome.seen = [step["output"] for step in program(text="go").trajectory]
            except BaseException as error:
                outcome.error = error
        return outcome


def exiting_at_b(refund):
    @functools.wraps(refund)
    def guarded(sku):
        if sku == "b":
            raise SystemExit("private")
        return refund(sku)

    return guarded


def not_for_b(refund):
    return dspy.Tool(refund, args={"sku": {"type": "string", "enum": ["a", "c"]}})


DRIVER = Dspy()
GUARDS = [
    Guard("schema", {"wrap": not_for_b}, runs=["a", "c"]),
    Guard("max-llm-calls", {"code": "llm_query_batched(['1', '2'])\n{}", "max_llm_calls": 1}, []),
    Guard("answer-ends-the-code", {"code": "SUBMIT('')\n{}"}, runs=[]),
    Guard("one-call-at-a-time", None, runs=["a", "b", "c"], at_once=True),
    Guard("tool-exits", {"wrap": exiting_at_b}, runs=["a"], hidden="private"),
]
