"""Turns an MCP result into the Python value that a stub returns."""

import base64
import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False)
class Media:
    """An image, a sound or another binary block. As a cell's last expression it shows itself."""

    data: bytes
    mime_type: str
    uri: str | None = None

    def __bytes__(self) -> bytes:
        return self.data

    def __repr__(self) -> str:
        return f"<Media {self.mime_type}, {len(self.data):,} bytes>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        # A server picks the type, so only kinds that cannot carry a script are offered.
        kind = self.mime_type.lower()
        if kind.startswith(("image/", "audio/")) and "svg" not in kind:
            return {kind: base64.b64encode(self.data).decode()}
        return {}


def value_of(result: dict[str, Any], *, wrapped: bool = False) -> Any:
    """Return a result's structured content, or else the values of its blocks.

    `wrapped` says that the tool's framework puts every value inside `{"result": ...}`.
    """
    structured = result.get("structuredContent")
    if structured is not None:
        is_wrapper = wrapped and isinstance(structured, dict) and structured.keys() == {"result"}
        return structured["result"] if is_wrapper else structured
    blocks = result.get("content")
    if not isinstance(blocks, list):
        return blocks
    values = [_block_value(block) for block in blocks]
    if len(values) > 1:
        return values
    return values[0] if values else None


def _block_value(block: Any) -> Any:
    match block:
        case {"type": "text", "text": str(text)}:
            return _text_value(text)
        case {"type": "resource", "resource": {"text": str(text)}}:
            return _text_value(text)
        case {"type": "image" | "audio", "data": str(data)}:
            return _media(data, block) or block
        case {"type": "resource", "resource": {"blob": str(data)} as resource}:
            return _media(data, resource) or block
    return block


def _text_value(text: str) -> Any:
    if text.lstrip()[:1] in ("{", "["):
        try:
            return json.loads(text, parse_constant=_not_json)
        except (ValueError, RecursionError):
            pass
    return text


def _not_json(constant: str) -> Any:
    raise ValueError(f"{constant} is not JSON")


def _media(data: str, source: dict[str, Any]) -> Media | None:
    try:
        content = base64.b64decode(data)
    except ValueError:
        return None
    kind = str(source.get("mimeType") or "application/octet-stream")
    return Media(content, kind, source.get("uri"))
