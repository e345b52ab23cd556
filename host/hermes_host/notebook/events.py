"""Shows a cell's events in a Jupyter frontend, made harmless and worded for a person."""

import json
import re
from collections.abc import Mapping
from typing import Any

import nh3

from hermes_host.cells.events import Display, Emit, Event, Output
from hermes_host.cells.output import printable
from hermes_host.cells.result import Log
from hermes_host.cells.tables import NO_MATH
from hermes_host.notebook.request import Request
from hermes_host.storage.artifacts import Artifact

_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]*")
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TAGS = {
    *("table", "caption", "thead", "tbody", "tfoot", "tr", "th", "td", "div", "span", "p", "br"),
    *("hr", "pre", "code", "b", "strong", "i", "em", "small", "sub", "sup", "blockquote"),
    *("ul", "ol", "li", "dl", "dt", "dd", "h1", "h2", "h3", "h4", "h5", "h6"),
}
# Each phrase includes enough of its sentence that a value quoted in the message will not match.
_PHRASES = {
    "Ask the user to set code_execution.": "Set code_execution.",
    "The user can allow it by adding ": "You can allow it by adding ",
    "does not select it. The user can add ": "does not select it. You can add ",
    "The user can add this rule to code_execution.": "You can add this rule to code_execution.",
    "The user can set it to true, ": "You can set it to true, ",
    "The user can list the host in code_execution.": "You can list the host in code_execution.",
    "The user can open a folder with code_": "You can open a folder with code_",
    "cells edit the workspace, the user can add ": "cells edit the workspace, you can add ",
    "the user can add to mcp_servers.": "you can add to mcp_servers.",
    "The user answers with `hermes-kernel ": "Answer with `hermes-kernel ",
    "the user can run `hermes-kernel ": "run `hermes-kernel ",
    "the user can add this to its entry: env": "add this to its entry: env",
    "until the user mends the config": "until you mend the config",
    ", and the user said no": ", and you said no",
    "so it always needs the user's approval": "so it always needs your approval",
}


def show(request: Request, event: Event, execution_count: int = 0) -> None:
    """Send one event of a cell to the frontend."""
    match event:
        case Output():
            request.write(event.stream, printable(event.text))
        case Display(is_result=True):
            content = {"data": inert_bundle(event.data), "metadata": {}}
            request.publish("execute_result", {**content, "execution_count": execution_count})
        case Display():
            request.display(inert_bundle(event.data))
        case Log():
            request.write("stderr", printable(f"[{event.level}] {event.message}\n"))
        case Emit():
            text = json.dumps(event.value, ensure_ascii=False)
            tree = {"application/json": event.value} if isinstance(event.value, dict | list) else {}
            request.display({"text/plain": printable(text), **tree})
        case Artifact():
            about = f"{event.name} ({event.mime_type}, {event.size:,} bytes)"
            request.display({"text/plain": printable(f"Stored the artifact {about}: {event.uri}")})


def inert_bundle(bundle: Mapping[str, Any]) -> dict[str, Any]:
    """Make output harmless: no scripts, no requests to other sites, no codes for a terminal.

    What remains is text, pictures, and HTML that is cut down to tables, lists and emphasis.
    """
    texts = {kind: value for kind, value in bundle.items() if isinstance(value, str)}
    kept = {k: v for k, v in texts.items() if k in _IMAGES and _BASE64.fullmatch(v)}
    if html := _inert_html(texts.get("text/html", "")):
        kept["text/html"] = html
    plain = texts.get("text/markdown") or texts.get("text/plain", "[not shown when attached]")
    return {**kept, "text/plain": printable(plain)}


def _inert_html(html: str) -> str:
    """Return the HTML with only the allowed tags, or "" if no text is left."""
    spans = {"colspan", "rowspan"}
    body = nh3.clean(html, tags=_TAGS, attributes={"*": set(), "td": spans, "th": spans})
    return f'<section class="{NO_MATH}">{body}</section>' if nh3.clean(body, set()).strip() else ""


def for_a_person(text: str) -> str:
    """Reword a message that tells an agent about its user, for that user to read.

    The keys of `_PHRASES` must match the wording of the messages where they are written.
    """
    for phrase, instead in _PHRASES.items():
        text = text.replace(phrase, instead)
    return text
