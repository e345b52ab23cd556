"""Matches an argument's text against a rule's glob or regex.

Each pattern has a strict reading and a broad one. It answers True if the strict reading fits, False
if not even the broad one does, and None in between. The gate counts None against the call, so
`allow` gets the strict reading, `ask` and `deny` get the broad one, and `not` exchanges the two.
"""

import posixpath
import re
import unicodedata
from fnmatch import translate
from functools import cached_property

from pydantic_core import SchemaError, SchemaValidator, core_schema

_WILDCARD = re.compile(r"[*?]|\[!?+\]?+[^\]]*\]")
_LINE_BREAK = re.compile(r"[\n\v\f\r\x1c-\x1e\x85\u2028\u2029]")
_ADDRESS_SEPARATOR = re.compile(r"[\s,;]")
_ESCAPED_PATH_CHARACTER = re.compile(r"%(2e|2f|5c)", re.IGNORECASE)
# This finds `..` in a path, in a URL's path, or at the start of a word of a command line.
_PARENT_SEGMENT = re.compile(r"""(?<![^/\s=:"'])\.\.(?=/|\Z)|(?<=/)\.\.(?=[\s?#;"'])""")
_SYMBOLS = re.compile(r"[^\w\x00-\u02ff]+")
_MAX_MARKS_IN_A_ROW = 200
_OVERLAID_SLASH = "\u0338"


class Glob:
    """A pattern with wildcards.

    In the strict reading, a wildcard does not stand for a line break or for `..`, nor for a
    separator between addresses if the glob holds an `@`. The broad reading lets it stand for
    anything, and ignores letter case.
    """

    def __init__(self, written: str) -> None:
        self._text = unicodedata.normalize("NFC", written)
        self.ascii_start = re.split(r"[*?\[\x80-\U0010ffff]", self._text)[0].lower()
        """The glob's literal start, in lower case. See `comparable_start`."""

    def fits(self, value: str) -> bool | None:
        if self._text == "*":
            return True
        text = _composed(value)
        if text is None:
            return True if value == self._text else None
        if text == self._text:
            return True
        is_doubtful = False
        for reading in self._readings:
            if reading.exact.match(text):
                if not self._crosses_a_boundary(text, reading.literal):
                    return True
                is_doubtful = True
        spellings = [text, posixpath.normpath(text)] if _has_dot_segments(text) else [text]
        return None if is_doubtful or any(map(self._fits_in_any_case, spellings)) else False

    def needs_a_wider_wildcard(self, value: str) -> bool:
        """Whether `fits` gave None only because of what a wildcard would have to stand for."""
        text = _composed(value)
        return text is not None and any(each.exact.match(text) for each in self._readings)

    @cached_property
    def _readings(self) -> list["_Reading"]:
        """Read brackets both as a set of characters and as part of a name: `app/[slug]/*`."""
        readings = [_Reading(self._text, _WILDCARD.sub("x", self._text))]
        if "[" in self._text:
            readings.append(
                _Reading(self._text.replace("[", "[[]"), re.sub("[*?]", "x", self._text))
            )
        return readings

    def _crosses_a_boundary(self, text: str, literal: str) -> bool:
        """Whether a wildcard stood for a boundary, which is so if the text has more of them."""
        boundary = _ADDRESS_SEPARATOR if "@" in self._text else _LINE_BREAK
        if boundary.subn("", text)[1] > boundary.subn("", literal)[1]:
            return True
        return _parent_segments(text) > _parent_segments(literal)

    def _fits_in_any_case(self, text: str) -> bool:
        if any(reading.any_case.match(text) for reading in self._readings):
            return True
        if text.isascii() and self._text.isascii():
            return False
        # Some letters change their length with their case, as ß does.
        folded = _folded(text)
        return any(reading.folded.match(folded) for reading in self._readings)


class _Reading:
    """One way to read a glob. It matches in linear time, as `fnmatch` never backtracks on `*`."""

    def __init__(self, glob: str, literal: str) -> None:
        self._glob = glob
        self.literal = literal
        """The glob with a plain letter in place of each wildcard."""
        self.exact = re.compile(translate(glob))

    @cached_property
    def any_case(self) -> re.Pattern[str]:
        return re.compile(self.exact.pattern, re.IGNORECASE)

    @cached_property
    def folded(self) -> re.Pattern[str]:
        return re.compile(translate(_folded(self._glob)))


class Regex:
    """A regular expression that must match the whole text.

    The broad reading lets `.` match a line break, and also tries the text before normalisation. It
    runs on Rust's engine, which comes with pydantic, because Python's may take exponential time.
    """

    ascii_start = ""

    def __init__(self, written: str) -> None:
        """Compile the pattern. Raises ValueError, with a clause."""
        pattern = unicodedata.normalize("NFC", written)
        # The pattern is first compiled alone, because `a)|(b` would escape the anchors below.
        _compiled(pattern)
        self._strict = _compiled(rf"\A(?:{pattern})\z").isinstance_python
        self._broad = _compiled(rf"\A(?s:{pattern})\z").isinstance_python

    def fits(self, value: str) -> bool | None:
        text = _composed(value)
        if text is None:
            return None
        if self._strict(text):
            return True
        return None if any(map(self._broad, {text, value})) else False

    def needs_a_wider_wildcard(self, value: str) -> bool:
        return "\n" in value


def comparable_start(text: str) -> str | None:
    """Return the text in the form to compare with a pattern's `ascii_start`.

    The pattern cannot fit unless the result begins with that. Returns None if the text has other
    spellings, so that its start proves nothing.
    """
    return text.lower() if text.isascii() and not _has_dot_segments(text) else None


def _compiled(pattern: str) -> SchemaValidator:
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError as error:
        why = str(error).rpartition("error: ")[2].partition("\n")[0]
        raise ValueError(f"has a regex that cannot be used ({why})") from None


def _composed(text: str) -> str | None:
    """Return the text in Unicode's NFC, or None if it is not safe to compare it in that form."""
    if text.isascii():
        return text
    # Python takes quadratic time to put a run of combining marks in order.
    for run in _SYMBOLS.finditer(text):
        is_long = len(run[0]) > _MAX_MARKS_IN_A_ROW
        if is_long and sum(unicodedata.category(c)[0] == "M" for c in run[0]) > _MAX_MARKS_IN_A_ROW:
            return None
    composed = unicodedata.normalize("NFC", text)
    # NFC merges this mark with `<`, `=` and `>`. That would hide them from the pattern, while a
    # shell or a database would still act on them.
    return None if _OVERLAID_SLASH in text and composed != text else composed


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


def _has_dot_segments(text: str) -> bool:
    return "./" in text or text.endswith("/..")


def _parent_segments(text: str) -> int:
    """Count `..` with either slash, and as a URL may spell it: escaped, or with a tab inside."""
    if "%" in text:
        text = _ESCAPED_PATH_CHARACTER.sub(lambda found: chr(int(found[1], 16)), text)
    text = text.replace("\\", "/")
    spellings = {text, text.replace("\t", "")}
    return max(_PARENT_SEGMENT.subn("", each)[1] if ".." in each else 0 for each in spellings)
