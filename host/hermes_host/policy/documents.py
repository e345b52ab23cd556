"""Parses a config file's bytes as YAML, JSON with comments, or TOML.

No message quotes the file: messages reach cells, and any line may hold a secret.
"""

import codecs
import json
import re
import tomllib
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import json5
import yaml

from hermes_host.errors import ConfigError

# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# YAML takes these for the start of a key, which moves that key to another section.
_FALSE_INDENT = re.compile("^ *[\u00a0\u2000-\u200b\u202f\u3000]+ *[^\\s#]", re.MULTILINE)
# What comes along when text is pasted from a chat or a web page, and is hard to see.
_PASTED = (
    (r"^```", "a Markdown fence; remove it"),
    ("[:=,]\u00a0|\u00a0=", "a no-break space; use a plain one"),
    ("(^|[:=,[{]) *[\u2018\u201c\u201e]", "a curly quote; use a straight one"),
)
_QUOTED_SIGN = re.compile(r"""('(?:<[a-z ]+>|\\?\W|\\t)')""")


@dataclass(frozen=True)
class Repeated:
    """Stands for the values of a key that is given twice, of which parsers keep only the last."""


def parse_document(content: bytes, path: Path) -> dict[str, Any]:
    text = ""
    try:
        text = decode(content)
        document = _parse(text, path.suffix.lower())
    except ValueError as error:
        raise ConfigError(f"{path} cannot be parsed: {error}.{_likely_cause(text)}") from None
    except RecursionError:
        raise ConfigError(f"{path} cannot be parsed: it is nested too deeply.") from None
    if not isinstance(document, dict | None):
        raise ConfigError(f"{path} must hold keys, such as mcp_servers and code_execution.")
    return document or {}


def decode(content: bytes) -> str:
    """The text, with plain line ends. Raises ValueError."""
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and content[:2].count(0) == 1:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, errors="replace")
        kind = "UTF-8" if encoding == "utf-8-sig" else encoding.upper()
        raise ValueError(f"it is not valid {kind} {_place(before)}; save it as UTF-8") from None
    return re.sub(r"\r+\n|\r", "\n", text).lstrip("\ufeff").removesuffix("\x1a")


def repeated_keys(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    if isinstance(value, Repeated):
        yield path
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from repeated_keys(inner, (*path, key))


def _parse(text: str, suffix: str) -> Any:
    if suffix == ".toml":
        return tomllib.loads(text, parse_float=_exact(float))
    if suffix in (".json", ".jsonc", ".json5"):
        return _parse_json(text) if text.strip() else None
    if suffix not in (".yaml", ".yml"):
        if re.match(r"\s*(\{|//|/\*)", text):
            return _parse_json(text)
        if re.search(r"^\[(mcp_servers|code_execution)[].]", text, re.MULTILINE):
            return _parse(text, ".toml")
    return _parse_yaml(text)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_mapping, parse_float=_exact(float))
    except ValueError:
        pass  # Only now the lenient parser, which is far slower.
    value, error, position = json5.parse(
        text, object_pairs_hook=_mapping, parse_float=_exact(float)
    )
    if error is None:
        return value
    found = text[position : position + 1]
    what = "text" if found.isalnum() else repr(found) if found else "end of file"
    raise ValueError(f"unexpected {what} {_place(text[:position])}")


def _parse_yaml(text: str) -> Any:
    if found := _FALSE_INDENT.search(text):
        place = _place(text[: found.start()])
        raise ValueError(f"a line is indented with no-break spaces {place}; use plain ones")
    try:
        return yaml.load(text, _Loader)
    except yaml.reader.ReaderError as error:
        raise ValueError(f"it holds a control character {_place(text[: error.position])}") from None
    except yaml.MarkedYAMLError as error:
        problem = _without_source(error.problem or "it is not YAML")
        if "'\\t'" in problem:
            problem = "YAML allows no tab here; use spaces"
        index = error.problem_mark.index if error.problem_mark else 0
        raise ValueError(f"{problem} {_place(text[:index])}") from None


def _likely_cause(text: str) -> str:
    for pattern, what in _PASTED:
        if found := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            return f" Line {line} has {what}."
    return ""


def _without_source(problem: str) -> str:
    """PyYAML quotes aliases and tags, which is what a password that starts with * or ! becomes."""
    parts = _QUOTED_SIGN.split(problem)
    parts[::2] = [re.sub(r""" ?['"].*""", "", part) for part in parts[::2]]
    return "".join(parts)


def _place(before: str) -> str:
    lines = before.split("\n")
    return f"(line {len(lines)}, column {len(lines[-1]) + 1})"


def _exact(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    """Converts only where nothing is lost: `1.10`, `007` and `no` may be meant as text.

    Where a number or a boolean is wanted, the config's models make one from the text.
    """

    def read(text: str) -> Any:
        try:
            value = convert(text)
        except ValueError:
            return text
        return value if json.dumps(value) == text else text

    return read


def _mapping(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        mapping[key] = Repeated() if key in mapping and mapping[key] != value else value
    return mapping


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # A key may override one that `<<` brings in.
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        own = [pair for pair in pairs if pair[0].tag != "tag:yaml.org,2002:merge"]
        mapping = super().construct_mapping(node, deep=True)
        build = self.construct_object
        return mapping | _mapping((build(key), build(value)) for key, value in own)

    def construct_plain(self, node: yaml.ScalarNode) -> Any:
        return _exact(json.loads)(self.construct_scalar(node))


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_plain)
