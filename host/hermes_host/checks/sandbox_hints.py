"""Recognises an error that the sandbox caused, and names the setting behind it."""

import os
import re
import shlex
from pathlib import Path

from hermes_host.checks.hints import Hint
from hermes_host.network.proxy import ProxiedConnection, entry_for
from hermes_host.sandbox.hiding import ENV_FILES, HIDDEN_FILES
from hermes_host.sandbox.plan import AGENTS_WORKSPACE, READ_ONLY_WORKSPACE
from hermes_host.sandbox.protected import PROTECTED_FILES, REPOSITORIES
from hermes_host.sandbox.spec import Confinement

_NETWORK = re.compile(
    r"Network is unreachable|Temporary failure in name resolution|Name or service not known"
    r"|Could not resolve host|unable to resolve host"
    r"|Could(n't| not) connect to server|ENETUNREACH|EAI_AGAIN"
)
_MEMORY = re.compile(r"MemoryError|Cannot allocate memory|can't start new thread")
_PIP = re.compile(r"pip3?: (command )?not found|No module named pip\b|No matching distribution")
_MISSING = "No such file or directory"
_READ_ONLY = re.compile(
    r"Read-only file system|Device or resource busy|a readonly database"
    r"|unable to open database file"
)
_REFUSED = re.compile(rf"Permission denied|{_MISSING}|{_READ_ONLY.pattern}")
# An error from a Unix socket names no path, so it is recognised by the line of code above it.
_SOCKET = re.compile(
    r"(connect|open_unix_connection)\(.*\n(.*\n){0,3}?.*\[Errno (1|2|13)\] [\w ]+$", re.MULTILINE
)
# Python quotes the path after the error, our helpers do not, and the shell's tools put it before.
_PATH = re.compile(
    r"""['"\u2018](?P<quoted>[^'"\u2019]+)['"\u2019]|(?P<bare>[^\s:]+): [A-Z][^:]*$"""
    r"|(?:denied|system|busy|directory): (?P<last>[^\s'\"].*)$"
)
_UNREADABLE_FOR_GIT = re.compile(r"^error: (.{1,200}): unsupported file type", re.MULTILINE)
_ALWAYS = "The config, secrets, git's repositories and servers' code stay protected regardless."
_OUT = "Save results in the folder OUT (`from hermes_tools import OUT`)"
_WRITE_FILE = (
    "To change a file of the project, call write_file(path, content) or patch(path, old_string, "
    "new_string) from hermes_tools, which need the user's permission."
)
_LAST_CHARACTERS = 4000


def sandbox_hint(text: str, confinement: Confinement) -> Hint | None:
    """Return a hint if the sandbox may have caused the error in `text`, a traceback or stderr."""
    text = text[-_LAST_CHARACTERS:]
    if confinement.memory is not None and _MEMORY.search(text):
        limit = f"{confinement.memory:,} bytes"
        return Hint.for_both(
            "memory", f"code_execution.sandbox.memory limits each process to {limit}."
        )
    if confinement.backend == "none":
        return None
    if confinement.has_proxy and _NETWORK.search(text):
        text = (
            "The sandbox reaches only the hosts in code_execution.sandbox.network, and only "
            "through the proxy in HTTP_PROXY and HTTPS_PROXY. Use a client that obeys those."
        )
        return Hint.for_both("network", text)
    if not confinement.network and _PIP.search(text):
        text = "pip cannot work in the sandbox. Use `%pip install NAME`, which the host serves."
        return Hint.for_both("package", text)
    if not confinement.network and _NETWORK.search(text):
        return Hint(
            "network",
            "The sandbox has no network. Use a tool, or ask the user to set "
            "code_execution.sandbox.network to true or a list of hosts, and then send reset=true.",
            "The sandbox has no network. To allow it, set code_execution.notebook.sandbox.network "
            "to true or run `hermes-kernel install --network`, and restart the kernel.",
        )
    for name in _UNREADABLE_FOR_GIT.findall(text)[-1:]:
        if confinement.kept_as(Path(name)) in (ENV_FILES, HIDDEN_FILES):
            without = shlex.quote(f":!{name}")
            advice = f"Leave it out, as in `git diff -- . {without}`."
            return Hint.for_both("hidden", f"git tracks a file that is hidden from cells. {advice}")
    for line in reversed(text.splitlines()):
        if _REFUSED.search(line) and (hint := _file_hint(line, confinement)):
            return hint
    if _SOCKET.search(text):
        return _with_edit(
            "socket",
            "The sandbox keeps cells from Unix sockets outside their session. If that is the "
            "cause, use a tool, or",
            "add the socket to code_execution.sandbox.write.",
        )
    return None


