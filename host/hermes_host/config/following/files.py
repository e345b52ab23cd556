"""Gives readers the files of a client, and tells later whether anything they saw has changed.

A reader must look at the disk only through `Files`. Whatever it asks for is watched, also a file
that does not exist, so that an edit or a new file holds for the next call.
"""

import json
import os
import stat
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hermes_host.config.following.inotify import Notices
from hermes_host.config.following.json_parts import JsonParts, Keys
from hermes_host.config.following.watching import Watch, first_missing
from hermes_host.config.formats.documents import decode, parse_document
from hermes_host.errors import ConfigError

Document = Mapping[str, Any]
Seen = Mapping[Hashable, Any]
"""What was seen at one path, by the kind of look."""

_CONTENT, _EXISTS, _PARTS, _LISTING = "content", "exists", "parts", "listing"


@dataclass(frozen=True)
class _Fault:
    """Stands for a file that cannot be used. The message follows its path."""

    message: str


class _Checks(NamedTuple):
    """The least that must be checked to know that nothing has changed."""

    has_notices: bool
    existence: dict[bytes, bool]
    watches: list[Watch]


class Files:
    """The files of one reading. Documents are shared between readings, so never change one."""

    def __init__(self, previous: "Files | None" = None) -> None:
        """What `previous` saw is looked at again only where it has changed."""
        self.secrets: set[str] = set()
        """The credentials that the readers came across."""
        self._reusable: dict[tuple[Path, Hashable], Watch] = previous._watches if previous else {}
        self._had_content: set[Path] = previous._had_content if previous else set()
        self._watches: dict[tuple[Path, Hashable], Watch] = {}
        self._earlier: Mapping[Path, Seen] = {}
        self._notices: Notices = previous._notices if previous else Notices()
        self._checks: _Checks | None = None

    def content(self, path: Path) -> bytes | None:
        """Return a file's bytes, or None if there is no such file. Raises ConfigError."""
        content: bytes | None = self._look(path, _CONTENT, partial(_content, path))
        return content

    def read(self, path: Path) -> bytes:
        """Return a file's bytes, as `Variables` wants them. Raises OSError if it is missing."""
        content = self.content(path)
        if content is None:
            raise OSError("there is no such file")
        return content

    def text(self, path: Path) -> str:
        """Return a file's text, which is empty if there is no such file. Raises ConfigError."""
        try:
            return decode(self.content(path) or b"")
        except ValueError as error:
            raise ConfigError(f"{path} cannot be parsed: {error}.") from None

    def document(self, path: Path) -> Document:
        """Parse TOML, YAML or JSON with comments. A missing file is empty. Raises ConfigError."""
        return parse_document(self._saved_content(path), path)

    def strict_json(self, path: Path) -> Document:
        """Parse JSON with no comments. A missing file is empty. Raises ConfigError."""
        document: Document = _checked(path, _json_object(json.loads, self._saved_content(path)))
        return document

    def json_parts(self, path: Path, wanted: Iterable[Keys]) -> Document:
        """Return `strict_json` with only the values under these nested keys. Raises ConfigError.

        Use it for a file in which a client keeps its state. Other changes to it cause no reload.
        """
        keys = frozenset(wanted)
        parts = JsonParts(keys)

        def look() -> Any:
            content = _content(path)
            return _json_object(parts.read, content) if isinstance(content, bytes) else content

        return self._look(path, (_PARTS, keys), look) or {}

    def exists(self, path: Path) -> bool:
        """Whether there is a file or a folder at the path."""
        return bool(self._look(path, _EXISTS, partial(os.path.exists, path)))

    def listing(self, folder: Path, pattern: str) -> list[Path]:
        """Return the sorted paths below a folder that match a glob, such as `*.toml`."""
        kind = _LISTING, pattern
        return list(self._look(folder, kind, lambda: sorted(folder.glob(pattern)), "/" in pattern))

    def repository_root(self, folder: Path) -> Path | None:
        """Return the nearest folder, at or above this one, that has a `.git`."""
        return next((f for f in (folder, *folder.parents) if self.exists(f / ".git")), None)

    def main_repository(self, root: Path) -> Path:
        """Return the root of the repository of which `root` is a worktree, or else `root`.

        The repository must name the worktree too. Otherwise any folder could claim its trust.
        """
        if self.exists(root / ".git/HEAD"):
            return root
        link = self.text(root / ".git").strip()
        if not link.startswith("gitdir:"):
            return root
        own = (root / link.removeprefix("gitdir:").strip()).resolve()
        if own.parts[-3:-1] != (".git", "worktrees"):
            return root
        named = (own / self.text(own / "gitdir").strip()).resolve()
        return own.parents[2] if named == root / ".git" else root

    def changed(self) -> bool:
        """Whether anything that a reader saw is different now. This runs before every tool call."""
        checks = self._checks
        if checks is None or (checks.has_notices and self._notices.any_arrived()):
            return self._plan_checks()
        for path, exists in checks.existence.items():
            if os.access(path, os.F_OK) is not exists:
                return self._plan_checks()
        return any(map(Watch.refresh, checks.watches))

    @property
    def paths(self) -> list[Path]:
        """Every path that was looked at, whether or not it exists."""
        return list(dict.fromkeys(path for path, _ in self._watches))

    def seen_at(self, path: Path) -> Seen:
        return {kind: watch.seen for (at, kind), watch in self._watches.items() if at == path}

    def holding_secrets(self, redact: Callable[[str], str]) -> list[Path]:
        """Return the files that hold a known secret, and those that were read only in part."""
        found = []
        for (path, kind), watch in self._watches.items():
            text = watch.seen.decode(errors="replace") if isinstance(watch.seen, bytes) else ""
            if redact(text) != text or (isinstance(watch.seen, dict) and kind != _CONTENT):
                found.append(path)
        return found

    def as_before(self, earlier: Mapping[Path, Seen]) -> "Files":
        """Return the same files, except that the given paths are as they once were."""
        files = Files()
        files._watches, files._earlier = self._watches, earlier
        self._checks = None
        return files

    def keep_previous(self) -> None:
        """Go on watching all that the previous reading saw, since this one stopped early."""
        self._watches = self._reusable | self._watches

    def _plan_checks(self) -> bool:
        """Look at everything, and return whether it has changed. Make the next checks cheaper.

        Notices cover all but what is inside a listed folder. Where there are none, it helps that
        most paths do not exist: one test of a missing folder answers for all that would be in it.
        """
        checks = _Checks(bool(self._watches) and self._notices.ask_for(self.paths), {}, [])
        for (path, kind), watch in self._watches.items():
            is_listing = isinstance(kind, tuple) and kind[0] == _LISTING
            if checks.has_notices and not (is_listing and os.path.exists(path)):
                continue
            missing = first_missing(path)
            if missing or kind == _EXISTS:
                checks.existence[os.fsencode(missing or path)] = not missing
            else:
                checks.watches.append(watch)
        self._checks = checks
        return any(map(Watch.refresh, self._watches.values()))

    def _look(
        self, path: Path, kind: Hashable, look: Callable[[], Any], is_deep: bool = False
    ) -> Any:
        key = path, kind
        if "\0" in str(path):
            raise ConfigError(f"A client's file names the path {str(path)!r}, which is not valid.")
        if key not in self._watches:
            if key in self._reusable:
                self._reusable[key].refresh()
            self._watches[key] = self._reusable.get(key) or Watch(path, look, is_deep=is_deep)
        return _checked(path, self._earlier.get(path, {}).get(kind, self._watches[key].seen))

    def _saved_content(self, path: Path) -> bytes:
        """Return a document's bytes, unless it is being saved. Raises ConfigError.

        An editor that saves in place empties the file first. Its rules must not lapse meanwhile.
        """
        content = self.content(path)
        if content:
            self._had_content.add(path)
        elif content is None:
            self._had_content.discard(path)
        elif path in self._had_content:
            raise ConfigError(f"{path} has become empty. Delete it if it is no longer wanted.")
        return content or b""


def _content(path: Path) -> bytes | _Fault | None:
    try:
        # Reading a pipe or a device might never end.
        return path.read_bytes() if stat.S_ISREG(os.stat(path).st_mode) else None
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    except OSError as error:
        return _Fault(f"cannot be read: {error.strerror}")


def _json_object(parse: Callable[[bytes], Any], content: bytes) -> Document | _Fault:
    try:
        document = parse(content) if content and not content.isspace() else {}
    except json.JSONDecodeError as error:
        return _Fault(
            f"is not valid JSON (line {error.lineno}, column {error.colno}): {error.msg}. "
            "Its client allows no comments, and no comma after the last item"
        )
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        return _Fault(f"is not valid UTF-8 (line {line})")
    except (ValueError, RecursionError):
        return _Fault("is nested too deeply, or holds a number that is too long")
    return document if isinstance(document, dict) else _Fault("must hold a JSON object (line 1)")


def _checked(path: Path, seen: Any) -> Any:
    if isinstance(seen, _Fault):
        raise ConfigError(f"{path} {seen.message}.")
    return seen
