"""Removes known secrets from whatever leaves the host, however they are escaped or encoded.

JSON, a URL, HTML or a `repr` may each spell a secret differently. A regex for all spellings is
slow, so a text is first searched for the secret's `fragment`, which encoders leave as it is.

A secret that is a plain word, such as the password `postgres`, also occurs in harmless data. It is
redacted only in context: after its name, or as the password in a URL.

Long texts are searched in windows, because one long search would hold up other threads.
"""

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

_WINDOW = 256 * 1024
_OVERLAP = 256

_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
# These stand between a name and its value in a shell, a header, YAML, JSON, JSON inside JSON and a
# `repr`.
_JOINS = ("=", '="', "='", " = ", ": ", ': "', '":"', '": "', '\\":\\"', '\\": \\"', "': '")
_OPTION_JOINS = (" ", '","', '", "', "', '")
_QUERY_PARAMETER = re.compile(r"[?&]([\w.-]+)=([^&#\s]+)")
_NAMED_ARGUMENT = re.compile(r"([\w-]+)(?:=|: *)(.+)", re.DOTALL)


# No encoder needs to escape a letter or a digit, so a text that does is searched for every secret.
_ESCAPED_LETTER = r"(?:3[0-9]|[46][1-9a-fA-F]|[57][0-9aA])"
_IN_JSON = re.compile(rf"\\u00{_ESCAPED_LETTER}")
_IN_URL = re.compile(f"%{_ESCAPED_LETTER}")
_MAX_FRAGMENT_LENGTH = 200

_MAX_PATTERN_LENGTH = 20_000
_SLASHES = r"\\{1,8}"  # Each level of JSON inside JSON doubles the backslashes.
_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
_ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}


@dataclass(frozen=True)
class Secret:
    """A secret, with the ways in which it may be spelt."""

    text: str

    @cached_property
    def fragment(self) -> str:
        """The longest run of letters and digits in the secret, which all usual spellings hold."""
        return str(max(re.findall("[A-Za-z0-9]*", self.text), key=len))[:_MAX_FRAGMENT_LENGTH]

    @cached_property
    def usual(self) -> set[str]:
        """The common spellings. Only these are recognised when a stream splits the secret."""
        text, found = self.text, set()
        for safe in ("", "/", "()*!'"):
            found |= {each(text, safe=safe, errors="surrogatepass") for each in (quote, quote_plus)}
        found |= {re.sub("%..", lambda escape: escape[0].lower(), each) for each in found}
        in_json = json.dumps(text)[1:-1]
        found |= {text, text.replace("\n", "\r\n"), in_json, in_json.replace("/", "\\/")}
        return found | {repr(text)[1:-1]}

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """A regex for any mixture of spellings. It is slow to build, and seldom needed."""
        if len(self.text) > _MAX_PATTERN_LENGTH:
            return re.compile(re.escape(self.text))
        return re.compile("".join(map(_any_spelling, self.text.replace("\r\n", "\n"))))


def has_escaped_letters(text: str) -> bool:
    """Whether the text escapes a letter or a digit, which could hide a secret's fragment."""
    return bool(("\\" in text and _IN_JSON.search(text)) or ("%" in text and _IN_URL.search(text)))


def _any_spelling(character: str) -> str:
    """Return a regex for every way in which a character may be escaped."""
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
    if character in _SHORT_ESCAPES or character in "\"'/\\":
        ways.insert(0, _SLASHES + re.escape(_SHORT_ESCAPES.get(character, character)))
    ways += [r"\+"] if character == " " else []
    before = _any_spelling("\r") + "?" if character == "\n" else ""
    return f"{before}(?:{'|'.join(ways)})"


def redacted_result(tool: str) -> str:
    """Return the warning that a tool's result was redacted."""
    return f"A result of {tool} held a secret of the host's, and has {MARK} in its place."


