"""Changes a JSON, TOML or YAML file, and keeps its comments, its other keys and its encoding."""

import copy
import io
import json
import re
from collections.abc import Iterable, Iterator, MutableMapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, Literal

import tomlkit
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.error import YAMLError

from hermes_host.config.formats.documents import format_of, parse_document, repeated_keys
from hermes_host.config.keys import shown
from hermes_host.errors import ConfigError
from hermes_host.frontends.setup import jsonc
from hermes_host.frontends.setup.jsonc import Keys

Action = Literal["set", "set_if_absent", "set_if_there", "remove", "remove_if_empty", "add", "drop"]
"""`add` and `drop` put items into a list and take them out. The others act on a key."""

_ABSENT: Any = object()
_YAML_INDENTS = ((2, 4, 2), (2, 2, 0), (4, 6, 4), (4, 4, 2), (4, 2, 0))


@dataclass(frozen=True)
class Change:
    """One edit to the value that `keys` lead to."""

    action: Action
    keys: tuple[str, ...]
    value: Any = None


def read_document(content: bytes, path: Path) -> dict[str, Any]:
    """Parse a file's content. Raises ConfigError if it is invalid or repeats a key."""
    document = parse_document(content, path)
    for keys in repeated_keys(document):
        raise ConfigError(f"{path}: {'.'.join(map(shown, keys))} is given twice. Keep one.")
    return document


def value_at(document: Any, keys: Iterable[str], default: Any = None) -> Any:
    """Return the value that `keys` lead to through nested dicts, or `default`."""
    for key in keys:
        if not isinstance(document, dict) or key not in document:
            return default
        document = document[key]
    return document


class EditedFile:
    """A file's content, with changes made to it in memory.

    Each change is made twice: to the text and to the parsed data. `content` checks that the two
    still agree, so a faulty edit of the text is never written.
    """

    def __init__(self, path: Path, content: bytes) -> None:
        self.made: list[Change] = []
        """The changes that had an effect."""
        self.inverse: list[Change] = []
        """The changes that undo them, in the order in which to make them."""
        self._path = path
        self._original = content
        self._data = read_document(content, path)
        self._encoding = json.detect_encoding(content)
        text = content.decode(self._encoding)
        first_newline = re.search(r"\r\n?|\n", text)
        self._newline = first_newline[0] if first_newline else "\n"
        self._text = re.sub(r"\r\n?", "\n", text)
        self._format = format_of(self._text, path.suffix)

    def content(self) -> bytes:
        """Return the new content. Raises ConfigError unless it parses to the intended data."""
        if not self.made:
            return self._original
        content = self._text.replace("\n", self._newline).encode(self._encoding)
        try:
            if parse_document(content, self._path) == self._data:
                return content
        except ConfigError:
            pass
        raise self._cannot_edit("because of its layout")

    def make(self, change: Change) -> None:
        """Make a change, unless it would have no effect. Raises ConfigError."""
        action, keys, value = change.action, change.keys, change.value
        old = value_at(self._data, keys, _ABSENT)
        if action == "add":
            items = old if isinstance(old, list) else [old]
            if old in (_ABSENT, None):
                items = []
            value = [item for item in value if item not in items]
            if not value:
                return
            if old is items:
                for item in value:
                    self._write((*keys, len(items)), item)
                inverse = [Change("drop", keys, value)]
            else:
                inverse = [Change("drop", keys, value), *self._set(keys, items + value, old)]
                if old is _ABSENT:
                    inverse[1] = Change("remove_if_empty", keys)
        elif action == "drop":
            value = [item for item in value if isinstance(old, list) and item in old]
            if not value:
                return
            for item in value:
                self._write((*keys, old.index(item)), _ABSENT)
            inverse = [Change("add", keys, value)]
        elif action in ("remove", "remove_if_empty"):
            if old is _ABSENT or (old and action == "remove_if_empty"):
                return
            self._write(keys, _ABSENT)
            inverse = [Change("set_if_absent", keys, old)]
        elif old == value or action == ("set_if_there" if old is _ABSENT else "set_if_absent"):
            return
        else:
            inverse = list(self._set(keys, value, old))
        self.made.append(Change(action, keys, value))
        self.inverse[:0] = inverse

    def _set(self, keys: tuple[str, ...], value: Any, old: Any) -> Iterator[Change]:
        """Set a value, adding any missing sections, and yield the changes that undo that."""
        depth = 1
        while depth < len(keys):
            inner = value_at(self._data, keys[:depth])
            if inner is None:
                break
            if not isinstance(inner, dict):
                raise self._cannot_edit(f"because {'.'.join(keys[:depth])} is not a mapping")
            depth += 1
        self._write(keys[:depth], reduce(lambda v, key: {key: v}, reversed(keys[depth:]), value))
        yield Change("remove", keys) if old is _ABSENT else Change("set_if_there", keys, old)
        yield from (
            Change("remove_if_empty", keys[:n]) for n in range(len(keys) - 1, depth - 1, -1)
        )

    def _write(self, keys: Keys, value: Any) -> None:
        _change_in(self._data, keys, value if value is _ABSENT else copy.deepcopy(value))
        try:
            if self._format == "json" and value is _ABSENT:
                self._text = jsonc.remove(self._text, keys)
            elif self._format == "json":
                self._text = jsonc.put(self._text, keys, value)
            elif self._format == "toml":
                document = tomlkit.parse(self._text)
                _change_in(document, keys, value)
                self._text = tomlkit.dumps(document)
            else:
                self._text = _changed_yaml(self._text, keys, value)
        except (ValueError, LookupError, TypeError, YAMLError, tomlkit.exceptions.TOMLKitError):
            raise self._cannot_edit("because of its layout") from None

    def _cannot_edit(self, why: str) -> ConfigError:
        return ConfigError(f"{self._path} cannot be edited safely {why}. Tidy it, and try again.")


def _change_in(document: Any, keys: Keys, value: Any) -> None:
    parent = reduce(getitem, keys[:-1], document)
    if value is _ABSENT:
        del parent[keys[-1]]
    elif isinstance(parent, MutableMapping):
        parent[keys[-1]] = value
    else:
        parent.append(value)


def _changed_yaml(text: str, keys: Keys, value: Any) -> str:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1_000_000

    def dump(document: Any, indents: tuple[int, int, int]) -> str:
        yaml.indent(*indents)
        stream = io.StringIO()
        yaml.dump(document, stream)
        return stream.getvalue()

    def compact(value: Any) -> Any:
        if isinstance(value, list):
            value = CommentedSeq(value)
            value.fa.set_flow_style()
        return {k: compact(v) for k, v in value.items()} if isinstance(value, dict) else value

    document = yaml.load(text)
    if document is None:  # The library would drop the text of a file that has only comments.
        return f"{text.rstrip()}\n".lstrip() + dump({keys[0]: compact(value)}, _YAML_INDENTS[0])
    # The file keeps its style: we use the indents that change the fewest of its lines.
    lines = set(text.split("\n"))
    indents = min(_YAML_INDENTS, key=lambda each: len({*dump(document, each).split("\n")} - lines))
    _change_in(document, keys, compact(value))
    return dump(document, indents)
