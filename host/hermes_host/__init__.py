"""Run Python in a persistent kernel whose tool calls this host checks one by one.

Start with `Host`, or with `BlockingHost` in code that is not async. `Host.session` opens a
`Session`, and `Session.execute` runs a cell and returns a `CellResult`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hermes_host.blocking import BlockingCellHandle, BlockingHost, BlockingSession
    from hermes_host.cells.events import Call, Display, Emit, End, Event, Output
    from hermes_host.cells.request import Origin
    from hermes_host.cells.result import CellResult, KernelState, Log
    from hermes_host.config.models import Config
    from hermes_host.config.remembered import RememberedRule
    from hermes_host.errors import ConfigError, HostError, NotFound, SessionError
    from hermes_host.host import Host
    from hermes_host.sandbox.spec import Confinement
    from hermes_host.services import Service
    from hermes_host.sessions.handle import CellHandle
    from hermes_host.sessions.session import Session
    from hermes_host.storage.artifacts import Artifact
    from hermes_host.storage.scripts import ScriptInfo
    from hermes_host.storage.snapshots import Snapshot
    from hermes_host.tools.approvals.requests import Approval, ApprovalRequest
    from hermes_host.tools.records import CallRecord, Image, ToolContext, ToolStatus, Verdict

__all__ = [
    "Approval",
    "ApprovalRequest",
    "Artifact",
    "BlockingCellHandle",
    "BlockingHost",
    "BlockingSession",
    "Call",
    "CallRecord",
    "CellHandle",
    "CellResult",
    "Config",
    "ConfigError",
    "Confinement",
    "Display",
    "Emit",
    "End",
    "Event",
    "Host",
    "HostError",
    "Image",
    "KernelState",
    "Log",
    "NotFound",
    "Origin",
    "Output",
    "RememberedRule",
    "ScriptInfo",
    "Service",
    "Session",
    "SessionError",
    "Snapshot",
    "ToolContext",
    "ToolStatus",
    "Verdict",
]

# An exported name is looked up in these modules, in order, when it is first used. Importing them
# all at once takes a second, which is too slow for a command such as `--help`.
_MODULES = (
    "errors",
    "tools.records",
    "config.remembered",
    "config.models",
    "sandbox.spec",
    "tools.approvals.requests",
    "cells.result",
    "cells.events",
    "cells.request",
    "host",
    "sessions.session",
    "storage.scripts",
    "services",
    "blocking",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            from hermes_host.interpreter import pause_gc_if_owned

            with pause_gc_if_owned():
                for module in _MODULES:
                    if value := getattr(import_module(f"{__name__}.{module}"), name, None):
                        return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
