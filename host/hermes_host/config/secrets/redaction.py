"""Removes known secrets from whatever leaves the host, however they are escaped or encoded."""

import json
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from hermes_host.config.models import Config
from hermes_host.config.secrets.credentials import as_secret, is_plain_word, secret_in

MARK = "[REDACTED]"

_WINDOW, _OVERLAP = 256 * 1024, 256

_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
# Between a name and its value, in a shell, a header, YAML, JSON, JSON inside JSON and a `repr`.
_JOINS = ("=", '="', "='", " = ", ": ", ': "', '":"', '": "', '\\":\\"', '\\": \\"', "': '")
_OPTION_JOINS = (" ", '","', '", "', "', '")
_QUERY_PARAMETER = re.compile(r"[?&]([\w.-]+)=([^&#\s]+)")
_NAMED_ARGUMENT = re.compile(r"([\w-]+)(?:=|: *)(.+)", re.DOTALL)


# The ways in which JSON, a URL, HTML or a `repr` may write a secret.


# No encoder needs to escape a letter or a digit, so a text that does is searched for every secret.
_ESCAPED_LETTER = r"(?:3[0-9]|[46][1-9a-fA-F]|[57][0-9aA])"
_IN_JSON, _IN_URL = re.compile(rf"\\u00{_ESCAPED_LETTER}"), re.compile(f"%{_ESCAPED_LETTER}")
_MAX_SIGN_LENGTH = 200

_MAX_PATTERN_LENGTH = 20_000
_SLASHES = r"\\{1,8}"  # JSON inside JSON inside JSON.
_SHORT = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
_ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}


