"""Changes to a JSON, TOML or YAML file that keep its comments, its other keys and its encoding."""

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
"""`add` and `drop` take items of a list."""

_ABSENT: Any = object()
_YAML_INDENTS = ((2, 4, 2), (2, 2, 0), (4, 6, 4), (4, 4, 2), (4, 2, 0))


@dataclass(frozen=True)
class Change:
    action: Action
    keys: tuple[str, ...]
    value: Any = None


def read_document(content: bytes, path: Path) -> dict[str, Any]:
    """Raises ConfigError."""
    document = parse_document(content, path)
    for keys in repeated_keys(document):
        raise ConfigError(f"{path}: {'.'.join(map(shown, keys))} is given twice. Keep one.")
    return document


def value_at(document: Any, keys: Iterable[str], default: Any = None) -> Any:
    for key in keys:
        if not isinstance(document, dict) or key not in document:
            return default
        document = document[key]
    return document


class EditedFile:
    """A file's content, with changes made to it in memory."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.made: list[Change] = []
        """Those that had an effect."""
        self.inverse: list[Change] = []
        """What takes them back, in this order."""
        self._path, self._original = path, content
        self._data = read_document(content, path)
        self._encoding = json.detect_encoding(content)
        text = content.decode(self._encoding)
        self._newline = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
        self._text = re.sub(r"\r\n?", "\n", text)
        self._format = format_of(self._text, path.suffix)

    def content(self) -> bytes:
        """Raises ConfigError, unless it reads as exactly what was meant."""
        if not self.made:
            return self._original
        content = self._text.replace("\n", self._newline).encode(self._encoding)
        try:
            if parse_document(content, self._path) == self._data:
                return content
        except ConfigError:
            pass
        raise self._cannot("in the way that it is laid out")

    def make(self, change: Change) -> None:
        """Raises ConfigError."""
        action, keys, value = change.action, change.keys, change.value
        old = value_at(self._data, keys, _ABSENT)
        if action == "add":
            items = [] if old in (_ABSENT, None) else old if isinstance(old, list) else [old]
            if not (value := [item for item in value if item not in items]):
                return
            if old is items:
                for item in value:
                    self._write((*keys, len(items)), item)
                inverse = [Change("drop", keys, value)]
            else:
                inverse = [Change("drop", keys, value), *self._set(keys, items + value, old)]
                inverse[1] = inverse[1] if old is not _ABSENT else Change("remove_if_empty", keys)
        elif action == "drop":
            if not (value := [item for item in value if isinstance(old, list) and item in old]):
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
        """Makes the missing sections, and yields the inverse."""
        depth = 1
        while depth < len(keys) and (inner := value_at(self._data, keys[:depth])) is not None:
            if not isinstance(inner, dict):
                raise self._cannot(f"while {'.'.join(keys[:depth])} holds no keys")
            depth += 1
        self._write(keys[:depth], reduce(lambda v, key: {key: v}, reversed(keys[depth:]), value))
        yield Change("remove", keys) if old is _ABSENT else Change("set_if_there", keys, old)
        yield from (
            Change("remove_if_empty", keys[:n]) for n in range(len(keys) - 1, depth - 1, -1)
        )

    def _write(self, keys: Keys, value: Any) -> None:
        _change_in(self._data, keys, value if value is _ABSENT else copy.deepcopy(value))
        try:
            if self._format == "json":
                is_removal = value is _ABSENT
                self._text = (
                    jsonc.remove(self._text, keys)
                    if is_removal
                    else jsonc.put(self._text, keys, value)
                )
            elif self._format == "toml":
                _change_in(document := tomlkit.parse(self._text), keys, value)
                self._text = tomlkit.dumps(document)
            else:
                self._text = _changed_yaml(self._text, keys, value)
        except (ValueError, LookupError, TypeError, YAMLError, tomlkit.exceptions.TOMLKitError):
            raise self._cannot("in the way that it is laid out") from None

    def _cannot(self, why: str) -> ConfigError:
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
        yaml.dump(document, stream := io.StringIO())
        return stream.getvalue()

    def compact(value: Any) -> Any:
        if isinstance(value, list):
            (value := CommentedSeq(value)).fa.set_flow_style()
        return {k: compact(v) for k, v in value.items()} if isinstance(value, dict) else value

    if (document := yaml.load(text)) is None:  # It would lose a file of nothing but comments.
        return f"{text.rstrip()}\n".lstrip() + dump({keys[0]: compact(value)}, _YAML_INDENTS[0])
    lines = set(text.split("\n"))
    indents = min(_YAML_INDENTS, key=lambda each: len({*dump(document, each).split("\n")} - lines))
    _change_in(document, keys, compact(value))
    return dump(document, indents)
