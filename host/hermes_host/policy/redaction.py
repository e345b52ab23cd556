"""Keeps known secrets out of whatever leaves the host."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any
from urllib.parse import quote, unquote

from hermes_host.policy.config import Config
from hermes_host.policy.variables import as_secret, looks_secret

MARK = "[REDACTED]"

_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_QUERY_PARAMETER = re.compile(r"[?&]([\w.-]+)=([^&#\s]+)")
_NAMED_ARGUMENT = re.compile(r"([\w-]+)(?:=|: *)(.+)", re.DOTALL)


class Redactor:
    """It never forgets a secret: one that has left the config may still be valid."""

    def __init__(self) -> None:
        self._spellings: tuple[str, ...] = ()
        self._encoded: list[bytes] = []

    def learn(self, values: Iterable[str | None]) -> None:
        secrets = filter(None, map(as_secret, values))
        spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
        # Longest first, since one secret may hold another.
        self._spellings = tuple(sorted({*self._spellings, *spellings}, key=len, reverse=True))
        self._encoded = [spelling.encode(errors="surrogatepass") for spelling in self._spellings]

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        self.learn(_in_variables(variables.items()))

    def learn_config(self, config: Config) -> None:
        self.learn(config.secrets)
        self.learn_variables(config.code_execution.env)
        self.learn_variables({"url": config.code_execution.dependencies.index_url or ""})
        for server in config.mcp_servers.values():
            self.learn_variables({**server.env, **server.headers, "url": server.url or ""})
            self.learn(_in_variables(_named_arguments(server.args)))
            self.learn([server.oauth.client_secret, server.client_key_password])

    def text(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MARK)
        return text

    def value(self, value: Any) -> Any:
        """A copy of a JSON value. Numbers are left alone."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        return value

    def finds_any(self, data: bytes) -> bool:
        """A quick test, to spare a large value a walk through all its parts."""
        return any(map(data.__contains__, self._encoded))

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
                if 0 <= start < at and len(text) - start <= 4 * len(self._spellings[0]):
                    at, moved = start, True
        return at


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


def _spellings(secret: str) -> set[str]:
    """As it is, and as JSON, a `repr` and a URL would write it."""
    in_url = quote(secret, safe="", errors="surrogatepass")
    return {secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], in_url}


def _in_variables(variables: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in variables:
        if looks_secret(name):
            yield value
        in_url = _PASSWORD_IN_URL.findall(value)
        in_url += [found for key, found in _QUERY_PARAMETER.findall(value) if looks_secret(key)]
        yield from (*in_url, *map(unquote, in_url))


def _named_arguments(arguments: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """`--token X`, `--token=X` and `Authorization: X`; the rest have no name."""
    for before, argument in pairwise(("", *arguments)):
        is_value = before.startswith("-") and "=" not in before and not argument.startswith("-")
        yield (before if is_value else ""), argument
        if named := _NAMED_ARGUMENT.fullmatch(argument):
            yield named[1], named[2]
