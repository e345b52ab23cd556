"""Shows a value from a cell or a server to a person."""

import json
from typing import Any


def as_text(value: Any, indent: int | None = None) -> str:
    """Return a value as JSON, with escapes for whatever could hide or reorder text on a screen."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    if text.isprintable():
        return text
    shown = (c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
    return "".join(shown).replace("\x7f", "\\u007f")
