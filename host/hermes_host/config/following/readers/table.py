"""Lists the clients that can be followed, with the module that reads each one's files."""

from importlib import import_module

from hermes_host.config.following.files import Files
from hermes_host.config.following.start import Start
from hermes_host.config.following.switches import Switch
from hermes_host.config.following.view import ClientView

# Each module has a function `read(start, files, ours)`. It is imported only when it is needed.
READERS = {
    "claude-code": "claude_code",
    "codex": "codex",
    "opencode": "opencode",
    "gemini": "gemini",
    "cursor": "cursor",
    "vscode": "vscode",
    "claude-desktop": "claude_desktop",
}


def read_client(client: str, start: Start, files: Files, ours: frozenset[Switch]) -> ClientView:
    """Read a client's files, given the switches that are ours. Raises ConfigError."""
    view: ClientView = import_module(f"{__package__}.{READERS[client]}").read(start, files, ours)
    return view
