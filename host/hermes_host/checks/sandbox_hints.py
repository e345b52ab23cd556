"""Recognises an error that the sandbox caused, and names the setting behind it."""

import os
import re
import shlex
import shutil
from pathlib import Path

from hermes_host.checks.file_hints import Surroundings, hidden_listing_hint, refused_file_hint
from hermes_host.checks.hints import Hint, with_edit
from hermes_host.network.proxy import ProxiedConnection, entry_for
from hermes_host.sandbox.hiding import ENV_FILES, HIDDEN_FILES
from hermes_host.sandbox.paths import trace
from hermes_host.sandbox.spec import Confinement
from hermes_host.sandbox.system import holds_users_files
from hermes_kernel.confine import PROXY

_NETWORK = re.compile(
    r"Network is unreachable|Temporary failure in name resolution|Name or service not known"
    r"|Could not resolve host|unable to resolve host"
    r"|Could(n't| not) connect to server|ENETUNREACH|EAI_AGAIN"
)
_MEMORY = re.compile(r"MemoryError|Cannot allocate memory|can't start new thread")
_PIP = re.compile(r"pip3?: (command )?not found|No module named pip\b|No matching distribution")
_LOOPBACK = re.compile(r"Connection refused|Connect call failed|ECONNREFUSED")
# An error from a Unix socket names no path, so it is recognised by the line of code above it.
_SOCKET = re.compile(
    r"(connect|open_unix_connection)\(.*\n(.*\n){0,3}?.*\[Errno (1|2|13)\] [\w ]+$", re.MULTILINE
)
_NO_PROGRAM = re.compile(
    r": ([\w.+-]+): (?:command )?not found|env: .([\w.+-]+).: No such file"
    r"|FileNotFoundError: .*: '([\w.+-]+)'"
)
_NO_REPOSITORY = re.compile(r"fatal: not a git repository(?:: ([^\n\\']{1,500}))?")
_UNREADABLE_FOR_GIT = re.compile(r"^error: (.{1,200}): unsupported file type", re.MULTILINE)
_LAST_CHARACTERS = 4000
_USE_THE_PROXY = Hint(
    "network",
    "The sandbox reaches only the hosts in code_execution.sandbox.network, and only through the "
    "proxy in HTTP_PROXY and HTTPS_PROXY, even if the host is localhost. Use a client that obeys "
    f"those. For a plain socket, use c.sock after: c = http.client.HTTPConnection{PROXY}; "
    "c.set_tunnel(HOST, PORT); c.connect()",
)


def sandbox_hint(errors: str, output: str, around: Surroundings) -> Hint | None:
    """Return a hint if the sandbox may have caused an error, or hidden what the cell looked for.

    `errors` has the traceback and stderr. `output` is what else may hold a command's complaints.
    """
    text, confinement = errors[-_LAST_CHARACTERS:], around.confinement
    if confinement.memory is not None and _MEMORY.search(text):
        limit = f"{confinement.memory:,} bytes"
        return Hint("memory", f"code_execution.sandbox.memory limits each process to {limit}.")
    if confinement.backend == "none":
        return None
    if confinement.has_proxy and (_NETWORK.search(text) or _LOOPBACK.search(text)):
        return _USE_THE_PROXY
    if not confinement.network and _PIP.search(text):
        text = "pip cannot work in the sandbox. Use `%pip install NAME`, which the host serves."
        return Hint("package", text)
    if not confinement.network and _NETWORK.search(text):
        return _no_network_hint(confinement)
    for name in _UNREADABLE_FOR_GIT.findall(text)[-1:]:
        if confinement.kept_as(Path(name)) in (ENV_FILES, HIDDEN_FILES):
            without = shlex.quote(f":!{name}")
            advice = f"Leave it out, as in `git diff -- . {without}`."
            return Hint("hidden", f"git tracks a file that is hidden from cells. {advice}")
    complaints = f"{output[-_LAST_CHARACTERS:]}\n{text}"
    for names in _NO_PROGRAM.findall(complaints)[-1:] if around.opened else ():
        if hint := _hidden_program_hint("".join(names), confinement):
            return hint
    for git_folder in _NO_REPOSITORY.findall(complaints)[-1:]:
        if hint := _repository_hint(git_folder, around):
            return hint
    for line in reversed(text.splitlines()):
        if hint := refused_file_hint(line, around):
            return hint
    if _SOCKET.search(text):
        return with_edit(
            "socket",
            "The sandbox keeps cells from Unix sockets outside their session. If that is the "
            "cause, use a tool, or",
            "add the socket to code_execution.sandbox.write.",
        )
    return hidden_listing_hint(around)


