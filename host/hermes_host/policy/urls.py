"""Finds the URLs among a call's arguments, since even a read can carry data away in one.

A server may read a URL more loosely than any standard does. So whatever some parser would take for
an http or https URL counts as one, and it has a host only if all parsers would find the same host.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from hermes_host.config.conditions import host_of
from hermes_host.config.hosts import HostAndPort
from hermes_stubs.schema.schemas import Schema, alternatives, listed, parts_of, properties_of

_URL_FORMATS = ("uri", "url", "iri", "uri-reference", "iri-reference", "uri-template")
_URL_WORD = re.compile(r"(?:(?<!\bc)urls?|\b(?:ur|ir)is?|\bhrefs?)(?: (?:to|or|list|string)\b.*)?$")
_LOOSER_WORD = re.compile(r"\b(?:link|endpoint|(?:web ?)?site|web ?page)s?$")
_WORD_BOUNDARY = re.compile(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])")
_MAX_NAME_LENGTH = 200
_MAX_SCHEMA_PARTS = 100

# Parsers drop blanks before a URL, and tabs and newlines anywhere in it.
_BLANKS = r"[\s\x00-\x1f\x7f\u200b-\u200f\u2060\ufeff]*+"
_DROPPED = r"[\t\n\r]*+"
_HTTP = re.compile(_BLANKS + _DROPPED.join(["h", "t", "t", "p", "s?", ":"]), re.IGNORECASE)
_AUTHORITY = re.compile(r"[/\\\t\n\r]*+([^/?#]*)")
_OTHER_SCHEME = re.compile(
    r"mailto:|(?![a-z0-9+.-]*[+:]https?:)"
    r"(?:[a-z][a-z0-9+.-]*://|[a-z][a-z0-9+-]*:(?![0-9]*(?:[/?#]|$)|[^/]*@)|file:)",
    re.ASCII | re.IGNORECASE,
)
# A server that puts `https://` before `/a.test` reaches that host, so only other paths are local.
_LOCAL_PATH = re.compile(r"\s*$|[?#]|\.\.?(?:/|$)|/(?:[a-z_][\w-]*(?:[/?#]|$)|$)", re.I | re.A)
_PORT = re.compile(r":([0-9]+)$")


class Url(NamedTuple):
    """What the gate needs to know of one URL. URLs that differ only in their paths are equal."""

    argument: str
    """The argument that holds the URL, as a rule's `when` would name it."""
    destination: HostAndPort | None
    """None if the URL can be read in more than one way."""
    glob: str | None = None
    """For a URL with no scheme, which fits no `host` test: a glob for such values on its host."""


def find_urls(arguments: Any, schema: Schema) -> list[Url]:
    """Return the URLs in the arguments. Defaults are skipped, since the server chose those."""
    return list(dict.fromkeys(_Place("", "", [schema], schema).urls_in(arguments)))


def has_url_formats(schema: Schema) -> bool:
    """Return whether the schema gives any value a URL format.

    If it does not, `find_urls` finds the same URLs with an empty schema, and much more quickly.
    """
    waiting: list[Any] = [schema]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict):
            if part.get("format") in _URL_FORMATS:
                return True
            waiting += part.values()
        elif isinstance(part, list):
            waiting += part
    return False


def declares_a_url(schema: Schema) -> bool:
    """Return whether one of a tool's top-level parameters is a URL, by its name or its format."""
    top = _Place("", "", [schema], schema)
    return any(top.child(name).holds_urls() for name in properties_of(parts_of(schema, schema)))


