"""The tests that a rule's `when` applies to one argument: how each is parsed, run and described.

A test answers True, False, or None if it cannot tell, for example because the value has another
type. The gate counts None against the call.

To add a test, write a class that follows `Condition`, and list its maker in `_READERS`.
"""

import ipaddress
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import translate
from pathlib import PurePath
from typing import Any, Protocol

from hermes_host.config.fields import CURLY_QUOTES
from hermes_host.config.formats.parsing import Unquoted
from hermes_host.config.keys import shape, shown
from hermes_host.config.text_patterns import Glob, Regex

RealPath = Callable[[str], PurePath | None]
"""Follows an absolute path's links. Gives None if a server could end up somewhere else."""

_MAX_PATH_LENGTH = 4096
_ONE_ITEM = "a single line, path or address, with no .. in it"
_KINDS = {str: "text", int: "a number", float: "a number", bool: "true or false"}
# A URL may have no user name, backslash, escape or space before its path, because parsers disagree
# about those.
_URL = re.compile(
    r"https?://(?:([a-z0-9_-]+(?:\.[a-z0-9_-]+)*)\.?|\[([0-9a-f:]+)\])(?::[0-9]{1,5})?"
    r"(?:[/?#][^\x00-\x1f\x7f]*)?",
    re.ASCII | re.IGNORECASE,
)
_LOOKS_LIKE_BOOLEAN_OR_NUMBER = re.compile(
    r"yes|no|on|off|[-+]?(0[xo][\da-f]+|[\d_.]*\d[\d_.]*(e[-+]?\d+)?)", re.I
)


class Condition(Protocol):
    """A condition on the value of one argument."""

    def fits(self, value: Any, real_path: RealPath) -> bool | None: ...

    @property
    def words(self) -> str:
        """A description that completes the sentence "NAME is ..."."""

    @property
    def wants(self) -> str:
        """The kind of value that it can judge, in words. `_Exactly` compares it with `_KINDS`."""


@dataclass(frozen=True)
class _Exactly:
    wants: str
    value: Any

    def fits(self, value: Any, real_path: RealPath) -> bool | None:
        kind = "null" if value is None else _KINDS.get(type(value))
        return bool(value == self.value) if kind == self.wants else None

    @property
    def words(self) -> str:
        return _quoted(self.value)


@dataclass(frozen=True)
class _Pattern:
    words: str
    pattern: Glob | Regex = field(compare=False, repr=False)
    wants = "text"

    def fits(self, value: Any, real_path: RealPath) -> bool | None:
        return self.pattern.fits(value) if type(value) is str else None


@dataclass(frozen=True)
class _Between:
    least: float
    most: float
    wants = "a number"

    def fits(self, value: Any, real_path: RealPath) -> bool | None:
        return bool(self.least <= value <= self.most) if type(value) in (int, float) else None

    @property
    def words(self) -> str:
        if self.most == math.inf:
            return f"at least {self.least}"
        if self.least == -math.inf:
            return f"at most {self.most}"
        return f"{self.least} to {self.most}"


@dataclass(frozen=True)
class _Under:
    folder: str
    wants = "a plain absolute path"

    def fits(self, value: Any, real_path: RealPath) -> bool | None:
        if type(value) is not str or not value.startswith("/"):
            return None
        if "\0" in value or len(value) > _MAX_PATH_LENGTH:
            return None
        # Some servers remove `..` before they follow links, and the system does so afterwards. Both
        # readings must give the same answer.
        paths = [real_path(path) for path in {value, os.path.normpath(value)}]
        folder = real_path(self.folder)
        answers = {path.is_relative_to(folder) if path and folder else None for path in paths}
        return answers.pop() if len(answers) == 1 else None

    @property
    def words(self) -> str:
        return f"an absolute path inside {_quoted(self.folder)}"


@dataclass(frozen=True)
class _OnHost:
    glob: str
    matches: Callable[[str], object] = field(compare=False, repr=False)
    wants = "a plain http or https URL"

    def fits(self, value: Any, real_path: RealPath) -> bool | None:
        host = host_of(value) if type(value) is str else None
        return None if host is None else bool(self.matches(host))

    @property
    def words(self) -> str:
        return f"an http or https URL on the host {_quoted(self.glob)}"


@dataclass(frozen=True)
class _AnyOf:
    tests: tuple[Condition, ...]

    def fits(self, value: Any, real_path: RealPath) -> bool | None:
        answers = {test.fits(value, real_path) for test in self.tests}
        if True in answers:
            return True
        return None if None in answers else False

    @property
    def words(self) -> str:
        return f"one of ({', '.join(test.words for test in self.tests)})"

    @property
    def wants(self) -> str:
        return " or ".join(dict.fromkeys(test.wants for test in self.tests))


@dataclass(frozen=True)
class _Not:
    test: Condition

    def fits(self, value: Any, real_path: RealPath) -> bool | None:
        answer = self.test.fits(value, real_path)
        return None if answer is None else not answer

    @property
    def words(self) -> str:
        return f"not {self.test.words}"

    @property
    def wants(self) -> str:
        return self.test.wants


