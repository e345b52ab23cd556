"""The ways in which JSON, a URL, HTML or a `repr` may write a secret."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, quote_plus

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
