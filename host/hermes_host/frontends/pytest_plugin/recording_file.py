"""Reads and writes a recording's file, which is YAML without secrets or this machine's paths."""

import io
import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import SafeRepresenter

from hermes_host.config.formats.yaml_dialect import TAG, new_yaml
from hermes_host.config.secrets.redaction import MARK, Redactor
from hermes_host.errors import HostError
from hermes_kernel.codec.variables import decode_result, encode_result

FORMAT = 2
"""Format 2 adds `ENCODED`. A recording that has no use for it is still written as format 1."""
ENCODED = "encoded"
"""The key of a result that holds a registered function's value as bytes, since it is not JSON."""
AGAIN = "Record it with `pytest --hermes-record`."


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Listing(_Part):
    """A server's tools, which apply once the test has reached `from_cell` and `after_calls`."""

    from_cell: int = 1
    after_calls: int = 0
    unavailable: str | None = None
    resources: bool = False
    prompts: bool = False
    tools: list[Any] = []


class RecordedLoss(_Part):
    """Why a request got no answer."""

    why: str
    may_have_run: bool
    more: str = ""


class RecordedCall(_Part):
    """A request, with its `result`, `error` or loss. If it has none, no answer ever came."""

    tool: str | None = None
    method: str = "tools/call"
    arguments: dict[str, Any]
    result: dict[str, Any] | None = None
    error: str | None = None
    lost: RecordedLoss | None = None


class Track(_Part):
    """All that was recorded of one server."""

    calls: list[RecordedCall] = []
    listings: list[Listing] = []


class Recording(_Part):
    format: Literal[1, 2]
    servers: dict[str, Track]


class Scrubber:
    """Takes secrets and this machine's paths out of values, and puts the paths back."""

    def __init__(
        self,
        redactor: Callable[[], Redactor],
        more: Sequence[str | re.Pattern[str]],
        places: Callable[[], Mapping[str, Path]],
    ) -> None:
        self._redactor = redactor
        self._patterns = [re.compile(re.escape(p)) if isinstance(p, str) else p for p in more]
        self._places = places

    def scrub(self, value: Any) -> Any:
        redactor = self._redactor()
        places = [(name, str(path)) for name, path in self._places().items() if path.name]
        places.sort(key=lambda place: -len(place[1]))

        def scrub(text: str) -> str:
            text = redactor.text(text)
            for pattern in self._patterns:
                text = pattern.sub(MARK, text)
            for name, path in places:
                text = re.sub(rf"(?<![\w.-]){re.escape(path)}(?![\w-])", f"<hermes:{name}>", text)
            return text

        return _with_texts(value, scrub)

    def restore(self, value: Any) -> Any:
        """Return a copy in which this run's paths replace the placeholders."""
        places = self._places()

        def restore(text: str) -> str:
            for name, path in places.items():
                text = text.replace(f"<hermes:{name}>", str(path))
            return text

        return _with_texts(value, restore)


def matches(recorded: Any, given: Any) -> bool:
    """Return whether two JSON values are the same. A redacted secret matches any text."""
    if isinstance(recorded, str) and isinstance(given, str) and MARK in recorded:
        return bool(re.fullmatch(".*".join(map(re.escape, recorded.split(MARK))), given, re.DOTALL))
    if isinstance(recorded, dict) and isinstance(given, dict):
        same_keys = recorded.keys() == given.keys()
        return same_keys and all(matches(recorded[key], given[key]) for key in given)
    if isinstance(recorded, list) and isinstance(given, list):
        return len(recorded) == len(given) and all(map(matches, recorded, given))
    return isinstance(recorded, bool) == isinstance(given, bool) and bool(recorded == given)


def read(path: Path) -> Recording:
    """Read a recording. Raises HostError if it is missing, damaged or of a newer format."""
    yaml = new_yaml()
    yaml.Constructor = _Constructor
    try:
        document = yaml.load(path.read_bytes())
    except FileNotFoundError:
        raise HostError(f"The recording {path} does not exist. {AGAIN}") from None
    except (OSError, ValueError, RecursionError, AssertionError, YAMLError) as error:
        raise HostError(f"The recording {path} cannot be read: {error}\n{AGAIN}") from None
    found = document.get("format") if isinstance(document, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise HostError(
            f"The recording {path} has format {found}, and this hermes-kernel reads format "
            f"{FORMAT}. Upgrade it, or record again with `pytest --hermes-record`."
        )
    try:
        return Recording.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top level"
        raise HostError(
            f"The recording {path} is damaged at {place}: {first['msg']}. {AGAIN}"
        ) from None


def write(path: Path, tracks: Mapping[str, Track], scrubber: Scrubber) -> None:
    """Write a recording, replacing any earlier file in one step."""
    servers = {name: _scrubbed(tracks[name], scrubber) for name in sorted(tracks)}
    results = [call.result or {} for track in tracks.values() for call in track.calls]
    has_bytes = any(isinstance(result.get(ENCODED), bytes) for result in results)
    text = _as_yaml({"format": FORMAT if has_bytes else 1, "servers": servers})
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        draft = Path(folder, path.name)
        draft.write_text(f"# Written by `pytest --hermes-record`.\n{text}", encoding="utf-8")
        os.replace(draft, path)


def _scrubbed(part: Any, scrubber: Scrubber) -> Any:
    """Return a part as scrubbed data. The format's own keys are kept, even if a pattern matches."""
    if isinstance(part, _Part):
        fields = type(part).model_fields
        return {k: _scrubbed(value, scrubber) for k, value in part if value != fields[k].default}
    if isinstance(part, list):
        return [_scrubbed(item, scrubber) for item in part]
    return scrubber.scrub(part)


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    if isinstance(value, dict) and isinstance(data := value.get(ENCODED), bytes):
        redact = partial(_with_texts, change=change)
        return {ENCODED: encode_result(decode_result(data), sys.maxsize, redact)}
    if isinstance(value, dict):
        return {_with_texts(k, change): _with_texts(item, change) for k, item in value.items()}
    return change(value) if isinstance(value, str) else value


def _as_yaml(document: dict[str, Any]) -> str:
    yaml, stream = new_yaml(), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    # When the library folds a long line at two spaces in a row, one of them is lost.
    yaml.width = sys.maxsize
    yaml.dump(document, stream)
    return stream.getvalue()


class _Constructor(SafeConstructor):
    """Keeps a date that someone has typed into the file as text, which is what JSON would hold."""


class _Representer(SafeRepresenter):
    def represent_str(self, data: str) -> Any:
        style = None
        if not data.replace("\n", "").isprintable():
            style = '"'  # Only double quotes keep every character as it is.
        elif "\n" in data:
            # In a block, an editor might trim the spaces at the end of a line.
            style = '"' if " \n" in f"{data}\n" else "|"
        return self.represent_scalar(f"{TAG}str", data, style)

    def represent_float(self, data: float) -> Any:
        node = super().represent_float(data)
        if "." not in node.value:  # Without a point, `1e+20` would be text.
            node.value = node.value.replace("e", ".0e")
        return node


_Constructor.add_constructor(f"{TAG}timestamp", lambda _, node: node.value)
_Representer.add_representer(str, _Representer.represent_str)
_Representer.add_representer(float, _Representer.represent_float)
