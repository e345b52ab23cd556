"""Finds saved scripts, and reads them without following a link that a cell could have made."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path

from hermes_host.config.source import default_config_path
from hermes_host.errors import HostError, NotFound
from hermes_host.sandbox.paths import read_without_links, trace
from hermes_host.sandbox.plan import Access, Plan, make_plan
from hermes_host.sandbox.spec import SandboxSpec
from hermes_stubs.names import nearest

MAX_FILE_BYTES = 64 * 1024 * 1024
"""The limit is this high because notebooks hold outputs. The code itself has a smaller one."""

_SUFFIXES = (".py", ".ipynb")
_METADATA = re.compile(r"^# /// script\n((?:#(?: .*)?\n)*)# ///$", re.MULTILINE)
_NOT_A_SUMMARY = re.compile(r"#!|#.*coding[:=]|#\s*(ruff|mypy|pyright|type|fmt|noqa):")
_DOCSTRING = re.compile(r"""\A(?:\s*#.*\n)*\s*[ru]?(\"\"\"|\'\'\')\s*(.*?)(?:\1|$)""", re.M)


@dataclass(frozen=True)
class ScriptInfo:
    """Describes one saved script."""

    name: str
    path: str
    summary: str
    """The first line of the script's opening comment or docstring."""
    shadows: list[str]
    """The paths of scripts with the same name in folders that are searched later."""


class ScriptFinder:
    """Finds the scripts for one workspace. Its methods read the disk, and raise HostError."""

    def __init__(self, spec: SandboxSpec) -> None:
        self._spec = spec
        self._start = Path(os.path.normpath(spec.workspace / (spec.dir or ".")))

    def folders(self) -> list[Path]:
        """Return the folders that may hold scripts, in the order in which they are searched."""
        places = [folder / ".hermes" / "scripts" for folder in (self._start, *self._start.parents)]
        return [*places, default_config_path().with_name("scripts")]

    def names(self) -> list[str]:
        return sorted(self._by_name())

    def listing(self) -> list[ScriptInfo]:
        infos = []
        for name, (path, *others) in sorted(self._by_name().items()):
            try:
                summary = _summary(self.read(path, trusted=True)) if path.suffix == ".py" else ""
            except HostError as error:
                summary = str(error)
            infos.append(ScriptInfo(name, str(path), summary, list(map(str, others))))
        return infos

    def find(self, name: str, *, any_path: bool) -> tuple[Path, str]:
        """Return the path and the source of a script, given its name or its path.

        Without `any_path`, a path must be that of a saved script, or one that cells can read.
        """
        saved = self._by_name()
        path = self._start / os.path.expanduser(name)
        stem = os.path.splitext(name)[0] if name.endswith(_SUFFIXES) else name
        if os.sep in name or (stem != name and os.path.isfile(path)):
            is_saved = any(path in paths for paths in saved.values())
            return path, self.read(path, trusted=any_path or is_saved)
        # An import can spell `top-files` only as `top_files`.
        importable = {key.replace("-", "_"): paths for key, paths in saved.items()}
        paths = saved.get(stem) or importable.get(stem)
        if paths:
            return paths[0], self.read(paths[0], trusted=True)
        close = nearest(stem, saved)
        advice = f" Did you mean {' or '.join(close)}?" if close else ""
        places = ", ".join(map(str, self.folders()))
        raise NotFound(f"There is no script {name[:200]!r}.{advice} Searched: {places}")

    def read(self, path: Path, *, trusted: bool) -> str:
        """Return a script's source, provided that cells could read the file themselves.

        `trusted` says that the user chose the path. It is then exempt from that check, unless it
        passes through a folder in which a cell could have made a link.
        """
        route = trace(path)
        writable = self._spec.ever_writable()
        is_own = trusted and not route.crosses(writable)
        if not is_own and self._plan.access(route.real) == Access.NONE:
            raise HostError(f"{path} leads outside what the sandbox lets cells read.")
        try:
            if not stat.S_ISREG(route.real.stat().st_mode):
                raise ValueError("it is not a file")
            return decode_source(read_without_links(route.real, MAX_FILE_BYTES))
        except FileNotFoundError:
            raise NotFound(f"There is no file {path}.") from None
        except (OSError, SyntaxError, ValueError) as error:
            raise HostError(f"{path} cannot be read: {error}") from None

    @cached_property
    def _plan(self) -> Plan:
        return make_plan(self._spec)

    def _by_name(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        writable = self._spec.ever_writable()
        for folder in dict.fromkeys(self.folders()):
            route = trace(folder)
            if not (route.crosses(writable) and self._plan.access(route.real) == Access.NONE):
                for path in _scripts_in(folder):
                    found.setdefault(path.stem, []).append(path)
        return found


def metadata_of(source: str) -> str | None:
    """Return the TOML in a script's PEP 723 header, if it has one."""
    found = _METADATA.search(source.replace("\r\n", "\n")) if "# /// script" in source else None
    return re.sub(r"(?m)^# ?", "", found[1]) if found else None


def _scripts_in(folder: Path) -> Iterator[Path]:
    with suppress(OSError, ValueError):
        # The owner is checked because any user can make /tmp/.hermes, which lies above many
        # workspaces.
        if folder.stat().st_uid in (0, os.geteuid()):
            paths = sorted(folder.iterdir(), key=lambda path: path.suffix != ".py")
            yield from (p for p in paths if p.suffix in _SUFFIXES and not p.name.startswith("."))


def _summary(source: str) -> str:
    source = _METADATA.sub("", source[:10_000])
    for line in map(str.strip, source.splitlines()):
        if line and not line.startswith("#"):
            break
        if line.strip("# ") and not _NOT_A_SUMMARY.match(line):
            return line.lstrip("# ")[:200]
    found = _DOCSTRING.match(source)
    return found[2].strip()[:200] if found else ""
