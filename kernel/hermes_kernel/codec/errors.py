"""The error that encoding and decoding raise."""

_SUPPORTED = "JSON values, bytes, dates, decimals, UUIDs, images, NumPy arrays and pandas frames"


class UnsupportedValue(Exception):
    """A value cannot be encoded or decoded.

    The message is a clause, which the caller puts into a sentence of its own.
    """


def cannot_encode(what: str) -> UnsupportedValue:
    """Return the error for a kind of value that the format lacks, which `what` describes."""
    return UnsupportedValue(f"{what} cannot be encoded. Convert it, since only {_SUPPORTED} can")
