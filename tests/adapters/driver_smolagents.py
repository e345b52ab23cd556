"""smolagents in the contract suite. A direct call is code that its own executor runs."""

from smolagents import ActionStep, ChatMessage, CodeAgent, LogLevel, Model, tool

from hermes_host.adapters.smolagents import HermesExecutor
from tests.adapters.contract import Driver, Guard, Outcome
from tests.adapters.scripted_turns import as_code


class Scripted(Model):
    """smolagents ships none, and its own tests do this."""

    def __init__(self, *cells):
        super().__init__()
        self.cells = iter(cells)

    def generate(self, messages, **_):
        return ChatMessage("assistant", f"<code>\n{next(self.cells, 'final_answer(0)')}\n</code>")


def agent_for(host, tools, cells, options=None, **keywords):
    executor = host and HermesExecutor(host, **options or {})
    return CodeAgent(
        tools, Scripted(*cells), executor=executor, verbosity_level=LogLevel.OFF, **keywords
    )


def seen_by(agent):
    steps = [step for step in agent.memory.steps if isinstance(step, ActionStep)]
    return [f"{step.observations or ''} {step.error or ''}" for step in steps]


class Smolagents(Driver):
    has_direct_tools = hides_exceptions = shows_images = False

    def run(self, host, functions, turns, setup=None, approve=True, **options):
        """`setup` has keywords for the agent, and maybe `code`, a template for each turn's code."""
        keywords, outcome = dict(setup or {}), Outcome()
        template, wrap = keywords.pop("code", "{}"), keywords.pop("wrap", lambda each: each)
        tools = [wrap(tool(function)) for function in functions]
        cells = [as_code(turn, template) for turn in turns]
        with agent_for(host, tools, cells, options, **keywords) as agent:
            try:
                agent.run("go")
            except BaseException as error:
                outcome.error = error
        outcome.seen = seen_by(agent)
        return outcome


def refusing_b(error):
    def wrap(refund):
        def forward(sku, inner=refund.forward):
            if sku == "b":
                raise error
            return inner(sku)

        refund.forward = forward
        return refund

    return wrap


ALL = ["a", "b", "c"]
DRIVER = Smolagents()
GUARDS = [
    Guard("imports", {"code": "import os\n{}"}, runs=[]),
    Guard("imports-from", {"code": "from os.path import join\n{}"}, runs=[]),
    Guard("imports-added", {"code": "import os\n{}", "additional_authorized_imports": ["os"]}, ALL),
    Guard("imports-all", {"code": "import os\n{}", "additional_authorized_imports": ["*"]}, ALL),
    Guard("shell-escape", {"code": "!true\n{}"}, runs=[]),
    Guard("tool-overwritten", {"code": "refund = print\n{}"}, runs=[]),
    Guard("answer-ends-the-code", {"code": "try:\n    final_answer(1)\nexcept:\n    pass\n{}"}, []),
    Guard("one-call-at-a-time", None, ALL, at_once=True),
    Guard("tool-refuses", {"wrap": refusing_b(ValueError("no"))}, runs=["a", "c"]),
    Guard("tool-exits", {"wrap": refusing_b(SystemExit("private"))}, ["a"], hidden="private"),
    Guard(
        "output-length",
        {"code": "print('.' * 50)\n{}\nprint('.' * 50)", "max_print_outputs_length": 20},
        ALL,
        hidden="refunded",
    ),
]
