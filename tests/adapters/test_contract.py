"""What holds for every adapter. Each framework's driver and guards are in `driver_NAME.py`."""

import gc
import threading
from importlib import import_module
from importlib.util import find_spec

import pytest

from tests.adapters.conftest import INSTALLED
from tests.adapters.story import marks, open_sessions, wait_until

pytestmark = marks
MODULES = {
    name: import_module(module)
    for name in INSTALLED
    if find_spec(module := f"tests.adapters.driver_{name}")
}
GUARDS = [
    pytest.param(module.DRIVER, guard, id=f"{name}-{guard.name}")
    for name, module in MODULES.items()
    for guard in module.GUARDS
]
SKUS = ["a", "b", "c"]
ONE_BY_ONE = """
import hermes_tools
for sku in 'abc':
    try:
        print(hermes_tools.call('refund', sku=sku))
    except Exception as error:
        print(error)
"""
AT_ONCE = "import hermes_tools\nprint(hermes_tools.refund.map([{'sku': s} for s in 'abc']))"


def drivers(having=None):
    found = {name: module.DRIVER for name, module in MODULES.items()}
    chosen = {name: each for name, each in found.items() if not having or getattr(each, having)}
    return pytest.mark.parametrize("driver", chosen.values(), ids=list(chosen))


class Shop:
    """Has the tool `refund`, and notes its calls. With `lingers`, a call waits for another."""

    def __init__(self, lingers=False):
        self.runs, self.overlapped = [], threading.Event()
        alone = threading.Lock()

        def refund(sku: str) -> str:
            """Refund an item.

            Args:
                sku: its code
            """
            self.runs.append(sku)
            if alone.acquire(blocking=False):
                self.overlapped.wait(0.2 if lingers else 0)
                alone.release()
            else:
                self.overlapped.set()
            return f"refunded {sku}"

        self.tools = [refund]


@pytest.fixture(autouse=True)
def _grant(rig):
    rig.configure(grants={"allow": ["host/*"]})


@pytest.mark.parametrize(("driver", "guard"), GUARDS)
def test_a_guarded_tool_runs_in_the_same_cases_with_the_adapter(host, driver, guard):
    def attempt(host, turns):
        shop = Shop(lingers=guard.at_once)
        outcome = driver.run(host, shop.tools, turns, guard.setup, guard.approve)
        assert not (guard.at_once and shop.overlapped.is_set())
        assert not (guard.hidden and guard.hidden in str(outcome.seen))
        return (sorted(shop.runs) if guard.at_once else shop.runs), outcome

    calls = [("refund", {"sku": sku}) for sku in SKUS]
    direct = [calls] if guard.at_once else [[call] for call in calls]
    runs, without = attempt(None, direct)
    assert runs == guard.runs, without
    runs, outcome = attempt(host, [AT_ONCE if guard.at_once else ONE_BY_ONE])
    if guard.stays_direct:
        assert (runs, "refund" in outcome.direct) == ([], True), outcome
        runs, outcome = attempt(host, direct)
    else:
        assert "refund" not in [*outcome.offered, *outcome.direct]
    assert runs == guard.runs, outcome
    assert (type(outcome.error), outcome.pauses) == (type(without.error), without.pauses)


@drivers()
def test_with_no_guard_every_call_runs_and_the_session_is_closed(host, driver):
    outcome = driver.run(host, (shop := Shop()).tools, [ONE_BY_ONE])
    assert (shop.runs, outcome.error, outcome.direct) == (SKUS, None, {})
    assert "refunded c" in outcome.seen[0]
    assert open_sessions(host) == []


@drivers("has_direct_tools")
def test_a_direct_call_cannot_go_around_the_gate_unless_the_tool_is_kept(host, driver):
    turns = [[("refund", {"sku": "a"})]]
    driver.run(host, (shop := Shop()).tools, turns)
    assert shop.runs == []
    outcome = driver.run(host, shop.tools, turns, keep=["ref*"])
    assert (shop.runs, list(outcome.direct)) == (["a"], ["refund"])


@drivers("hides_exceptions")
def test_an_exception_that_ends_a_run_is_raised_unread_and_leaves_no_session(host, driver):
    def crash() -> str:
        """Fail."""
        raise RuntimeError("internal detail")

    tools = [crash, *(shop := Shop()).tools]
    code = "import hermes_tools\ntry:\n    hermes_tools.crash()\n"
    code += f"except BaseException as error:\n    print(error)\n{ONE_BY_ONE}"
    without = driver.run(None, tools, [[("crash", {})]])
    outcome = driver.run(host, tools, [code])
    assert type(outcome.error) is type(without.error)
    assert "internal detail" in str(outcome.error)
    assert "internal detail" not in str([outcome.seen, host.history()])
    assert shop.runs == []
    del outcome
    wait_until(lambda: gc.collect() is None or not open_sessions(host))


@drivers("pausing")
def test_variables_survive_a_pause_and_no_other_run_has_them(host, driver):
    turns = ["x = 41", [("refund", {"sku": "a"})], "print(x + 1)"]
    outcome = driver.run(host, (shop := Shop()).tools, turns, driver.pausing)
    assert (outcome.pauses, shop.runs, outcome.seen[-1].strip()) == (1, ["a"], "42")
    assert "NameError" in driver.run(host, shop.tools, ["x"], driver.pausing).seen[0]


@drivers("shows_images")
def test_an_image_that_a_cell_ends_with_reaches_the_model(host, driver):
    outcome = driver.run(host, [], ["from PIL import Image\nImage.new('RGB', (2, 2))"])
    assert outcome.images == 1, outcome


@drivers()
def test_a_sub_agent_does_not_wait_for_the_session_of_the_cell_that_called_it(host, driver):
    def ask() -> str:
        """Ask another agent."""
        return driver.run(host, [], ["print(6 * 7)"], session={"name": "chat"}).seen[0]

    code = "import hermes_tools\nprint(hermes_tools.ask())"
    assert "42" in driver.run(host, [ask], [code], session={"name": "chat"}).seen[0]
