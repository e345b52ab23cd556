"""Parses a config file's bytes as YAML, JSON with comments, or TOML.

No message quotes the file: messages reach cells, and any line may hold a secret.
"""

import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from hermes_host.config.formats.parsing import Repeated, exact, keyed, line_and_column
from hermes_host.errors import ConfigError

# Characters that are hard to see, and that come with text pasted from a chat or a web page.
_PASTED = (
    (r"^```", "a Markdown fence; remove it"),
    ("[:=,]\u00a0|\u00a0=", "a no-break space; use a plain one"),
    ("(^|[:=,[{]) *[\u2018\u201c\u201e]", "a curly quote; use a straight one"),
)


def parse_document(content: bytes, path: Path) -> dict[str, Any]:
    """Return the keys and values of a config file. Raises ConfigError."""
    text = ""
    try:
        text = decode(content)
        document = _parse(text, path.suffix)
    except ValueError as error:
        raise ConfigError(f"{path} cannot be parsed: {error}.{_likely_cause(text)}") from None
    except RecursionError:
        raise ConfigError(f"{path} cannot be parsed: it is nested too deeply.") from None
    if not isinstance(document, dict | None):
        raise ConfigError(f"{path} must hold keys, such as mcp_servers and code_execution.")
    return document or {}


def decode(content: bytes) -> str:
    """Return a file's text, with plain line ends. Raises ValueError."""
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, errors="replace")
        kind = encoding.removesuffix("-sig").upper()
        raise ValueError(
            f"it is not valid {kind} {line_and_column(before)}; save it as UTF-8"
        ) from None
    return re.sub(r"\r+\n|\r", "\n", text).lstrip("\ufeff").removesuffix("\x1a")


def repeated_keys(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """Yield the path of each key that the document gives twice."""
    if isinstance(value, Repeated):
        yield path
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from repeated_keys(inner, (*path, key))


def format_of(text: str, suffix: str) -> Literal["toml", "json", "yaml"]:
    """Tell a file's format from its suffix, or from its text if the suffix is unknown."""
    suffix = suffix.lower()
    if suffix == ".toml":
        return "toml"
    if suffix in (".json", ".jsonc", ".json5"):
        return "json"
    if suffix not in (".yaml", ".yml"):
        if re.match(r"\s*(\{|//|/\*)", text):
            return "json"
        if re.search(r"^\[(mcp_servers|code_execution)[].]", text, re.MULTILINE):
            return "toml"
    return "yaml"


def _parse(text: str, suffix: str) -> Any:
    """Parse the text.

    Libraries are imported only when needed, as imports delay the first kernel.
    """
    kind = format_of(text, suffix)
    if kind == "toml":
        return tomllib.loads(text, parse_float=exact(float))
    if kind == "json":
        return _parse_json(text) if text.strip() else None
    from hermes_host.config.formats.yaml_document import parse_yaml

    return parse_yaml(text)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=keyed, parse_float=exact(float))
    except ValueError:
        pass
    # json5 is only the second choice, since it takes minutes for a client's file of 5 MB. The quick
    # JSON5 parsers can neither show a repeated key nor keep the digits of 1.10.
    import json5

    try:
        return json5.loads(text, object_pairs_hook=keyed, parse_float=exact(float))
    except ValueError as error:
        place = re.search(r':(\d+) Unexpected (?:"(.)")?.* column (\d+)$', str(error), re.S)
        if not place:
            raise ValueError("it is not JSON") from None
        line, found, column = place.groups("")
        if not found:
            what = "end of file"
        elif found.isalnum():
            what = "text"
        else:
            what = repr(found)
        raise ValueError(f"unexpected {what} (line {line}, column {column})") from None


def _likely_cause(text: str) -> str:
    """Return a sentence about a pasted character that may have broken the file, if there is one."""
    for pattern, what in _PASTED:
        if found := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            return f" Line {line} has {what}."
    return ""