class Redactor:
    """Replaces the secrets that it has learnt with `MARK`.

    It never forgets one, because a secret that has left the config may still be valid.
    """

    def __init__(self) -> None:
        self._spellings: dict[str, str] = {}
        """Each usual spelling with its replacement, longest first, as one may hold another."""
        self._secrets: tuple[Secret, ...] = ()
        self._words_in_context: dict[str, tuple[str, ...]] = {}
        """For each secret that is a plain word, the texts in which it is redacted."""
        self._named_words: set[tuple[str, str]] = set()
        self._branches: weakref.WeakSet[Redactor] = weakref.WeakSet()

    def branch(self) -> "Redactor":
        """Return a redactor for one session, which also learns all that this one ever learns.

        Its own secrets stay with it. Another session could otherwise test a guess at one, by seeing
        whether the guess is redacted.
        """
        other = Redactor()
        self._branches.add(other)
        other._spellings, other._secrets = self._spellings, self._secrets
        other._named_words, other._words_in_context = self._named_words, self._words_in_context
        return other

    def learn(self, values: Iterable[str | None]) -> None:
        """Learn secrets that are to be redacted wherever they occur."""
        for secret in map(Secret, filter(None, map(as_secret, values))):
            if secret not in self._secrets:
                self._add(dict.fromkeys(secret.usual, MARK), secret)

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        """Learn the secrets among these variables, judging by their names and values."""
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
        """Return the text with its secrets redacted."""
        if not self._spellings:
            return text
        present = self._candidates(text)
        for secret in self._secrets:
            if secret in present:
                text = _without(secret, text)
        for word in present.intersection(self._words_in_context):
            for spelling in self._words_in_context[str(word)]:
                text = text.replace(spelling, self._spellings[spelling])
        return text

    def value(self, value: Any) -> Any:
        """Return a redacted copy of a JSON value. Numbers are left alone."""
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
        """Whether the data may hold a secret. This is quicker than a walk through a large value."""
        return bool(self._spellings) and any(
            self._candidates(str(data[at : at + _WINDOW + _OVERLAP], "latin-1"))
            for at in range(0, len(data), _WINDOW)
        )

    def _candidates(self, text: str) -> set[Secret | str]:
        """Return the secrets and the plain words that the text may hold."""
        found: set[Secret | str] = set()
        for at in range(0, len(text), _WINDOW):
            part = text[at : at + _WINDOW + _OVERLAP]
            found.update(secret for secret in self._secrets if secret.fragment in part)
            found.update(word for word in self._words_in_context if word in part)
            if has_escaped_letters(part):
                found.update(self._secrets)
        return found

    def unfinished(self, text: str) -> int:
        """Return the length of the longest end of `text` that could grow into a secret."""
        longest = 0
        for spelling in self._spellings:
            start = text.find(spelling[0], max(len(text) - len(spelling) + 1, 0))
            while start >= 0 and not spelling.startswith(text[start:]):
                start = text.find(spelling[0], start + 1)
            longest = max(longest, len(text) - start if start >= 0 else 0)
        return longest

    def safe_split(self, text: str) -> int:
        """Return where to split `text` so that the first part can be redacted whatever follows."""
        at = len(text) - self.unfinished(text)
        moved = True
        while moved and at < len(text):  # The split must not fall inside a whole secret either.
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
                prefixes = [f"{key}{join}{scheme}" for join in joins]
                if scheme:
                    prefixes.append(scheme)
                if self._learn_secret(secret, prefixes, ""):
                    self._add_named_word((key, secret))
        for password in _PASSWORD_IN_URL.findall(value):
            for secret in filter(None, map(as_secret, {password, unquote(password)})):
                self._learn_secret(secret, [":"], "@")

    def _learn_secret(self, secret: str, prefixes: list[str], after: str) -> bool:
        """Learn a secret, and return whether it is a plain word.

        A plain word is redacted only between one of the `prefixes` and `after`, since redacting it
        everywhere would corrupt data.
        """
        if not is_plain_word(secret):
            self.learn([secret])
            return False
        self._add({f"{text}{secret}{after}": f"{text}{MARK}{after}" for text in prefixes}, secret)
        return True

    def _add(self, spellings: dict[str, str], secret: Secret | str) -> None:
        """Add the spellings here and in each branch. A `secret` of type str is a plain word."""
        if not spellings.keys() <= self._spellings.keys():
            together = (self._spellings | spellings).items()
            self._spellings = dict(sorted(together, key=lambda item: -len(item[0])))
            if isinstance(secret, str):
                known = {*self._words_in_context.get(secret, ()), *spellings}
                self._words_in_context = self._words_in_context | {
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
        """Add a piece, and return the redacted text that is now safe to pass on."""
        text = self._held + text
        at = self._redactor.safe_split(text)
        self._held = text[at:]
        return self._redactor.text(text[:at])

    def flush(self) -> str:
        """Return the text that was held back, once the stream has ended."""
        held, self._held = self._held, ""
        return self._redactor.text(held)


def _without(secret: Secret, text: str) -> str:
    """Return the text with every spelling of one secret redacted."""
    if secret.fragment == secret.text and not has_escaped_letters(text):
        return text.replace(secret.text, MARK)
    if len(text) <= _WINDOW:
        return secret.pattern.sub(MARK, text)
    parts = []
    done = 0
    reach = 64 * len(secret.text)  # An escaped secret may run this far past its window.
    for at in range(0, len(text), _WINDOW):
        part = text[at : at + _WINDOW + reach]
        if secret.fragment in part or has_escaped_letters(part):
            for found in secret.pattern.finditer(text, max(at, done), at + len(part)):
                if found.start() < at + _WINDOW:
                    parts += [text[done : found.start()], MARK]
                    done = found.end()
    return "".join([*parts, text[done:]])


def _named_arguments(arguments: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield the name and value of `--token X`, `--token=X` and `Authorization: X`.

    Any other argument is yielded with an empty name.
    """
    for before, argument in pairwise(("", *arguments)):
        is_value = before.startswith("-") and "=" not in before and not argument.startswith("-")
        yield (before if is_value else ""), argument
        if named := _NAMED_ARGUMENT.fullmatch(argument):
            yield named[1], named[2]
