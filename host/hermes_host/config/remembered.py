"""The rule that the answer `always` or `always_any` stores. Its fields are the stored format."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

LastingAnswer = Literal["always", "always_any"]


@dataclass(frozen=True)
class CallPattern:
    """The parts of one call that a later call must keep. Prose and dates are not among them.

    A value is written as its JSON, as `host:NAME` if it is a URL, or as `sha256:DIGEST` if it is
    long.
    """

    values: dict[str, str]
    lists: dict[str, tuple[str, ...]]
    amounts: dict[str, int | float]
    link_hosts: tuple[str, ...]
    """The hosts that the call's prose links to."""


@dataclass(frozen=True)
class RememberedRule:
    """A rule that allows calls which `otherwise: ask` would ask about."""

    id: str
    words: str
    """A sentence that says what the rule covers."""
    answer: LastingAnswer
    workspace: str
    identity: str | None
    server: str
    tool: str
    definition: str
    """A digest of the server's command and arguments or its URL, and of the tool's input schema."""
    patterns: tuple[CallPattern, ...]
    """For `always`: one for each different call that was shown. A call must fit one as a whole."""
    created_at: float
    """A Unix time."""

    @property
    def cited(self) -> str:
        """The rule as the history and `why` name it."""
        return f"remembered answer {self.id}: {self.words}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
