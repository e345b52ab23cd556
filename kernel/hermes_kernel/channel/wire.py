"""The RPC format, shared by both ends.

A message is one ZeroMQ frame: a request id of `ID_BYTES`, then a msgpack body. The id stands
outside the body so that even an unreadable request gets an answer. A request's body is a map with
an `op`; a reply's is `{"ok": value}` or `{"error": fields}`.
"""

from typing import Any

import msgpack

from hermes_kernel.arguments import Unsendable
from hermes_kernel.errors import InvalidArguments

ID_BYTES = 8
MAX_REQUEST_BYTES = 32 * 1024 * 1024
CHUNK_BYTES = 4 * 1024 * 1024
"""Files cross in pieces of this size."""
MAX_PUBLISHED_BYTES = 512 * 1024 * 1024
"""The limit for one message that a notebook's kernel shows. Such a message is sent in parts."""
NOTEBOOK_CHANNEL = "notebook"
SEARCH_LIMIT = 8
MAX_QUERY_LENGTH = 600

_BIG_INTEGER = 1
_UNSENDABLE = 2


def check_search(query: object, limit: object) -> None:
    """Raise InvalidArguments unless these are valid arguments for `search_tools`."""
    if not isinstance(query, str) or len(query) > MAX_QUERY_LENGTH:
        message = 'search_tools takes a few words in one string, as in search_tools("list files").'
        raise InvalidArguments(message, "search_tools")
    if type(limit) is not int or limit < 1:
        raise InvalidArguments("search_tools needs a limit of 1 or more.", "search_tools")


def pack(body: object) -> bytes:
    return bytes(_pack_in_place(body))


def pack_message(request_id: bytes, body: object) -> memoryview:
    """Return a whole message, without the copy of the body that joining it to the id would make.

    No other thread runs during a copy, so copying a large reply would stall the host.
    """
    # msgpack writes a short byte string as two bytes of type and length, and then the string.
    return _pack_in_place(request_id, body)[2:]


def _pack_in_place(*values: object) -> memoryview:
    """Pack the values one after another, and return the packer's own buffer."""

    def attempt(**options: Any) -> memoryview:
        packer = msgpack.Packer(default=_to_extension, autoreset=False, **options)
        for value in values:
            packer.pack(value)
        return packer.getbuffer()

    try:
        return attempt()
    except UnicodeEncodeError:
        # Lone surrogates cross as they are. This is the second choice because it copies all text.
        return attempt(unicode_errors="surrogatepass")


def unpack(data: bytes | memoryview, **limits: Any) -> Any:
    """Decode a body. Raises ValueError if it is not one whole msgpack value."""
    return msgpack.unpackb(data, ext_hook=_from_extension, unicode_errors="surrogatepass", **limits)


def _to_extension(value: object) -> msgpack.ExtType:
    if isinstance(value, int):  # JSON has no limit on integers; msgpack stops at 64 bits.
        size = value.bit_length() // 8 + 1
        return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(size, signed=True))
    if isinstance(value, Unsendable):
        return msgpack.ExtType(_UNSENDABLE, value.problem.encode(errors="replace"))
    raise TypeError(f"cannot pack a {type(value).__name__}")


def _from_extension(code: int, data: bytes) -> object:
    if code == _BIG_INTEGER:
        return int.from_bytes(data, signed=True)
    if code == _UNSENDABLE:
        return Unsendable(data[:200].decode(errors="replace"))
    raise ValueError(f"unknown extension type {code}")