def refused_connections_hint(refused: list[ProxiedConnection]) -> Hint:
    """Return a hint that says why the proxy refused these connections, or which hosts to allow."""
    unlisted = dict.fromkeys(entry_for(c.address) for c in refused if c.outcome == "not_listed")
    if not unlisted:
        return Hint.for_both("network", f"A connection was refused: {refused[-1].why}.")
    hosts = ", ".join(f'"{entry}"' for entry in list(unlisted)[:5])
    opening, edit = "The sandbox refused a connection.", f"add {hosts} to code_execution"
    return Hint(
        "network",
        f"{opening} Ask the user to {edit}.sandbox.network, which takes effect at once.",
        f"{opening} To allow it, {edit}.sandbox.network, which takes effect at once.",
    )


def _file_hint(line: str, confinement: Confinement) -> Hint | None:
    named = [found[found.lastgroup or 0] for found in _PATH.finditer(line)]
    # Only the sandbox's plan is consulted. Looking at the disk would reveal to the cell which files
    # exist outside the sandbox.
    paths = [Path(os.path.normpath(n)) for n in named if not n.startswith(("/proc", "/dev"))]
    is_write = bool(_READ_ONLY.search(line))
    is_refusal = is_write or _MISSING not in line
    # A failed write that names no path is most often about the working folder.
    suspects = [Path()] if is_write and not paths else paths
    kept = [confinement.kept_as(path) for path in suspects]
    if is_refusal and any(kept):
        # A line may quote a branch's name beside the file, and that looks like a path too.
        return _guarded_file_hint(
            min(filter(None, kept), key=lambda what: what == AGENTS_WORKSPACE)
        )
    if is_refusal and any(map(confinement.is_in_a_fixed_folder, paths)):
        return Hint.for_both(
            "write",
            "Under Landlock, a cell cannot add a file beside a protected file, and can read a "
            f"new one there only from the next cell on. {_OUT}. {_WRITE_FILE}",
        )
    if not all(map(confinement.can_read, paths)):
        return _with_edit(
            "read",
            "The sandbox hides that path. Work in the workspace, in OUT or in $TMPDIR, or",
            f"add it to code_execution.sandbox.read or sandbox.write. {_ALWAYS}",
        )
    if is_write or (is_refusal and not all(map(confinement.can_write, paths))):
        return _with_edit(
            "write",
            f"The sandbox keeps that path read-only. {_OUT}, or",
            "add its folder to code_execution.sandbox.write.",
        )
    return None


def _guarded_file_hint(what: str) -> Hint:
    """`what` is the plan's name for the file that the cell could not read or change."""
    if what == AGENTS_WORKSPACE:
        return Hint.for_both(
            "write", f"The workspace is read-only for cells. {_OUT}. {_WRITE_FILE}"
        )
    if what == READ_ONLY_WORKSPACE:
        return _with_edit(
            "write",
            f"This host is read-only, so cells cannot write in the workspace. {_OUT}, or",
            "turn code_execution.read_only and --read-only off, or add a folder to "
            "code_execution.sandbox.write.",
        )
    if what == PROTECTED_FILES:
        return _with_edit(
            "protected",
            f"The sandbox protects {what}. Use write_file, which needs an approval for it, or",
            "name that very file or folder in code_execution.sandbox.write.",
        )
    if what == REPOSITORIES:
        return _with_edit(
            "protected",
            "Cells can read a repository, but not change it. Use the tools of a git server, or",
            "add its .git folder to code_execution.sandbox.write.",
        )
    if what == ENV_FILES:
        return _with_edit(
            "hidden",
            "The sandbox hides .env files, since they hold secrets. Do without it, or",
            "name that file in code_execution.env_files or code_execution.sandbox.read.",
        )
    if what == HIDDEN_FILES:
        return Hint.for_both("hidden", "code_execution.sandbox.hide hides that path from cells.")
    opening = f"The sandbox protects {what} from cells, whatever sandbox.write opens around it:"
    outside = "do that outside the sandbox."
    return Hint("protected", f"{opening} ask the user to {outside}", f"{opening} {outside}")


def _with_edit(kind: str, opening: str, edit: str) -> Hint:
    """Return a hint that ends with an edit of the config, which an agent must ask its user for."""
    return Hint(
        kind,
        f"{opening} ask the user to {edit} An edit needs a new kernel: send reset=true.",
        f"{opening} {edit} After an edit, restart the kernel.",
    )