@dataclass(frozen=True)
class Secret:
    text: str

    @cached_property
    def sign(self) -> str:
        """Its longest run of letters and digits, which the usual spellings all hold."""
        return str(max(re.findall("[A-Za-z0-9]*", self.text), key=len))[:_MAX_SIGN_LENGTH]

    @cached_property
    def usual(self) -> set[str]:
        """Those that are known even when they come in pieces."""
        text, found = self.text, set()
        for safe in ("", "/", "()*!'"):
            found |= {each(text, safe=safe, errors="surrogatepass") for each in (quote, quote_plus)}
        found |= {re.sub("%..", lambda escape: escape[0].lower(), each) for each in found}
        in_json = json.dumps(text)[1:-1]
        found |= {text, text.replace("\n", "\r\n"), in_json, in_json.replace("/", "\\/")}
        return found | {repr(text)[1:-1]}

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Any mixture of spellings. It takes a while to make, and is seldom needed."""
        if len(self.text) > _MAX_PATTERN_LENGTH:
            return re.compile(re.escape(self.text))
        return re.compile("".join(map(_any_spelling, self.text.replace("\r\n", "\n"))))


def has_escaped_letters(text: str) -> bool:
    return bool(("\\" in text and _IN_JSON.search(text)) or ("%" in text and _IN_URL.search(text)))


def _any_spelling(character: str) -> str:
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    encoded = character.encode(errors="surrogatepass").hex(" ").split()
    code = ord(character)
    escapes = [
        "".join(f"{_SLASHES}u{unit}" for unit in units),
        "".join(f"%(?:25){{0,2}}{byte}" for byte in encoded),
    ]
    if not (character.isascii() and character.isalnum()):
        escapes += [
            "".join(f"{_SLASHES}x{byte}" for byte in encoded),
            f"&#0*{code};",
            f"&#x0*{code:x};",
        ]
        escapes += [f"&{_ENTITIES[character]};"] if character in _ENTITIES else []
    ways = [f"(?i:{'|'.join(escapes)})", re.escape(character)]
    if character in _SHORT or character in "\"'/\\":
        ways.insert(0, _SLASHES + re.escape(_SHORT.get(character, character)))
    ways += [r"\+"] if character == " " else []
    before = _any_spelling("\r") + "?" if character == "\n" else ""
    return f"{before}(?:{'|'.join(ways)})"


# Keeps known secrets out of whatever leaves the host.


def redacted_result(tool: str) -> str:
    return f"A result of {tool} held a secret of the host's, and has {MARK} in its place."


class Redactor:
    """It never forgets a secret: one that has left the config may still be valid."""

    def __init__(self) -> None:
        self._spellings: dict[str, str] = {}
        """The usual ones, each with what takes its place. Longest first: one may hold another."""
        self._secrets: tuple[Secret, ...] = ()
        self._in_place: dict[str, tuple[str, ...]] = {}
        """For each plain word, its spellings with what stands around it."""
        self._named_words: set[tuple[str, str]] = set()
        self._branches: weakref.WeakSet[Redactor] = weakref.WeakSet()

    def branch(self) -> "Redactor":
        """Knows all that this one ever does. What it learns itself, nobody else can test for."""
        self._branches.add(other := Redactor())
        other._spellings, other._secrets = self._spellings, self._secrets
        other._named_words, other._in_place = self._named_words, self._in_place
        return other

    def learn(self, values: Iterable[str | None]) -> None:
        """These are hidden wherever they stand."""
        for secret in map(Secret, filter(None, map(as_secret, values))):
            if secret not in self._secrets:
                self._add(dict.fromkeys(secret.usual, MARK), secret)

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            self._learn_variable(name, value)

    def learn_config(self, config: Config) -> None:
        self.learn(config.secrets)
        self.learn_variables(config.code_execution.env)
        self.learn_variables({"url": config.code_execution.dependencies.index_url or ""})
        for server in config.mcp_servers.values():
            self.learn_variables({**server.env, **server.headers, "url": server.url or ""})
            for name, value in _named_arguments(server.args):
                self._learn_variable(name, value)
            self._learn_variable("client_secret", server.oauth.client_secret or "")
            self._learn_variable("client_key_password", server.client_key_password or "")

    def text(self, text: str) -> str:
        if not self._spellings:
            return text
        present = self._suspects(text)
        for secret in self._secrets:
            if secret in present:
                text = _without(secret, text)
        for word in present.intersection(self._in_place):
            for spelling in self._in_place[str(word)]:
                text = text.replace(spelling, self._spellings[spelling])
        return text

    def value(self, value: Any) -> Any:
        """A copy of a JSON value. Numbers are left alone."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if isinstance(value, dict):
            return {
                self.value(key): MARK if self._is_named_word(key, item) else self.value(item)
                for key, item in value.items()
            }
        return value

    def finds_any(self, data: bytes | memoryview) -> bool:
        """A quick test, to spare a large value a walk through all its parts."""
        return bool(self._spellings) and any(
            self._suspects(str(data[at : at + _WINDOW + _OVERLAP], "latin-1"))
            for at in range(0, len(data), _WINDOW)
        )

    def _suspects(self, text: str) -> set[Secret | str]:
        """The secrets and plain words that it may hold."""
        found: set[Secret | str] = set()
        for at in range(0, len(text), _WINDOW):  # One long search would hold up other threads.
            part = text[at : at + _WINDOW + _OVERLAP]
            found.update(secret for secret in self._secrets if secret.sign in part)
            found.update(word for word in self._in_place if word in part)
            if has_escaped_letters(part):
                found.update(self._secrets)
        return found

    def unfinished(self, text: str) -> int:
        """The length of the longest end of `text` that could grow into a secret."""
        longest = 0
        for spelling in self._spellings:
            start = text.find(spelling[0], max(len(text) - len(spelling) + 1, 0))
            while start >= 0 and not spelling.startswith(text[start:]):
                start = text.find(spelling[0], start + 1)
            longest = max(longest, len(text) - start if start >= 0 else 0)
        return longest

    def safe_split(self, text: str) -> int:
        """Where to split `text` so that the first part can be redacted whatever follows."""
        at, moved = len(text) - self.unfinished(text), True
        while moved and at < len(text):  # Not in the middle of a whole secret, either.
            moved = False
            for spelling in self._spellings:
                start = text.find(spelling, max(at - len(spelling) + 1, 0))
                if 0 <= start < at and len(text) - start <= 4 * len(next(iter(self._spellings))):
                    at, moved = start, True
        return at

    def _learn_variable(self, name: str, value: str) -> None:
        for key, found in ((name, value), *_QUERY_PARAMETER.findall(value)):
            for secret in filter(None, {secret_in(key, found), secret_in(key, unquote(found))}):
                joins = (*_JOINS, *(_OPTION_JOINS if key.startswith("-") else ()))
                scheme = found[: found.find(secret)] if secret in found else ""
                places = [f"{key}{join}{scheme}" for join in joins] + [scheme] * bool(scheme)
                if self._learn_secret(secret, places, ""):
                    self._add_named_word((key, secret))
        for password in _PASSWORD_IN_URL.findall(value):
            for secret in filter(None, map(as_secret, {password, unquote(password)})):
                self._learn_secret(secret, [":"], "@")

    def _learn_secret(self, secret: str, befores: list[str], after: str) -> bool:
        """True for a plain word. That is hidden only in its place, or data would be corrupted."""
        if not is_plain_word(secret):
            self.learn([secret])
            return False
        self._add({f"{text}{secret}{after}": f"{text}{MARK}{after}" for text in befores}, secret)
        return True

    def _add(self, spellings: dict[str, str], secret: Secret | str) -> None:
        """A text is a plain word."""
        if not spellings.keys() <= self._spellings.keys():
            together = (self._spellings | spellings).items()
            self._spellings = dict(sorted(together, key=lambda item: -len(item[0])))
            if isinstance(secret, str):
                known = {*self._in_place.get(secret, ()), *spellings}
                self._in_place = self._in_place | {
                    secret: tuple(sorted(known, key=len, reverse=True))
                }
            else:
                secrets = {*self._secrets, secret}
                self._secrets = tuple(sorted(secrets, key=lambda each: -len(each.text)))
            for other in list(self._branches):
                other._add(spellings, secret)

    def _add_named_word(self, word: tuple[str, str]) -> None:
        self._named_words = self._named_words | {word}
        for other in list(self._branches):
            other._add_named_word(word)

    def _is_named_word(self, key: object, item: object) -> bool:
        return isinstance(item, str) and (key, item) in self._named_words


