"""The helpers that touch nothing outside Python, and so raise Python's own exceptions."""

import json
import shlex
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def json_parse(text: str) -> Any:
    """Parse JSON, allowing a byte-order mark, and raw tabs and newlines inside strings."""
    return json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text, strict=False)


def shell_quote(s: str) -> str:
    """Quote text so that a shell reads it as one word."""
    return shlex.quote(s)


def retry(fn: Callable[[], T], max_attempts: int = 3, delay: float = 2) -> T:
    """Call `fn()` until it does not raise. The wait starts at `delay` seconds and doubles."""
    if max_attempts < 1:
        raise ValueError(f"max_attempts must be 1 or more, not {max_attempts}.")
    for attempt in range(max_attempts - 1):
        try:
            return fn()
        except Exception:
            time.sleep(delay * 2**attempt)
    return fn()