@dataclass
class _Place:
    """One argument, at any depth. The items of an array share their array's place."""

    path: str
    name: str
    schemas: list[Any]
    root: Schema
    _children: dict[str, "_Place"] = field(default_factory=dict)
    _parts: list[Schema] | None = None

    def urls_in(self, value: Any) -> Iterator[Url]:
        if type(value) is str:
            if url := self._url(value):
                yield url
        elif type(value) is list:
            for item in value:
                yield from self.urls_in(item)
        elif type(value) is dict:
            for key, item in value.items():
                if _is_http_url(key):
                    yield Url(self.path, _destination(key))
                if type(item) in (list, dict) or (type(item) is str and self._may_hold(key, item)):
                    yield from self.child(key).urls_in(item)

    def _may_hold(self, key: str, text: str) -> bool:
        """Rule out most arguments quickly. This works only if the schema has no URL formats."""
        names = (key[-_MAX_NAME_LENGTH:], self.name)
        return bool(self.root or _HTTP.match(text)) or any(map(_may_name_a_url, names))

    def _url(self, text: str) -> Url | None:
        if _is_http_url(text):
            return Url(self.path, _destination(text))
        is_certain = self.holds_urls()
        if not is_certain and not _LOOSER_WORD.search(words_of(self.name)):
            return None
        if _HTTP.match(text):
            return Url(self.path, None)
        if _LOCAL_PATH.match(text) or _OTHER_SCHEME.match(text):
            return None
        slashes = "//" if text.startswith("//") else ""
        authority = re.split(r"[/?#]", text.removeprefix(slashes), maxsplit=1)[0]
        if not is_certain and re.fullmatch(r"(?!localhost$)[\w -]*", authority, re.I):
            return None  # An `endpoint` or a `site` is as often a plain name.
        destination = _destination(f"https://{text.removeprefix(slashes)}")
        if destination is None or text.startswith(f"{slashes}/"):
            return Url(self.path, None)
        start = slashes + authority
        ending = {"": "", "/": "/*"}.get(text[len(start) : len(start) + 1], "[?#]*")
        return Url(self.path, destination, start.replace("[", "[[]") + ending)

    def child(self, key: str) -> "_Place":
        if key not in self._children:
            parts = self._schema_parts()
            schemas = [properties_of([part]).get(key) for part in parts]
            if not any(schemas):
                schemas = [part.get("additionalProperties") for part in parts]
                patterns = (part.get("patternProperties") for part in parts)
                schemas += [s for each in patterns if isinstance(each, dict) for s in each.values()]
            # The values of `urls={"home": ...}` are URLs, whatever their keys are.
            is_a_member = self.name.endswith("s") and _URL_WORD.search(words_of(self.name))
            name = self.name if is_a_member else key[-_MAX_NAME_LENGTH:]
            path = f"{self.path}.{key}" if self.path else key
            self._children[key] = _Place(path[:_MAX_NAME_LENGTH], name, schemas, self.root)
        return self._children[key]

    def holds_urls(self) -> bool:
        formats = (part.get("format") for part in self._schema_parts())
        return bool(_URL_WORD.search(words_of(self.name))) or any(
            f in _URL_FORMATS for f in formats
        )

    def _schema_parts(self) -> list[Schema]:
        """Return every schema that may describe a value at this place, or an item of that value."""
        if self._parts is None:
            found: dict[int, Schema] = {}
            waiting = list(self.schemas)
            while waiting and len(found) < _MAX_SCHEMA_PARTS:
                for part in parts_of(waiting.pop(), self.root):
                    if id(part) not in found:
                        found[id(part)] = part
                        waiting += [*alternatives(part), part.get("items")]
                        waiting += [*listed(part, "items"), *listed(part, "prefixItems")]
            self._parts = list(found.values())
        return self._parts


@lru_cache(maxsize=1024)
def words_of(name: str) -> str:
    """Split a name into lowercase words: `baseURL2` and `base_url` both give `base url`."""
    return _WORD_BOUNDARY.sub(" ", name).strip().lower()


@lru_cache(maxsize=1024)
def _may_name_a_url(name: str) -> bool:
    return bool(_URL_WORD.search(words_of(name)) or _LOOSER_WORD.search(words_of(name)))


def _is_http_url(text: str) -> bool:
    """Return whether text is an HTTP URL. A bare scheme or `https://a.test is down` is not."""
    if (scheme := _HTTP.match(text)) is None:
        return False
    authority = _AUTHORITY.match(text, scheme.end())
    assert authority is not None
    name = authority[1].rstrip()
    # A blank may be part of a user's name, and Python's client accepts one before a port.
    is_sentence = " " in name and not re.search(r"@|:\s", name)
    return name != "" and not is_sentence


def _destination(url: str) -> HostAndPort | None:
    if (host := host_of(url)) is None:
        return None
    scheme, _, rest = url.partition("://")
    port = _PORT.search(re.split(r"[/?#]", rest, maxsplit=1)[0])
    default_port = 443 if len(scheme) == len("https") else 80
    return HostAndPort(host, int(port[1]) if port else default_port)
