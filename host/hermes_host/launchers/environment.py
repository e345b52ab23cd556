"""Builds the environment variables that a cell gets.

The host's own variables may hold secrets, so a cell gets only those that are known to be harmless
and those that the config names.
"""

import os
import site as python_site
from collections.abc import Callable
from pathlib import Path

from hermes_host.config.secrets.variables import parse_env_file
from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.python.interpreters import Interpreter
from hermes_host.launchers.sandbox_spec import ever_writable
from hermes_host.sandbox.hiding import not_loaded
from hermes_host.sandbox.paths import read_without_links, trace
from hermes_host.sandbox.plan import refuse_planted_links
from hermes_host.sandbox.spec import Confinement, SandboxSpec, passed_on
from hermes_kernel.confine import PROXY

_HARMLESS = (
    *("HOME", "USER", "LOGNAME", "SHELL", "TZ", "LANG", "LANGUAGE"),
    *("LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"),
    *("LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
)
_CA_BUNDLES = (
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
)
_PROXY_VARIABLES = {
    **dict.fromkeys(
        ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), "http://{}:{}".format(*PROXY)
    ),
    # Even a listed localhost is the host's, and so is reached through the proxy.
    **dict.fromkeys(("NO_PROXY", "no_proxy", "ALL_PROXY", "all_proxy"), ""),
    "NODE_USE_ENV_PROXY": "1",
}
_MAX_ENV_FILE_BYTES = 1_000_000


def cell_environment(
    context: LaunchContext,
    confinement: Confinement,
    interpreter: Interpreter,
    home: Path,
    temp: Path,
    from_workspace: dict[str, str],
) -> dict[str, str]:
    """Return all the variables of a local kernel. Raises LaunchError."""
    settings = context.config.code_execution
    environment = passed_on(_HARMLESS)
    for name in environment.keys() & {"SHELL", "SSL_CERT_FILE", "SSL_CERT_DIR"}:
        environment[name] = _path_in_the_sandbox(environment[name], confinement)
    # A company's proxy may sign its traffic with the company's own certificate authority.
    if confinement.has_proxy:
        bundles = passed_on(_CA_BUNDLES).items()
        environment |= {k: path for k, path in bundles if confinement.can_read(trace(path).real)}
    environment |= {
        "PATH": _search_path(confinement, interpreter),
        "TMPDIR": str(temp),
        "PYTHONUNBUFFERED": "1",
    }
    if confinement.backend != "none":
        environment["HOME"] = str(home)
    if not interpreter.is_hosts and interpreter.venv is not None:
        environment["VIRTUAL_ENV"] = str(interpreter.venv)
    if interpreter.is_hosts and python_site.ENABLE_USER_SITE:
        environment["PYTHONUSERBASE"] = python_site.getuserbase()
    environment |= from_workspace | passed_on(settings.env_passthrough)
    environment |= configured_variables(context, confinement.can_read)
    return environment | (_PROXY_VARIABLES if confinement.has_proxy else {})


def configured_variables(
    context: LaunchContext, can_read: Callable[[Path], bool]
) -> dict[str, str]:
    """Return the variables that `env_files` and `env` set. Raises LaunchError."""
    settings, found = context.config.code_execution, dict[str, str]()
    for path in settings.env_files:
        try:
            found |= _read_env_file(context, can_read, context.workspace / path.expanduser())
        except LaunchError as error:
            raise LaunchError(f"code_execution.env_files: {error}") from None
    return found | settings.env


def workspace_variables(
    context: LaunchContext, spec: SandboxSpec, confinement: Confinement, cwd: Path
) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return the variables from the `.env` of the workspace and of the working folder.

    The second value has a warning for each file that was not loaded.
    """
    found: dict[str, str] = {}
    warnings = []
    folders = dict.fromkeys([trace(context.workspace).real, trace(cwd).real])
    for path in (folder / ".env" for folder in folders if context.options.workspace_env):
        if not os.path.isfile(path):
            continue
        if any(os.path.exists(file) and path.samefile(file) for file in context.config_files):
            warnings.append(
                f"{path} was not loaded, since the config reads it for servers' secrets. "
                "Keep cells' variables in another file, and name it in code_execution.env_files."
            )
            continue
        if spec.hides(path):
            warnings.append(not_loaded(path))
            continue
        try:
            found |= _read_env_file(context, confinement.can_read, path)
        except LaunchError as error:
            warnings.append(f"An env file was not loaded: {error}")
    return found, tuple(warnings)


def _search_path(confinement: Confinement, interpreter: Interpreter) -> str:
    """Return a PATH with the kernel's own Python first, and only folders that cells can read."""
    folders = dict.fromkeys([str(interpreter.path.parent), *os.get_exec_path()])
    readable = (f for f in folders if confinement.can_read(trace(f).real))
    return os.pathsep.join(dict.fromkeys(_path_in_the_sandbox(f, confinement) for f in readable))


def _path_in_the_sandbox(path: str, confinement: Confinement) -> str:
    """Return the path, or its real path if the sandbox lacks a link on the way.

    NixOS, for example, reaches its store through links in /run and in the home folder.
    """
    route = trace(path)
    is_cut_off = not all(confinement.can_read(link) for link in route.links)
    has_target = os.path.isabs(path) and confinement.can_read(route.real)
    return str(route.real) if is_cut_off and has_target else path


def _read_env_file(
    context: LaunchContext, can_read: Callable[[Path], bool], path: Path
) -> dict[str, str]:
    reach = ever_writable(context)
    # The workspace may hold files that are hidden from cells, such as the config's own `.env`.
    is_hidden = not can_read(trace(path).real)
    real = refuse_planted_links(path, reach, may_lead_to=[] if is_hidden else reach)
    try:
        # Values are not expanded. A cell may have written the file, and `${NAME}` would read the
        # host's variables.
        return parse_env_file(read_without_links(real, _MAX_ENV_FILE_BYTES))
    except (OSError, ValueError) as error:
        raise LaunchError(f"{path} cannot be read: {error}") from None
