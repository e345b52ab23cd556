"""Makes text safe to send and small enough to keep."""


def encode(text: str) -> bytes:
    """Encode as UTF-8, escaping lone surrogates, which would break every JSON writer downstream."""
    return text.encode(errors="backslashreplace")


def clean(text: str) -> str:
    """Return the text with its lone surrogates escaped."""
    return text if text.isascii() else encode(text).decode()


def head_and_tail(start: bytes, end: bytes, keep: int, marker: str) -> str:
    """Keep `keep` bytes around a marker: 40% from `start`'s front, 60% from `end`'s back."""
    keep = max(keep, 0)
    head = keep * 2 // 5
    tail = end[max(len(end) - (keep - head), 0) :]
    return start[:head].decode(errors="ignore") + marker + tail.decode(errors="ignore")


def clip(text: str, limit: int, advice: str = "") -> str:
    """Cut text to `limit` bytes and mark the cut. A very small limit leaves only the marker."""
    data = encode(text)
    if len(data) <= limit:
        return data.decode()
    marker = f" ...[cut{advice}]... "
    return head_and_tail(data, data, limit - len(marker), marker)
