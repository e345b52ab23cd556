"""Making text safe to send and small enough to keep."""


def encode(text: str) -> bytes:
    """UTF-8, with lone surrogates spelt out: they would break every JSON writer downstream."""
    return text.encode(errors="backslashreplace")


def clean(text: str) -> str:
    return text if text.isascii() else encode(text).decode()


def head_and_tail(start: bytes, end: bytes, keep: int, marker: str) -> str:
    """`keep` bytes around a marker: 40% from the front of `start`, 60% from the back of `end`."""
    keep = max(keep, 0)
    head = keep * 2 // 5
    tail = end[max(len(end) - (keep - head), 0) :]
    return start[:head].decode(errors="ignore") + marker + tail.decode(errors="ignore")


def clip(text: str, limit: int, advice: str = "") -> str:
    """Text of at most `limit` bytes (or the marker alone), with any cut marked."""
    data = encode(text)
    if len(data) <= limit:
        return data.decode()
    marker = f" ...[cut{advice}]... "
    return head_and_tail(data, data, limit - len(marker), marker)
