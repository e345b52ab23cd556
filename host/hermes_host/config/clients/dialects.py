"""Lists the dialects, and picks the one in which an entry is written."""

from pathlib import Path
from typing import Any

from hermes_host.config.clients import claude, cline, codex, crush, gemini, goose, opencode, pi
from hermes_host.config.clients.base import Dialect, is_snake_case

OURS = Dialect("ours", lambda section, _, __: is_snake_case(section), timeout="seconds")
# The order matters, because an entry belongs to the first dialect that claims it.
_ALL = (
    *(codex.DIALECT, OURS, goose.DIALECT, pi.DIALECT, gemini.DIALECT, cline.DIALECT),
    *(crush.DIALECT, opencode.DIALECT, claude.DIALECT),
)


def dialect_of(section: str, data: Any, path: Path | None) -> Dialect:
    return next(dialect for dialect in _ALL if dialect.claims(section, data, path))
