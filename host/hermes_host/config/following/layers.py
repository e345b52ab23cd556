"""Reads settings that a client lays over each other, as Codex, opencode and Gemini CLI do."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from hermes_host.config.following.files import Document, Files
from hermes_host.config.following.switches import Switch
from hermes_host.config.formats.documents import parse_document
from hermes_host.config.formats.parsing import Repeated
from hermes_host.config.keys import shown
from hermes_host.errors import ConfigError

Shape = Any
"""What a value must look like: a type, a set of words, a list of one shape, a dict of shapes in
which `*` stands for any other key, or a tuple of shapes of different types to choose from."""

_TYPE_WORDS = {str: "text", bool: "true or false", int: "a whole number", list: "a list"}


@dataclass(frozen=True)
class Layer:
    """The settings of one file, variable or flag."""

    source: Path | str
    data: Document = field(repr=False)
    text: str = field(default="", repr=False)
    """The file's text, in which errors look for a line."""

    @classmethod
    def read(cls, path: Path, files: Files, shape: Shape) -> "Layer":
        """Read a file, which is empty if it is missing. Raises ConfigError."""
        return cls(path, files.document(path), files.text(path)).checked(shape)

    def checked(self, shape: Shape) -> "Layer":
        """Return this layer. Raises ConfigError, since a rule of another shape would be lost."""
        self._check(self.data, shape, ())
        return self

    def get(self, *keys: str) -> Any:
        return value_at(self.data, *keys)

    def refuse(self, keys: Sequence[str | int], problem: str) -> NoReturn:
        """Raise a ConfigError that names the file, the line and the keys, but no value."""
        position = 0
        for number, key in enumerate(keys):
            if isinstance(key, str):
                written = re.compile(rf"(?<![\w-]){re.escape(key)}[\"']?\s*[.:=\]]")
                places = [found.start() for found in written.finditer(self.text, position)]
                # In TOML, each table of a list repeats the list's name.
                index = keys[number + 1] if number + 1 < len(keys) else 0
                is_repeated = isinstance(index, int) and f"{key}]]" in self.text
                position = next(iter(places[int(index) if is_repeated else 0 :]), position)
        line = self.text.count("\n", 0, position) + 1
        place = f"{self.source} (line {line})" if self.text else self.source
        name = ".".join(shown(key) for key in keys if isinstance(key, str))
        raise ConfigError(f"{place} cannot be followed: {name} {problem}.")

    def _check(self, value: Any, shape: Shape, keys: tuple[str | int, ...]) -> None:
        if isinstance(value, Repeated):
            self.refuse(keys, "is given twice. Keep one")
        choices = shape if isinstance(shape, tuple) else (shape,)
        shape = next((each for each in choices if _has_type_of(value, each)), None)
        if shape is None:
            self.refuse(keys, f"must be {' or '.join(map(_in_words, choices))}")
        if isinstance(shape, list):
            for index, item in enumerate(value):
                self._check(item, shape[0], (*keys, index))
        elif isinstance(shape, dict):
            for key, inner in value.items():
                if key in shape or "*" in shape:
                    self._check(inner, shape.get(key, shape.get("*")), (*keys, str(key)))


def _has_type_of(value: Any, shape: Shape) -> bool:
    if isinstance(shape, set):
        return isinstance(value, str) and value in shape
    return isinstance(value, shape if isinstance(shape, type) else type(shape))


def _in_words(shape: Shape) -> str:
    if isinstance(shape, set):
        return f"one of {', '.join(sorted(shape))}"
    return _TYPE_WORDS.get(shape if isinstance(shape, type) else type(shape), "keys with values")


class Layers:
    """A client's layers, the weakest first, merged by key. A list is replaced whole."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.all = tuple(layers)
        self._merged: dict[str, Any] = {}
        for layer in layers:
            self._merged = merged(self._merged, layer.data)

    def get(self, *keys: str) -> Any:
        return value_at(self._merged, *keys)

    def table(self, *keys: str) -> Document:
        return self.get(*keys) or {}

    def having(self, *keys: str) -> list[Layer]:
        """Return the layers that set these keys, the weakest first."""
        return [layer for layer in self.all if layer.get(*keys) is not None]

    def source(self, *keys: str) -> Path | str:
        """Return the source whose value for these keys wins. Some layer must set them."""
        return self.having(*keys)[-1].source

    def file(self, *keys: str, otherwise: Path) -> Path:
        """Return the strongest file that sets these keys."""
        sources = (layer.source for layer in reversed(self.having(*keys)))
        return next((source for source in sources if isinstance(source, Path)), otherwise)

    def hiding_switch(self, keys: tuple[str, ...], ours: frozenset[Switch]) -> Switch | None:
        """Return our switch, if it alone is why the `enabled` under these keys is false."""
        settings = self.having(*keys)
        if not settings or settings[-1].get(*keys) is not False:
            return None
        if len(settings) > 1 and settings[-2].get(*keys) is False:
            return None
        switch = Switch(Path(settings[-1].source), keys, False)
        return switch if switch in ours else None

    def overriding(self, file: Path, keys: tuple[str, ...]) -> Path | str | None:
        """Return the source whose value for these keys would win over one in the given file."""
        position = max(n for n, layer in enumerate(self.all) if layer.source == file)
        stronger = Layers(self.all[position + 1 :])
        return stronger.source(*keys) if stronger.having(*keys) else None


def front_matter(path: Path, files: Files, shape: Mapping[str, Shape]) -> Layer:
    """Read some keys of the YAML at the top of an agent's Markdown file. Raises ConfigError.

    The other keys are blanked first, since clients forgive a description that is not YAML.
    """
    text = files.text(path)
    found = re.match(r"---.*\n((?s:.*?))^---", text, re.MULTILINE)
    other_key = rf"(?m)^(?!(?:{'|'.join(shape)})\b)\w.*\n(?:[ \t-].*\n|\n)*"
    kept = re.sub(other_key, lambda other: "\n" * other[0].count("\n"), found[1] if found else "")
    return Layer(path, parse_document(f"\n{kept}".encode(), path), text).checked(dict(shape))


def merged(weaker: Document, stronger: Document) -> dict[str, Any]:
    """Merge two tables by key. A key that is in both keeps its place from the weaker one."""
    result = dict(weaker)
    for key, value in stronger.items():
        are_tables = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if are_tables else value
    return result


def value_at(data: Any, *keys: str) -> Any:
    """Return the value under nested keys, or None. As in the clients, the spelling is exact."""
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data


def with_texts_replaced(value: Any, pattern: re.Pattern[str], replacement: Any) -> Any:
    """Return a copy of a value, in which the pattern is replaced in every text but the keys."""
    if isinstance(value, Mapping):
        return {k: with_texts_replaced(inner, pattern, replacement) for k, inner in value.items()}
    if isinstance(value, list):
        return [with_texts_replaced(inner, pattern, replacement) for inner in value]
    return pattern.sub(replacement, value) if isinstance(value, str) else value


def option_values(command_line: Sequence[str], *names: str) -> Iterator[str]:
    """Yield each value of an option, written as `--name V`, `--name=V`, `-n V` or `-nV`."""
    words = iter(command_line)
    for word in words:
        name, has_value, value = word.partition("=")
        if word == "--":
            return
        if name in names:
            yield value if has_value else next(words, "")
        elif word[:2] in names:
            yield word[2:]
