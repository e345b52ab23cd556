"""Globs and regexes, as a rule applies them to text.

Each has a strict reading and a broad one. It answers True if the strict reading fits, False if not
even the broad one does, and None in between. The gate holds None against the call, so `allow` gets
the strict reading, `ask` and `deny` get the broad one, and `not` exchanges the two.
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
# In a path, in a URL's path, or at the start of a word of a command line.
_PARENT_SEGMENT = re.compile(r"""(?<![^/\s=:"'])\.\.(?=/|\Z)|(?<=/)\.\.(?=[\s?#;"'])""")
_SYMBOLS = re.compile(r"[^\w\x00-\u02ff]+")
_MAX_MARKS_IN_A_ROW = 200
_OVERLAID_SLASH = "\u0338"


class Glob:
    """The broad reading ignores letter case, and lets a wildcard stand for anything."""

    def __init__(self, written: str) -> None:
        self._text = unicodedata.normalize("NFC", written)
        self.ascii_start = re.split(r"[*?\[\x80-\U0010ffff]", self._text)[0].lower()
        """See `comparable_start`."""

    def fits(self, value: str) -> bool | None:
        if self._text == "*":
            return True
        if (text := _composed(value)) is None:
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
        """For a value in doubt: whether it fails only by what a wildcard would stand for."""
        text = _composed(value)
        return text is not None and any(each.exact.match(text) for each in self._readings)

    @cached_property
    def _readings(self) -> list["_Reading"]:
        """Brackets may be a set of characters, or part of a name such as `app/[slug]/*`."""
        readings = [_Reading(self._text, _WILDCARD.sub("x", self._text))]
        if "[" in self._text:
            readings.append(
                _Reading(self._text.replace("[", "[[]"), re.sub("[*?]", "x", self._text))
            )
        return readings

    def _crosses_a_boundary(self, text: str, literal: str) -> bool:
        """For a text that matches. A wildcard stood for each boundary that the glob lacks."""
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
    """`fnmatch` makes regexes that never backtrack over a `*`, so these take linear time."""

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
    """The broad reading lets `.` match a line break, and also tries the text as it was given.

    It runs on Rust's engine, which pydantic brings, because Python's may take exponential time.
    """

    ascii_start = ""

    def __init__(self, written: str) -> None:
        """Raises ValueError, with a clause."""
        pattern = unicodedata.normalize("NFC", written)
        _compiled(pattern)  # Alone first, or `a)|(b` would escape the anchors.
        self._strict = _compiled(rf"\A(?:{pattern})\z").isinstance_python
        self._broad = _compiled(rf"\A(?s:{pattern})\z").isinstance_python

    def fits(self, value: str) -> bool | None:
        if (text := _composed(value)) is None:
            return None
        if self._strict(text):
            return True
        return None if any(map(self._broad, {text, value})) else False

    def needs_a_wider_wildcard(self, value: str) -> bool:
        return "\n" in value


def comparable_start(text: str) -> str | None:
    """A pattern certainly does not fit the text unless this begins with its `ascii_start`.

    None if the text has other spellings, so that its start says nothing.
    """
    return text.lower() if text.isascii() and not _has_dot_segments(text) else None


def _compiled(pattern: str) -> SchemaValidator:
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError as error:
        why = str(error).rpartition("error: ")[2].partition("\n")[0]
        raise ValueError(f"has a regex that cannot be used ({why})") from None


def _composed(text: str) -> str | None:
    """The text in Unicode's NFC, or None if it is not safe to compare it in that form."""
    if text.isascii():
        return text
    # Python takes quadratic time to put a run of combining marks in order.
    for run in _SYMBOLS.finditer(text):
        is_long = len(run[0]) > _MAX_MARKS_IN_A_ROW
        if is_long and sum(unicodedata.category(c)[0] == "M" for c in run[0]) > _MAX_MARKS_IN_A_ROW:
            return None
    composed = unicodedata.normalize("NFC", text)
    # This mark merges with `<`, `=` and `>`, which a shell or a database would still obey.
    return None if _OVERLAID_SLASH in text and composed != text else composed


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


def _has_dot_segments(text: str) -> bool:
    return "./" in text or text.endswith("/..")


def _parent_segments(text: str) -> int:
    """Counts `..` with either slash, and as a URL may spell it: escaped, or with a tab inside."""
    if "%" in text:
        text = _ESCAPED_PATH_CHARACTER.sub(lambda found: chr(int(found[1], 16)), text)
    text = text.replace("\\", "/")
    spellings = {text, text.replace("\t", "")}
    return max(_PARENT_SEGMENT.subn("", each)[1] if ".." in each else 0 for each in spellings)
