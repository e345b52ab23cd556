"""What the contract suite needs from each framework, which supplies it in `driver_NAME.py`.

That module has `DRIVER`, an instance of `Driver`, and `GUARDS`, a list of `Guard`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Outcome:
    """How a run ended, and what the model was given on the way."""

    seen: list = field(default_factory=list)
    """The text of each tool result that the model read, in order."""
    images: int = 0
    """How many images the model was given."""
    offered: list = field(default_factory=list)
    """The names of the tools in the model's last request."""
    direct: dict = field(default_factory=dict)
    """The adapter's `direct_tools`."""
    pauses: int = 0
    error: BaseException | None = None
    """What the run raised."""


class Driver:
    """Builds an agent with the real framework and a scripted model, and runs it to its end."""

    has_direct_tools = True
    """False if the model only ever writes code. A direct call is then code in the framework's own
    executor."""
    hides_exceptions = True
    """Whether an exception that a tool does not handle ends the run, unread by the model."""
    shows_images = True
    pausing = None
    """The `setup` under which a call to `refund` pauses the run, if the framework can pause."""

    def run(self, host, functions, turns, setup=None, approve=True, **options):
        """Run an agent whose tools are these plain functions, and return an `Outcome`.

        With `host` None the agent has no adapter. Otherwise `options` go to the adapter. A turn is
        a cell's code, or a list of direct calls as `(name, arguments)`. The model answers after the
        last turn. Each pause is answered with `approve`, and the run goes on. `setup` is a guard's,
        in whatever form the driver likes. An exception of the run goes in `Outcome.error`.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Guard:
    """Something that a framework puts between a model's call and the tool `refund(sku: str)`.

    The model asks for refunds of "a", "b" and "c", in that order.
    """

    name: str
    setup: Callable | object
    """Is passed to `Driver.run` as it is. It is used for several runs."""
    runs: list
    """The arguments with which the tool runs, with the adapter or without."""
    stays_direct: bool = False
    """Whether the adapter keeps the guard by leaving the tool outside the cells."""
    approve: bool = True
    at_once: bool = False
    """Whether the calls are made in one turn, or by one `map`. No two may then overlap."""
    hidden: str | None = None
    """Text that the model must never read. The tool returns "refunded SKU"."""
