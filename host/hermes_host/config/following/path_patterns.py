"""Translates the clients' patterns for paths into the globs of `sandbox.hide`.

Where there is no exact translation, the globs cover more files than the pattern, never fewer.
"""

import glob
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from hermes_host.config.clients.base import after
from hermes_host.config.following.start import Start

# Each star inside a pattern doubles the number of globs.
_MAX_INNER_STARS = 3
_REGEX_PIECE = re.compile(r"\\(?P<escaped>\W)|(?P<run>(?:\.|\[\^[^\]]+\])[*+]\??)|(?P<one>.)", re.S)


def with_home(path: str, start: Start) -> str:
    """Expand a leading `~` or `$HOME`."""
    return re.sub(r"^(~|\$HOME)(?=/|$)", lambda _: str(start.home), path)


def wildcard_globs(pattern: str, root: Path, folder: Path) -> list[str]:
    """Translate a pattern that starts at `root`, and in which `*` may stand for slashes too.

    If `root` is the top of the disk, only `folder` is searched for a pattern that starts with `*`.
    """
    escaped = re.sub(r"\*+", "*", pattern).replace("[", "[[]")
    if root == root.parent and escaped.startswith("*"):
        rests = after(str(folder).strip("/") + "/", escaped)
        return [each for rest in dict.fromkeys(rests) for each in _globs(rest, folder)]
    return _globs(escaped, root)


def _globs(pattern: str, root: Path) -> list[str]:
    base = Path(glob.escape(str(root)))
    if pattern == "*":
        return [str(base / "*")]
    # A last star needs nothing more, since a folder that matches covers all that is in it.
    first, last = "**/*" * pattern.startswith("*"), "*" * pattern.endswith("*")
    parts = pattern.strip("*").split("*")
    if len(parts) > _MAX_INNER_STARS + 1:
        parts, last = parts[:1], "*"
    globs = []
    for stars in product(["*", "*/**/*"], repeat=len(parts) - 1):
        inner = "".join(part + star for part, star in zip(parts, (*stars, last), strict=True))
        globs.append(str(base / (first + inner)))
    return globs


def ignore_file_globs(text: str, folder: Path) -> Iterator[str]:
    """Translate a file in the syntax of `.gitignore`. Its exceptions are left out."""
    for line in map(str.strip, text.splitlines()):
        if line.strip("/") and not line.startswith(("#", "!")):
            pattern = re.sub(r"\\(.)", lambda found: glob.escape(found[1]), line.rstrip("/"))
            pattern = pattern.replace("[^", "[!")
            anchored = pattern.lstrip("/") if "/" in pattern else f"**/{pattern}"
            yield str(Path(glob.escape(str(folder)), anchored))


def regex_wildcards(regex: str) -> list[str] | None:
    """Return patterns with `*` and `?` that match all that a regex does, or None if it is too rich.

    It may have plain text, dots, runs such as `.*`, and groups of choices such as `(a|b)`.
    """
    patterns = [""]
    for number, part in enumerate(re.split(r"(?<!\\)\((?:\?:)?([^()]*)(?<!\\)\)", regex)):
        choices = [_wildcard(each) for each in (part.split("|") if number % 2 else [part])]
        if None in choices or len(patterns) * len(choices) > 64:
            return None
        patterns = [f"{pattern}{choice}" for pattern in patterns for choice in choices]
    return patterns


def _wildcard(regex: str) -> str | None:
    pattern = ""
    for piece in _REGEX_PIECE.finditer(regex):
        if piece["one"] and piece["one"] in "\\^$*+?{}[]()|":
            return None
        pattern += piece["escaped"] or ("*" if piece["run"] else piece["one"].replace(".", "?"))
    return pattern
