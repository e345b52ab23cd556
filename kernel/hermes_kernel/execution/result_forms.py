"""Describes the latest tool results after a cell has failed, in case it mistook their form."""

import ast
import json
import warnings
from contextlib import suppress
from typing import Any

from hermes_kernel.channel.kept_results import kept
from hermes_kernel.text import clean
from hermes_kernel.values import Media

_RESULTS = 5
_MAX_LITERAL_CHARACTERS = 1_000_000


def result_forms(failure: BaseException) -> list[list[Any]]:
    """Return [form, tool, place] for each recent result that is easily mistaken, newest first.

    The place is the key or the index under which the text or the list lies.
    """
    forms: list[list[Any]] = []
    if type(failure) in (TypeError, AttributeError, KeyError, json.JSONDecodeError):
        with suppress(Exception):  # A cell can break anything here, and must still get its reply.
            for row in kept.latest(_RESULTS):
                forms += [[form, row["tool"], place] for form, place in _forms(row["result"])]
    return forms


def _forms(value: object) -> list[tuple[str, object]]:
    if isinstance(value, str):
        return [("literal", None)] if _is_a_literal(value) else []
    forms: list[tuple[str, object]] = []
    if isinstance(value, list) and any(isinstance(item, Media) for item in value):
        forms += [("blocks", n) for n, item in enumerate(value) if isinstance(item, str)][:1]
    if isinstance(value, dict):
        for form, kind in (("text_in_dict", str), ("list_in_dict", list)):
            if sizes := {key: len(item) for key, item in value.items() if isinstance(item, kind)}:
                forms.append((form, clean(max(sizes, key=sizes.__getitem__)[:200])))
    return forms


def _is_a_literal(text: str) -> bool:
    if text.lstrip()[:1] in ("[", "{", "(") and len(text) <= _MAX_LITERAL_CHARACTERS:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            return isinstance(ast.literal_eval(text), list | dict | tuple)
    return False
