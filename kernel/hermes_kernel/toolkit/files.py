"""The helpers that read, write and edit one file."""

import base64
import difflib
import errno
import hashlib
import io
import os
import re
import stat
from collections.abc import Iterator
from typing import BinaryIO, Literal

from hermes_kernel.channel import rpc
from hermes_kernel.errors import InvalidArguments, ToolError, ToolFailed
from hermes_kernel.toolkit.conventions import (
    Answer,
    HostsError,
    PathName,
    expand,
    like_a_tool,
    require_at_least,
    require_one_of,
    require_text,
)

_SNIFF_BYTES = 8192
# What bubblewrap and containers, Landlock, and Seatbelt answer to a write that they forbid.
_SANDBOX_ERRORS = (errno.EROFS, errno.EACCES, errno.EPERM)


@like_a_tool
def read_file(path: PathName, offset: int = 1, limit: int = 2000) -> Answer:
    """Read `limit` lines from line `offset`. Each line of `content` starts with `NUMBER|`.

    Returns {content, total_lines, file_size, truncated, is_binary}.
    """
    require_at_least(1, offset=offset, limit=limit)
    shown, total = [], 0
    with _open_regular(expand("path", path)) as file:
        size = os.fstat(file.fileno()).st_size
        binary = is_binary(file)
        for total, line in () if binary else numbered_lines(file):
            if offset <= total < offset + limit:
                shown.append(f"{total}|{line}")
    return {
        "content": "\n".join(shown),
        "total_lines": total,
        "file_size": size,
        "truncated": total >= offset + limit,
        "is_binary": binary,
    }


@like_a_tool
def write_file(path: PathName, content: str | bytes, cross_profile: bool = False) -> Answer:
    """Write text as UTF-8, or bytes, making its folders. Returns {bytes_written, dirs_created}.

    A file of the workspace that the cell cannot write goes through the host, which may ask first.
    """
    if not isinstance(content, str | bytes | bytearray | memoryview):
        raise InvalidArguments(f"content must be a str or bytes, not {type(content).__name__}.")
    data = content.encode() if isinstance(content, str) else bytes(content)
    return _write(expand("path", path), data)


@like_a_tool
def patch(
    path: PathName = "",
    old_string: str = "",
    new_string: str | None = None,
    replace_all: bool = False,
    mode: Literal["replace", "patch"] = "replace",
    patch: str | None = None,
    cross_profile: bool = False,
) -> Answer:
    """Replace `old_string`, which must occur exactly once unless `replace_all` is set.

    Returns {success, diff, files_modified}.
    """
    require_one_of(("replace", "patch"), mode=mode)
    if mode == "patch" or patch is not None:
        raise InvalidArguments(
            'V4A patches (mode="patch") are not supported. Call patch(path, old_string, '
            "new_string) for each change, and write_file for a new file."
        )
    require_text(old_string=old_string, new_string=new_string)
    assert new_string is not None
    if not old_string or old_string == new_string:
        raise InvalidArguments("old_string must not be empty, and must differ from new_string.")
    name = expand("path", path)
    with _open_regular(name) as source:
        original = source.read()
    before = original.decode(errors="surrogateescape")
    if "\r\n" in before and before.count("\r\n") == before.count("\n"):
        # `read_file` shows no carriage returns, so a caller's text seldom has them.
        old_string, new_string = (re.sub(r"\r?\n", "\r\n", s) for s in (old_string, new_string))
    count = before.count(old_string)
    if not count:
        raise ToolFailed(f"old_string is not in {name}. It must match exactly, spaces included.")
    if count > 1 and not replace_all:
        raise ToolFailed(
            f"old_string occurs {count} times in {name}. "
            "Include more of the text around it, or pass replace_all=True."
        )
    after = before.replace(old_string, new_string)
    _write(name, after.encode(errors="surrogateescape"), replacing=original)
    return {"success": True, "diff": _diff(name, before, after), "files_modified": [name]}


def is_binary(file: BinaryIO) -> bool:
    start = file.read(_SNIFF_BYTES)
    file.seek(0)
    return b"\0" in start


def numbered_lines(file: BinaryIO) -> Iterator[tuple[int, str]]:
    """Yield each line with its number and without its line ending, and then close the file."""
    with io.TextIOWrapper(file, "utf-8-sig", "replace", "\n") as text:
        for number, line in enumerate(text, 1):
            yield number, line.removesuffix("\n").removesuffix("\r")


def _write(name: str, data: bytes, replacing: bytes | None = None) -> Answer:
    folder = os.path.dirname(name) or "."
    is_missing = not os.path.isdir(folder)
    try:
        if is_missing:
            os.makedirs(folder, exist_ok=True)
        _write_in_place(name, data)
        return {"bytes_written": len(data), "dirs_created": is_missing}
    except OSError as error:
        if error.errno not in _SANDBOX_ERRORS:
            raise
    return _write_through_the_host(name, data, replacing)


def _write_in_place(name: str, data: bytes) -> None:
    """Write the part that needs new room first, so that a full disk leaves the file as it was."""
    is_new = not os.path.lexists(name)
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        status = os.fstat(descriptor)
        old_size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        try:
            _write_at(descriptor, old_size or None, data[old_size:])
        except OSError:
            if is_new:
                os.unlink(name)
            elif stat.S_ISREG(status.st_mode):
                os.ftruncate(descriptor, old_size)
            raise
        if old_size:
            _write_at(descriptor, 0, data[:old_size])
            os.ftruncate(descriptor, len(data))
    finally:
        os.close(descriptor)


def _write_at(descriptor: int, offset: int | None, data: bytes) -> None:
    """A pipe or a device needs an `offset` of None, since it cannot seek."""
    with open(descriptor, "wb", closefd=False) as file:
        if offset is not None:
            file.seek(offset)
        file.write(data)


def _write_through_the_host(name: str, data: bytes, replacing: bytes | None) -> Answer:
    # `abspath` would remove a `..` before the symbolic link in front of it is followed.
    arguments: Answer = {"path": name if os.path.isabs(name) else os.path.join(os.getcwd(), name)}
    try:
        arguments["content"] = data.decode()
    except UnicodeDecodeError:
        arguments["content"] = {"base64": base64.b64encode(data).decode()}
    if replacing is not None:
        arguments["expected_sha256"] = hashlib.sha256(replacing).hexdigest()
    try:
        reply = rpc.host.request("write_file", arguments=arguments)
    except ToolError as error:
        raise HostsError(error) from None
    return dict(reply["result"]["structuredContent"])


def _open_regular(name: str) -> BinaryIO:
    # A hidden file looks like a device, so it is opened first, to get the sandbox's own error.
    descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):  # A pipe or a device may never end.
        os.close(descriptor)
        raise ToolFailed(f"{name} is not a regular file.")
    return open(descriptor, "rb")


def _diff(name: str, before: str, after: str) -> str:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    lines = difflib.unified_diff(old, new, f"a/{name}", f"b/{name}")
    unended = "\n\\ No newline at end of file\n"
    text = "".join(line if line.endswith("\n") else line + unended for line in lines)
    return text.encode(errors="surrogateescape").decode(errors="replace")
