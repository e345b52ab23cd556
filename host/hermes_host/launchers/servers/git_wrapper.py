"""Writes the `git` that a confined git server runs, which opens only the user's repositories.

A check of a call's arguments is not enough, because git starts itself again inside each submodule,
and a cell may have put a repository there. `safe.directory` does not apply to those runs.
"""

import os
import shlex
import subprocess
from collections.abc import Iterable
from pathlib import Path

from hermes_host.errors import LaunchError
from hermes_host.launchers.git_repositories import HOW_TO_NAME_ONE, UsersRepositories
from hermes_host.sandbox.plan import Access
from hermes_host.sandbox.process import Sandbox

_SECONDS = 10
_ENDS = ("", "/*")
"""The endings that make a pattern match a file, and everything in a folder."""
_SCRIPT = """\
#!/bin/sh
git={git}
case $1 in version | --version | --exec-path | init | clone) exec "$git" "$@" ;; esac

# Keeps the options that come before the command, and asks which repository they lead to.
locate() {{
    count=$# expects=option
    for word; do
        case $expects:$word in
            value:*) expects=option ;;
            *:-[Cc] | *:--git-dir | *:--work-tree | *:--namespace) expects=value ;;
            *:-*) ;;
            *) break ;;
        esac
        set -- "$@" "$word"
    done
    shift "$count"
    "$git" "$@" rev-parse --absolute-git-dir --show-toplevel
}}
found=$(locate "$@")

# The answer is passed on, so that a cell cannot swap the repository after the check.
newline='
'
export GIT_DIR="${{found%%"$newline"*}}"
case $found in *"$newline"*) export GIT_WORK_TREE="${{found#*"$newline"}}" ;; esac
case $GIT_DIR in
    "") GIT_DIR=/dev/null ;;
    {allowed}) ;;
    *)
        printf "fatal: %s is not known to be the user's repository. %s\\n" "$GIT_DIR" {cure} >&2
        exit 128 ;;
esac

# Git would switch the branch, and leave the files that it cannot replace as they were.
refuse_if_changed() {{
    target=$1
    shift
    [ $# -gt 0 ] || return
    changed=$("$git" -c core.fsmonitor= diff-tree -r --name-only HEAD "$target" -- "$@" 2>/dev/null)
    [ -n "$changed" ] || return
    printf "fatal: this checkout would change protected files (Permission denied):\\n%s\\n" \\
        "$changed" >&2
    exit 128
}}
case $1:$GIT_WORK_TREE in
{cases}
esac
exec "$git" -c core.fsmonitor= "$@"
"""
# Hidden files are excluded from add, diff and status, which would fail on an unreadable file.
_CASES = """\
    add:{checkout} | diff:{checkout} | status:{checkout}) set -- "$@" {without_hidden} ;;
    checkout:{checkout} | switch:{checkout}) refuse_if_changed "$2" {unchangeable} ;;"""


def write_git_wrapper(
    folder: Path, git: str, repositories: UsersRepositories, sandbox: Sandbox
) -> None:
    """Write the wrapper, and links to git's helpers, into a folder.

    The caller puts that folder first on PATH, and in GIT_EXEC_PATH. Raises LaunchError.
    """
    commons = [shlex.quote(str(each.common)) for each in repositories.all]
    allowed = [f"{each} | {each}/modules/* | {each}/worktrees/*" for each in commons]
    script = _SCRIPT.format(
        git=shlex.quote(git),
        allowed=" | ".join(["/dev/null", *allowed]),
        cure=shlex.quote(HOW_TO_NAME_ONE),
        cases="\n".join(_cases_for(each.checkout, sandbox) for each in repositories.all),
    )
    wrapper = folder / "git"
    wrapper.write_bytes(os.fsencode(script))
    wrapper.chmod(0o700)
    if not os.access(wrapper, os.X_OK):  # A search of PATH would silently use the real git.
        raise LaunchError(f"no program can be run in {folder}. Set TMPDIR to another folder")
    try:
        answer = subprocess.check_output([git, "--exec-path"], cwd="/", timeout=_SECONDS)
    except subprocess.SubprocessError as error:
        raise LaunchError(f"git does not work: {error}") from None
    for helper in Path(os.fsdecode(answer.strip())).iterdir():
        if helper.name != wrapper.name:
            (folder / helper.name).symlink_to(helper)


def _cases_for(checkout: Path, sandbox: Sandbox) -> str:
    """Return the lines of the script's last `case` statement for one checkout."""

    def patterns(paths: Iterable[Path]) -> list[str]:
        """Escape each character, since `git add` refuses the plain name of an ignored file."""
        names = [str(path.relative_to(checkout)) for path in paths if checkout in path.parents]
        return ["".join(f"\\{character}" for character in name) for name in names]

    assert sandbox.plan is not None
    hidden, fixed = sandbox.plan.paths(Access.NONE), sandbox.confinement.fixed_folders
    without_hidden = [f":(top,exclude){name}{end}" for name in patterns(hidden) for end in _ENDS]
    protected = patterns(sandbox.plan.exceptions())
    unchangeable = [f":(top){name}{end}" for name in protected for end in _ENDS]
    unchangeable += [f":(top,glob){name}/*" for name in patterns(fixed)]
    unchangeable += [":(top,glob)*"] if checkout in fixed else []
    return _CASES.format(
        checkout=shlex.quote(str(checkout)),
        without_hidden=shlex.join(without_hidden),
        unchangeable=shlex.join(unchangeable),
    )
