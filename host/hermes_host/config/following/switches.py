"""Defines a switch, and the file in which `setup` records the switches that are ours.

A switch is what `setup` writes in a client's file to turn a direct server off. The user can write
the same thing to be rid of a server, so the host serves a server only if the record has its switch.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hermes_host.config.following.files import Files
from hermes_host.errors import ConfigError

VERSION = 1


@dataclass(frozen=True)
class Switch:
    """One edit to a client's file. Two switches are equal if they make the same edit."""

    file: Path
    """The path as the client's reader spells it, with no link resolved."""
    keys: tuple[str, ...]
    """The nested keys under which the value is written."""
    value: Any = field(hash=False)
    """Plain JSON data, with lists and not tuples."""
    is_list_item: bool = False
    """Whether the value is added to a list under those keys, and does not replace what is there."""


def record_path(config: Path) -> Path:
    """Return the path of the record that belongs to a config file."""
    return config.with_suffix(".switches.json")


def read_record(path: Path, files: Files) -> dict[str, frozenset[Switch]]:
    """Return our switches by client. A missing record has none. Raises ConfigError."""
    document = files.document(path)
    if document and document.get("version") != VERSION:
        raise ConfigError(f"{path} was written by another version of hermes-kernel. Upgrade it.")
    try:
        return {
            client: frozenset(
                Switch(Path(each["file"]), tuple(each["keys"]), each["value"], each["is_list_item"])
                for each in switches
            )
            for client, switches in document.get("clients", {}).items()
        }
    except (AttributeError, KeyError, TypeError):
        raise ConfigError(f"{path} is damaged. Restore it from a backup.") from None


def record_text(switches: Mapping[str, Iterable[Switch]]) -> str:
    """Return the content of a record that holds these switches, by client."""
    clients = {
        client: sorted(({**vars(each), "file": str(each.file)} for each in own), key=json.dumps)
        for client, own in switches.items()
    }
    return json.dumps({"version": VERSION, "clients": clients}, indent=2) + "\n"