class RedactedStream:
    """Redacts text that arrives in pieces, holding back an end that may be a secret's start."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._held = ""

    def feed(self, text: str) -> str:
        text = self._held + text
        at = self._redactor.safe_split(text)
        self._held = text[at:]
        return self._redactor.text(text[:at])

    def flush(self) -> str:
        held, self._held = self._held, ""
        return self._redactor.text(held)


def _without(secret: Secret, text: str) -> str:
    if secret.sign == secret.text and not has_escaped_letters(text):
        return text.replace(secret.text, MARK)
    if len(text) <= _WINDOW:
        return secret.pattern.sub(MARK, text)
    parts, done, reach = [], 0, 64 * len(secret.text)
    for at in range(0, len(text), _WINDOW):
        part = text[at : at + _WINDOW + reach]
        if secret.sign in part or has_escaped_letters(part):
            for found in secret.pattern.finditer(text, max(at, done), at + len(part)):
                if found.start() < at + _WINDOW:
                    parts += [text[done : found.start()], MARK]
                    done = found.end()
    return "".join([*parts, text[done:]])


def _named_arguments(arguments: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """`--token X`, `--token=X` and `Authorization: X`; the rest have no name."""
    for before, argument in pairwise(("", *arguments)):
        is_value = before.startswith("-") and "=" not in before and not argument.startswith("-")
        yield (before if is_value else ""), argument
        if named := _NAMED_ARGUMENT.fullmatch(argument):
            yield named[1], named[2]
