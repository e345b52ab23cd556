"""Expands the variables in a config's values, and records which of their values are secrets."""

import io
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hermes_host.config.formats.documents import decode
from hermes_host.config.formats.parsing import Unquoted
from hermes_host.config.secrets.credentials import as_secret, is_plain_word, secret_in

Read = Callable[[Path], bytes]
"""Reads a file that the config depends on. Raises OSError."""

_REFERENCE = re.compile(
    r"""
      \$(?P<escaped>\$\{)
    | \$\{(?:env:)?(?P<name>[A-Za-z_]\w*|/)(?::-(?P<default>(?:[^{}]|\{[^{}]*\})*))?\}
    | \$\{(?P<interactive>(?:input|command|config|workspaceFolder):[\w.-]+)\}
    | \{env:(?P<plain>[A-Za-z_]\w*)\}
    | \{file:(?P<file>[^{}]+)\}
    | (?<![\w$])\$(?P<bare>[A-Z_][A-Z0-9_]*)\b
    """,
    re.VERBOSE,
)


class Unusable(ValueError):
    """A value cannot be used. The message is a clause, and quotes no value."""


class Verbatim(str):
    """Text that is not expanded, because the client whose file holds it would not expand it."""


def verbatim(value: Any) -> Any:
    """Return a copy of the value in which every string is `Verbatim`."""
    if isinstance(value, Mapping):
        return {key: verbatim(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(verbatim, value))
    return Verbatim(value) if isinstance(value, str) and not isinstance(value, Unquoted) else value


def parse_env_file(content: bytes) -> dict[str, str]:
    """Return the variables of a `.env` file. Raises ValueError."""
    from dotenv.parser import parse_stream

    lines = parse_stream(io.StringIO(decode(content)))
    return {line.key: line.value for line in lines if line.key and line.value is not None}


@dataclass(frozen=True)
class Variables:
    """The variables and folders with which the values of one file are expanded."""

    read: Read
    secrets: set[str]
    """The secrets found so far. All the `Variables` of one load share this set."""
    values: Mapping[str, str]
    folder: Path
    """The folder from which relative paths start."""
    workspace: Path
    bare: bool = False
    """Whether `$NAME` without braces is expanded, as it is by Gemini."""

    def with_env_file(self, path: Path) -> "Variables":
        """Return a copy with the variables of a file added. Raises OSError and ValueError."""
        return replace(self, values={**self.values, **self.env_file(path)})

    def env_file(self, path: Path) -> dict[str, str]:
        """Read a `.env` file and record its secrets. Raises OSError and ValueError."""
        values = parse_env_file(self.read(path))
        self.record_secrets(values)
        return values

    def record_secrets(self, values: Mapping[str, str]) -> None:
        for name, value in values.items():
            self.record_secret(secret_in(name, value))

    def record_secret(self, value: str | None) -> None:
        secret = as_secret(value)
        if secret and not is_plain_word(secret):
            self.secrets.add(secret)

    def get(self, name: str) -> str | None:
        """Return a variable's value, or None. The names that editors define come first."""
        context = {
            "userHome": os.path.expanduser("~"),
            "workspaceFolder": str(self.workspace),
            "workspaceRoot": str(self.workspace),
            "CLAUDE_PROJECT_DIR": str(self.workspace),
            "workspaceFolderBasename": self.workspace.name,
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        value = context.get(name, self.values.get(name))
        if value is not None:
            self.record_secrets({name: value})
        return value

    def require(self, name: str) -> str:
        """Return a variable's value. Raises Unusable if it is not set."""
        value = self.get(name)
        if value is None:
            raise Unusable(
                f"the variable {name} is not set; set it where the host starts, "
                "or in the .env beside the config"
            )
        return value

    def expand(self, value: Any) -> Any:
        """Expand every string in `value`, but not what a variable holds. Raises Unusable."""
        if isinstance(value, Mapping):
            return {key: self.expand(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self.expand(inner) for inner in value]
        if not isinstance(value, str) or isinstance(value, Unquoted | Verbatim):
            return value
        if value == "~" or value.startswith("~/"):
            return os.path.expanduser("~") + self.expand(value[1:])
        return _REFERENCE.sub(self._replacement, value)

    def path(self, path: str | Path) -> Path:
        return self.folder / os.path.expanduser(path)

    def _replacement(self, found: re.Match[str]) -> str:
        if found["escaped"]:
            return found["escaped"]
        if found["interactive"]:
            raise Unusable(
                f"only an editor can fill in {found[0]}; write a variable such as ${{NAME}} instead"
            )
        if found["file"]:
            return self._file_content(self.path(found["file"]))
        if found["bare"]:
            return self.require(found["bare"]) if self.bare else found[0]
        if found["default"] is None:
            return self.require(found["name"] or found["plain"])
        value: str = self.get(found["name"]) or self.expand(found["default"])
        self.record_secrets({found["name"]: value})
        return value

    def _file_content(self, path: Path) -> str:
        try:
            content = decode(self.read(path)).strip()
        except (OSError, ValueError) as error:
            raise Unusable(f"{path} cannot be read: {error}") from None
        self.record_secret(content)
        return content
