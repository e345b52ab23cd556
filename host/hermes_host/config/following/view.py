"""Defines what a reader returns: one client's servers and rules in one project."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hermes_host.config.following.switches import Switch
from hermes_host.config.models import ServerConfig
from hermes_host.config.rules import ClientRules, Effect, RuleOrigin


@dataclass(frozen=True)
class FollowedServer:
    """The entry that wins a name by the client's precedence."""

    config: ServerConfig
    """It has the `cwd`, `base_env` and `roots` that the client would give the server."""
    file: Path
    state: Literal["served", "direct", "off"]
    """`served` if a switch of ours hides it now and nothing else forbids it. `direct` if the client
    offers it itself. `off` if the user has turned it off, or has not trusted or approved it."""
    reason: str = ""
    """A clause that says why it is direct or off. For a served server, it is empty unless something
    has appeared that cannot be followed, such as a hook. `setup` then hands that server back."""
    switch: Switch | None = None
    """For a served server, the switch that hides it. For a direct one, the switch that `setup` may
    write, or None if it must stay direct."""


@dataclass(frozen=True)
class FileRule:
    """A client's rule against editing files."""

    effect: Effect
    glob: str
    """An absolute glob, as in `sandbox.hide`. A folder that matches covers all that is in it."""
    origin: RuleOrigin


@dataclass(frozen=True)
class ClientView:
    """One client in one project. Two readings of unchanged files are equal."""

    servers: Mapping[str, FollowedServer] = field(default_factory=dict)
    """By name. Our own entry is left out."""
    rules: ClientRules | None = None
    unreadable: tuple[str, ...] = ()
    """Absolute globs of the files that cells may not read. They are added to `sandbox.hide`."""
    edit_rules: tuple[FileRule, ...] = ()
    """The deny and ask rules for `host/write_file`."""
    warnings: tuple[str, ...] = ()
