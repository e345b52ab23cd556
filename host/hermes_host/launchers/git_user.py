"""Copies the user's git settings into a sandbox, where their own files are hidden."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.sandbox_spec import ever_writable
from hermes_host.sandbox.paths import trace

_IDENTITY = r"user\.(name|email)"
# Without these, git's server would stage other content than the user's own git does.
_FOR_COMMITS = rf"{_IDENTITY}|core\.(autocrlf|eol)|filter\.lfs\..*|safe\.directory"
_DEFAULT_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
_SECONDS = 2


def git_user_config(context: LaunchContext) -> str:
    """Return the text of a git config that holds only the user's name and email address."""
    return _as_config(_settings(context, _IDENTITY))


def write_settings_for_commits(context: LaunchContext, home: Path) -> None:
    """Write the settings that decide a commit's author and content into a server's home folder."""
    config = _as_config(_settings(context, _FOR_COMMITS))
    (home / ".gitconfig").write_text(config, encoding="utf-8")
    (home / ".config/git").mkdir(parents=True)
    named = dict(_settings(context, "|".join(_DEFAULT_FILES)))
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
    for key, name in _DEFAULT_FILES.items():
        path = os.path.expanduser(named.get(key, usual / name))
        if not trace(path).crosses(ever_writable(context)):
            with suppress(OSError):
                shutil.copyfile(path, home / ".config/git" / name)


def find_git(folders: Sequence[str], cells_write: Sequence[Path]) -> str | None:
    """Return the first git in these folders that no cell can have put there."""
    found = (shutil.which("git", path=folder) for folder in folders if os.path.isabs(folder))
    return next((path for path in found if path and not trace(path).crosses(cells_write)), None)


def _settings(context: LaunchContext, keys: str) -> list[tuple[str, str]]:
    """Return the user's global settings whose keys match a regular expression."""
    git = find_git(os.get_exec_path(), ever_writable(context))
    if git is None:
        return []
    try:
        answer = subprocess.check_output(
            [git, "config", "--global", "--includes", "--null", "--get-regexp", f"^({keys})$"],
            cwd=context.workspace,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return []
    entries = (each.partition("\n") for each in answer.decode(errors="replace").split("\0"))
    return [(key, value) for key, _, value in entries if value and value.isprintable()]


def _as_config(settings: list[tuple[str, str]]) -> str:
    lines = []
    for key, value in settings:
        section, _, name = key.rpartition(".")
        lines.append(f"[{section}]\n{name} = {json.dumps(value, ensure_ascii=False)}\n")
    return "".join(lines)