def refused_connections_hint(refused: list[ProxiedConnection]) -> Hint:
    """Return a hint that says why the proxy refused these connections, or which hosts to allow."""
    unlisted = dict.fromkeys(entry_for(c.address) for c in refused if c.outcome == "not_listed")
    if not unlisted:
        return Hint("network", f"A connection was refused: {refused[-1].why}.")
    hosts = ", ".join(f'"{entry}"' for entry in list(unlisted)[:5])
    opening, edit = "The sandbox refused a connection.", f"add {hosts} to code_execution"
    return Hint(
        "network",
        f"{opening} Ask the user to {edit}.sandbox.network, which takes effect at once.",
        f"{opening} To allow it, {edit}.sandbox.network, which takes effect at once.",
    )


def _no_network_hint(confinement: Confinement) -> Hint:
    opening = "The sandbox has no network."
    value = "true or a list of hosts" if confinement.backend == "bubblewrap" else "true"
    return Hint(
        "network",
        f"{opening} Use a tool, or ask the user to set code_execution.sandbox.network to {value}.",
        f"{opening} To allow it, set code_execution.sandbox.network to {value}.",
        f"{opening} To allow it, set code_execution.notebook.sandbox.network to true or run "
        "`hermes-kernel install --network`.",
        needs_new_kernel=True,
    )


def _repository_hint(git_folder: str, around: Surroundings) -> Hint | None:
    """`git_folder` is the one that a worktree's or a submodule's `.git` file names, or empty."""
    keys = "code_execution.sandbox.read. For commits, its .git must be in sandbox.write."
    if not git_folder:
        if around.confinement.can_read(around.cwd.parent):
            return None
        opening = "git cannot look above the workspace. If its repository begins there,"
        secrets = "That opens its .env files too, so add their paths to sandbox.hide."
        return with_edit("read", opening, f"add the repository's top folder to {keys} {secrets}")
    folder = around.path(re.sub(r"/worktrees/[^/]+$", "", git_folder))
    if around.confinement.can_read(folder):
        return None
    opening = "This checkout's repository lies in a folder that the sandbox hides. To use git,"
    return with_edit("read", opening, f"add {str(folder)!r} to {keys}")


def _hidden_program_hint(name: str, confinement: Confinement) -> Hint | None:
    """Return a hint if the host's PATH has this program in a folder that cells cannot read.

    This is the one hint that reads the disk. It tells only of a program on the PATH, and of none
    behind a link that a cell could have made.
    """
    if (program := shutil.which(name)) is None or not os.path.isabs(program):
        return None
    folder, route = trace(Path(program).parent).real, trace(program)
    if any(map(confinement.can_write, route.links)):
        return None
    if confinement.kept_as(route.real) and not confinement.can_read(route.real):
        return None  # sandbox.read would not open it.
    # Installers such as pipx link to a program whose libraries lie beside its own `bin`.
    installed = route.real.parent
    if installed != folder and installed.name == "bin" and not holds_users_files(installed.parent):
        installed = installed.parent
    hidden = [path for path in dict.fromkeys([folder, installed]) if not confinement.can_read(path)]
    if not hidden or any(map(holds_users_files, hidden)):
        return None
    names = " and ".join(repr(str(path)) for path in hidden)
    opening = f"{name} is installed in a folder that the sandbox hides. To run it,"
    return with_edit("read", opening, f"add {names} to code_execution.sandbox.read.")
