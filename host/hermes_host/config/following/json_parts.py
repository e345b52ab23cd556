"""Picks a few values out of a large JSON file that is rewritten often, such as `~/.claude.json`.

The whole file is checked each time, but a member whose text is the same as the last time is only
compared, which is about a hundred times quicker than parsing it.
"""

import codecs
import json
import re
from collections.abc import Iterable
from typing import Any

Keys = tuple[str, ...]

_OPENING = re.compile(r"[ \t\r\n]*\{[ \t\r\n]*(\})?")
_KEY = re.compile(r'[ \t\r\n]*("(?:[^"\\]|\\.)*+")[ \t\r\n]*:[ \t\r\n]*')
_AFTER_VALUE = re.compile(r"[ \t\r\n]*([,}])")
_DECODER = json.JSONDecoder()


class JsonParts:
    """Reads successive versions of one file."""

    def __init__(self, wanted: Iterable[Keys]) -> None:
        """`wanted` holds the nested keys of each value to keep."""
        self._wanted = set(wanted)
        self._outer = {keys[:n] for keys in self._wanted for n in range(len(keys))}
        self._checked: dict[Keys, dict[str, tuple[str, str]]] = {}
        """For each object on the way to a wanted value: its members' names and texts, by key."""

    def read(self, content: bytes) -> Any:
        """Return the document with only the wanted values in it. Raises ValueError."""
        # In Latin-1, decoding is a plain copy. The texts that are kept are decoded properly.
        text = content.removeprefix(codecs.BOM_UTF8).decode("latin-1")
        try:
            document, end = self._object(text, 0, ())
            if text[end:].strip(" \t\r\n"):
                raise ValueError("there is more after the object")
        except ValueError:
            return json.loads(content)  # This names the line, or reads another encoding.
        return document

    def _object(self, text: str, at: int, keys: Keys) -> tuple[dict[str, Any], int]:
        """Read the object that starts at `at`. Return its wanted members, and where it ends."""
        opening = _expect(_OPENING, text, at)
        before, checked = self._checked.get(keys, {}), {}
        found: dict[str, Any] = {}
        at, is_closed = opening.end(), bool(opening[1])
        while not is_closed:
            key = _expect(_KEY, text, at)
            at = key.end()
            name, value = before.get(key[1]) or (_parsed(key[1]), "")
            inner = (*keys, name)
            if inner in self._outer and text.startswith("{", at):
                found[name], at = self._object(text, at, inner)
            else:
                # A number could have gained digits, so only a value with a closing mark is reused.
                if not (value.endswith(("}", "]", '"')) and text.startswith(value, at)):
                    value = text[at : _DECODER.raw_decode(text, at)[1]]
                if inner in self._wanted or inner in self._outer:
                    found[name] = _parsed(value)
                at += len(value)
            checked[key[1]] = name, value
            after = _expect(_AFTER_VALUE, text, at)
            at, is_closed = after.end(), after[1] == "}"
        self._checked[keys] = checked
        return found, at


def _expect(pattern: re.Pattern[str], text: str, at: int) -> re.Match[str]:
    found = pattern.match(text, at)
    if found is None:
        raise ValueError("it is not a JSON object")
    return found


def _parsed(text: str) -> Any:
    return json.loads(text.encode("latin-1"))
