"""Tells a credential from an ordinary setting, by its name and by its value."""

import re

# A shorter value would be found in all sorts of harmless text.
_MIN_LENGTH = 8
_SECRET_WORD = re.compile(
    r"\w*(key|token|secret|password|passwd|passphrase|credential|cookie)s?"
    r"|pass|pwd|pat|dsn|auth|authorization|bearer|jwt|webhook"
)
_PLACE_WORDS = {"path", "file", "dir", "sock"}
# These names certainly mean a secret. The other words of `_SECRET_WORD` also occur in the names of
# ordinary settings, such as PROJECT_KEY, AUTH_MODE and MAX_TOKENS.
_CERTAIN_NAME = re.compile(
    r"secret|pass|pwd|credential|cookie|webhook|dsn|authorization|(api|access|private) ?key"
    r"|(token|pat|auth|bearer|jwt)$"
)
# A word has a vowel and no long run of consonants. It has at most 15 letters, because an app
# password has 16.
_WORD = re.compile(r"(?!.*[^aeiouy]{5})(?=.*[aeiouy])[a-z]{1,15}")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PLAIN_NUMBER_OR_URL = re.compile(r"\d{1,9}|https?://[a-z\d.:-]+(/[a-z]{1,15}\d?)*/?")


def looks_secret(name: str) -> bool:
    """Whether a name suggests a credential, and not the path of a file that holds one."""
    words = _words(name)
    if not words or words == ["pwd"] or words[-1] in _PLACE_WORDS:
        return False
    return any(_SECRET_WORD.fullmatch(word) for word in words)


def as_secret(value: str | None) -> str | None:
    """Return a credential without a scheme such as `Bearer`, or None if it is too short to hide."""
    secret = re.sub(r"(?i)^(bearer|basic|token) +", "", (value or "").strip())
    return secret if len(secret) >= _MIN_LENGTH else None


def secret_in(name: str, value: str | None) -> str | None:
    """Return the secret that a variable, a header or a parameter holds, if it holds one."""
    secret = as_secret(value) if looks_secret(name) else None
    if not secret:
        return None
    has_scheme = secret != (value or "").strip()
    is_certain = has_scheme or _CERTAIN_NAME.search(" ".join(_words(name)))
    return secret if is_certain or not _reads_as_a_setting(secret) else None


def is_plain_word(value: str) -> bool:
    """Whether a password could also occur in ordinary text, as `postgres` does."""
    return _words(value) == [value.lower()] and bool(_WORD.fullmatch(value.lower()))


def _reads_as_a_setting(value: str) -> bool:
    """Whether a value looks ordinary, like `PLATFORM`, `created_at`, a number or a plain URL."""
    words = _words(value)
    is_phrase = re.fullmatch(r"[A-Za-z]+([ ._-][A-Za-z]+)?", value) and len(words) <= 2
    if is_phrase and all(map(_WORD.fullmatch, words)):
        return not looks_secret(value)
    return bool(_PLAIN_NUMBER_OR_URL.fullmatch(value))


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(text)]