def read_test(written: Any) -> Condition:
    """Parse a test. Raises ValueError, with a clause that follows the argument's name."""
    if isinstance(written, Unquoted):
        if written.lower() in ("true", "false"):
            return read_test(written.lower() == "true")
        if _LOOKS_LIKE_BOOLEAN_OR_NUMBER.fullmatch(written):
            raise ValueError(
                "has a bare value that may or may not be text. Put it in quotes, or write it as "
                "JSON does: true, false, or a number with no spare digits"
            )
    if isinstance(written, str):
        if written.startswith(CURLY_QUOTES):
            raise ValueError("is in curly quotes; use straight ones, or ? for each that is meant")
        has_wildcards = any(character in written for character in "*?[")
        words = f"like {_quoted(written)}" if has_wildcards else _quoted(written)
        return _Pattern(words, Glob(written))
    if written is None or type(written) in _KINDS:
        return _Exactly(_KINDS.get(type(written), "null"), written)
    if isinstance(written, list | tuple) and written:
        return _AnyOf(tuple(map(read_test, written)))
    if not isinstance(written, Mapping) or not written:
        raise ValueError("needs a value, a list of values, or a test such as {max: 5}")
    keys = {shape(key): value for key, value in written.items()}
    if unknown := keys.keys() - {"min", "max", *_READERS}:
        raise ValueError(
            f"has the unknown test {shown(min(unknown))!r}. Use min, max, {', '.join(_READERS)}; "
            "a nested argument is written as outer.inner"
        )
    if len(keys) == len(written) and keys.keys() <= {"min", "max"}:
        return _between(keys)
    if len(written) > 1:
        raise ValueError("has several tests. Keep one, and put the others in rules of their own")
    [(name, operand)] = keys.items()
    if name != "not" and not (isinstance(operand, str) and operand):
        raise ValueError(f"needs text after {name}")
    return _READERS[name](operand)


def starts_of(test: Condition) -> tuple[str, ...]:
    """Return prefixes by which a text can be ruled out without running the test.

    The text cannot fit unless its `comparable_start` begins with one of them.
    """
    if isinstance(test, _AnyOf):
        return tuple(start for each in test.tests for start in starts_of(each))
    return (test.pattern.ascii_start if isinstance(test, _Pattern) else "",)


def wanted_instead(test: Condition, value: Any, real_path: RealPath) -> list[str]:
    """Return the kinds of value that the test could judge, if it cannot judge this one."""
    if test.fits(value, real_path) is not None:
        return []
    if isinstance(test, _Not):
        return wanted_instead(test.test, value, real_path)
    if isinstance(test, _AnyOf):
        return [kind for each in test.tests for kind in wanted_instead(each, value, real_path)]
    if isinstance(test, _Pattern) and type(value) is str:
        # A difference in letter case is plain to see from the rule, and needs no advice.
        return [_ONE_ITEM] if test.pattern.needs_a_wider_wildcard(value) else []
    return [test.wants]


def _between(bounds: dict[str, Any]) -> Condition:
    least = _bound(bounds["min"]) if "min" in bounds else -math.inf
    most = _bound(bounds["max"]) if "max" in bounds else math.inf
    if least > most:
        raise ValueError("has a min above its max, so no number fits")
    return _Between(least, most)


def _bound(written: Any) -> float:
    for kind in (int, float):  # As a float, a large integer would lose its last digits.
        try:
            number = kind(str(written))
            if math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            pass
    raise ValueError("needs numbers for min and max")


def _under(folder: str) -> Condition:
    if not folder.strip().startswith("/") or "\0" in folder:
        raise ValueError("needs an absolute path after under, such as ${workspaceFolder}/out")
    return _Under(folder.strip())


def _on_host(written: str) -> Condition:
    glob = written.strip().lower().removesuffix(".")
    if not re.fullmatch(r"[a-z0-9_.*?-]+", glob):
        address = host_of(f"http://[{glob.strip('[]')}]")
        if address is None:
            raise ValueError(
                "needs a bare host after host, in ASCII, with no scheme, port or path: *.acme.com"
            )
        glob = address
    return _OnHost(glob, re.compile(translate(glob)).match)


def _regex(pattern: str) -> Condition:
    return _Pattern(f"text that the regex {_quoted(pattern)} matches whole", Regex(pattern))


_READERS: dict[str, Callable[[Any], Condition]] = {
    "under": _under,
    "host": _on_host,
    "regex": _regex,
    "not": lambda written: _Not(read_test(written)),
}


def host_of(url: str) -> str | None:
    """Return the host of an http or https URL, or None if parsers could disagree about it."""
    found = _URL.fullmatch(url)
    if found is None:
        return None
    try:
        if found[2]:
            address = ipaddress.IPv6Address(found[2])
            return None if address.ipv4_mapped else str(address)
        name = found[1].lower()
        # A resolver reads 127.1 and 0x7f000001 as addresses. Only the usual form is accepted.
        if re.fullmatch(r"\d+|0x[\da-f]*", name.rpartition(".")[2]):
            ipaddress.IPv4Address(name)
    except ValueError:
        return None
    return name


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
