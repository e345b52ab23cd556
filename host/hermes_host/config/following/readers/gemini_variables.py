"""Works out the variables that Gemini CLI has, and those that it gives to a server."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hermes_host.config.following.files import Document, Files
from hermes_host.config.following.layers import Layers, with_texts_replaced
from hermes_host.config.following.start import Start
from hermes_host.config.secrets.variables import Variables, parse_env_file

_REFERENCE = re.compile(r"\$(?:(?P<bare>\w+)|\{(?P<name>[^}]+?)(?::-(?P<default>[^}]*))?\})")
_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW(OR)?D|KEY|AUTH|CREDENTIAL|CREDS|PRIVATE|CERT"
    r"|^(CLIENT_ID|DB_URI|CONNECTION_STRING|DATABASE_URL|AWS_DEFAULT_REGION|SLACK_WEBHOOK_URL"
    r"|AZURE_(CLIENT|TENANT)_ID|TWILIO_ACCOUNT_SID|GOOGLE_CLOUD_(PROJECT|ACCOUNT)"
    r"|FIREBASE_PROJECT_ID)$",
    re.IGNORECASE,
)
# Gemini also knows some credentials by their look: in a URL, as a PEM block, or by their prefix.
_SECRET_VALUE = re.compile(
    r"://[^:\s/]+:[^@\s/]+@|-----BEGIN |\b(gh[oprsu]_|github_pat_|AIzaSy|AKIA|eyJ|[rs]k_|xox)\S{16}"
)
# Gemini drops these from an entry's `env`, since they make a program load other code.
_LOADS_CODE = re.compile(
    r"NODE_(OPTIONS|CLI_FLAGS|PATH)|_FORCE_NODE_OPTIONS|ELECTRON_RUN_AS_NODE|PYTHON(PATH|STARTUP)"
    r"|RUBY(OPT|LIB)|PERL5(OPT|LIB|DB)|LD_(PRELOAD|AUDIT|DEBUG|PROFILE|LIBRARY_PATH)|DYLD_\w+"
    r"|(BASH_)?ENV|JAVA_TOOL_OPTIONS|_JAVA_OPTIONS|CLASSPATH|DOTNET_STARTUP_HOOKS|CORECLR_\w+",
    re.IGNORECASE,
)


def is_withheld(name: str) -> bool:
    """Whether Gemini keeps a variable of this name from servers, and so from us."""
    return not name.startswith(("GEMINI_CLI_", "GIT_CONFIG_")) and bool(_SECRET_NAME.search(name))


def for_servers(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that every server gets. Ours include the secrets of all the servers."""
    kept = {k: v for k, v in variables.items() if not (is_withheld(k) or _SECRET_VALUE.search(v))}
    return {"GEMINI_CLI": "1", **kept}


def of_env_file(start: Start, own_folder: Path, settings: Layers, files: Files) -> dict[str, str]:
    """Return the variables of the nearest `.env`, which is the only one that Gemini loads."""
    home = own_folder.parent
    is_local_ignored = "--ignore-env" in start.command_line
    is_local_ignored |= bool(settings.get("advanced", "ignoreLocalEnv"))
    for folder in (start.folder, *start.folder.parents, home):
        plain = [] if is_local_ignored and folder != home else [folder / ".env"]
        for path in (folder / ".gemini/.env", *plain):
            if text := files.text(path):
                excluded = settings.get("advanced", "excludedEnvVars") or ["DEBUG", "DEBUG_MODE"]
                values = parse_env_file(text.encode())
                _recorder(files).record_secrets(values)
                return {k: v for k, v in values.items() if path not in plain or k not in excluded}
    return {}


def expanded(
    entry: Document, variables: Mapping[str, str], files: Files
) -> tuple[dict[str, Any], list[str]]:
    """Return an entry with its variables filled in, and the names of those that are not set.

    An unset variable becomes empty in `env` and `headers`, and stays as it is written elsewhere.
    """
    unset: list[str] = []

    def fill(found: re.Match[str], otherwise: str) -> str:
        name, default = found["bare"] or found["name"], found["default"]
        if name not in variables:
            unset.append(name)
            return otherwise if default is None else str(default)
        _recorder(files).record_secrets({name: variables[name]})
        return variables[name] or default or ""

    def as_written(found: re.Match[str]) -> str:
        return fill(found, found[0])

    def as_empty(found: re.Match[str]) -> str:
        return fill(found, "")

    data = {
        key: with_texts_replaced(
            value, _REFERENCE, as_empty if key in ("env", "headers") else as_written
        )
        for key, value in entry.items()
    }
    data["env"] = {k: v for k, v in data.get("env", {}).items() if not _LOADS_CODE.fullmatch(k)}
    return data, unset


def _recorder(files: Files) -> Variables:
    return Variables(files.read, files.secrets, {}, Path(), Path())
