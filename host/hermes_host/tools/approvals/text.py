"""Shows a value from a cell or a server to a person."""

import json
import re
from typing import Any

# The blocks that Unicode sets aside for right-to-left scripts, apart from their digits.
_RIGHT_TO_LEFT = (
    "[\u0590-\u065f\u066d-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
    "\U00010800-\U00010fff\U0001e800-\U0001efff]"
)
_PHRASE_OR_NUMBER = re.compile(
    f"{_RIGHT_TO_LEFT}++(?: {_RIGHT_TO_LEFT}++)*+|[\u0660-\u066c\u06f0-\u06f9]++"
)


def as_text(value: Any, indent: int | None = None) -> str:
    """Return a value as JSON, with escapes for whatever could hide or reorder text on a screen."""
    return _visible(json.dumps(value, ensure_ascii=False, indent=indent), kept="\n")


def as_line(text: str) -> str:
    """Return one line of a longer text with the same escapes, but with no quotes around it."""
    return _visible(text, kept="\t")


def _visible(text: str, kept: str) -> str:
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c == kept else json.dumps(c)[1:-1] for c in text)
    # A left-to-right mark after each right-to-left phrase lets the phrase read as it should, and
    # stops it from moving the numbers, punctuation and other phrases around it.
    return text if text.isascii() else _PHRASE_OR_NUMBER.sub("\\g<0>\u200e", text)
