"""Decides what a kernel may read and write, whichever backend then enforces it.

A plan maps real paths to an `Access`. The deepest rule at or above a path decides, and a path with
no rule above it cannot be read.

The order of the steps in `make_plan` matters. It first opens the system and the user's folders,
then restricts the hidden and protected files inside them, and last opens the session's own folders,
which lie among the host's hidden files.
"""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from hermes_host.errors import LaunchError
from hermes_host.sandbox import protected, system
from hermes_host.sandbox.file_search import FileSearch
from hermes_host.sandbox.paths import inside, trace
from hermes_host.sandbox.spec import SandboxSpec

READ_ONLY_WORKSPACE = "the workspace of a read-only host"
AGENTS_WORKSPACE = "an agent's workspace"


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


@dataclass
class Plan:
    """The access that a cell has to each path, with the reasons that warnings give for it."""

    rules: dict[Path, Access] = field(default_factory=dict)
    """The access to each real path, and to everything below it that has no rule of its own."""
    links: dict[Path, str] = field(default_factory=dict)
    """The symbolic links that lead to those paths."""
    sockets: list[Path] = field(default_factory=list)
    """Where Unix sockets that were made outside the sandbox may be connected to."""
    protected: dict[Path, str] = field(default_factory=dict)
    """The paths in the user's folders that a cell must not change, each with a description."""
    read_only_workspace: dict[Path, str] = field(default_factory=dict)
    """The workspace with a description of it, if it is read-only. Otherwise this is empty."""
    hidden: list[Path] = field(default_factory=list)
    """The `.env` files and the matches of `sandbox.hide` that existed when the plan was made."""
    reserved: list[Path] = field(default_factory=list)
    """Files of git's that do not exist, and that a cell should not make."""
    users_folders: list[Path] = field(default_factory=list)
    protected_links: dict[Path, str] = field(default_factory=dict)
    """The links on the way to what a cell must not change. A link cannot be made read-only."""
    gaps: list[str] = field(default_factory=list)
    """What a cell can do that it should not, under any backend."""

    def access(self, path: Path) -> Access:
        """Return the access to a real path."""
        ruled = (self.rules[folder] for folder in (path, *path.parents) if folder in self.rules)
        return next(ruled, Access.NONE)

    def paths(self, access: Access) -> list[Path]:
        """Return the paths whose own rule gives exactly this access."""
        return sorted(path for path, rule in self.rules.items() if rule == access)

    def allows(self, access: Access, cwd: Path) -> Callable[[Path], bool]:
        """Return a test for this access that reads no disk. Relative paths start at `cwd`."""
        return lambda path: self.access(trace(cwd / path, self.links.get).real) >= access

    def kept_as(self, cwd: Path) -> Callable[[Path], str | None]:
        """Return a function that describes a protected path, or the protected folder around it.

        Like `allows`, it reads no disk.
        """

        def find(path: Path) -> str | None:
            real = trace(cwd / path, self.links.get).real
            for step in (real, *real.parents):
                if step in self.protected or step in self.rules:
                    return self.protected.get(step) or self.read_only_workspace.get(step)
            return None

        return find

    def exceptions(self) -> list[Path]:
        """Return the protected paths that have less access than some folder above them."""
        return sorted(
            path
            for path in self.protected.keys() & self.rules.keys()
            if any(self.rules.get(folder, 0) > self.rules[path] for folder in path.parents)
        )

    def gaps_of_mounts(self) -> list[str]:
        """Return the gaps of a backend that can protect only files that already exist."""
        repositories = dict.fromkeys(path.parent for path in self.reserved)
        return [
            f"add a commondir or hooks to {git}, which sandbox.write opens, and so have git run a "
            "command"
            for git in list(repositories)[:1]
        ]

    def folders_to_pin(self) -> dict[Path, Access]:
        """Return the writable folders above protected files, which must not be renamed.

        Renaming one would move the file away from its rule. A mount point cannot be renamed, so
        backends that use mounts mount each of these folders on itself.
        """
        above = (folder for path in self.protected for folder in path.parents)
        return {folder: Access.WRITE for folder in above if self.access(folder) == Access.WRITE}

    def open(self, paths: Iterable[Path], access: Access) -> None:
        """Give exactly this access to each of the paths that exists."""
        for route in map(trace, paths):
            if os.path.exists(route.real):
                self.links |= route.links
                self.rules[route.real] = access

    def show(self, paths: Iterable[Path]) -> None:
        """Make the paths readable, adding a rule only where one is needed."""
        for route in sorted(map(trace, paths), key=lambda route: route.real):
            if os.path.exists(route.real):
                self.links |= route.links
                if self.access(route.real) == Access.NONE:
                    self.rules[route.real] = Access.READ

    def restrict(self, paths: Iterable[Path], access: Access, what: str) -> None:
        """Lower the access to these paths, and record `what` as their description."""
        within = [*self.paths(Access.WRITE), *self.users_folders]
        for route in map(trace, paths):
            self.protected_links |= dict.fromkeys(route.links, what)
            present = self.access(route.real)
            # A folder that was opened for writing on purpose stays so.
            is_opened = self.rules.get(route.real) == Access.WRITE
            if is_opened or not os.path.exists(route.real):
                continue
            if present > access:
                self.rules[route.real] = access
                self.protected.pop(route.real, None)
            # In a read-only workspace the path needs no rule, but `write_file` needs its
            # description.
            is_kept = self.rules.get(route.real) == access or present == access == Access.READ
            if (
                is_kept
                and inside(route.real, within)
                and route.real not in self.read_only_workspace
            ):
                self.protected.setdefault(route.real, what)


def make_plan(spec: SandboxSpec) -> Plan:
    """Work out the plan for a spec. This reads the disk, and changes nothing in the workspace.

    Raises LaunchError.
    """
    reads, writes, reach = spec.anchored(spec.read), spec.anchored(spec.write), spec.ever_writable()
    for path in reads:
        refuse_planted_links(path, reach)
    for path in (spec.workspace, *writes):
        # The target of such a link would become writable, even the config or git's hooks.
        refuse_planted_links(path, reach, may_lead_to=[])

    plan = Plan()
    plan.show(system.system_paths())
    if not inside(Path("/usr"), [Path.home()]):
        plan.restrict([Path.home()], Access.NONE, "the home folder")
    plan.restrict(system.root_only_files(), Access.NONE, "the system's secrets")
    installed = [*system.installation(), *system.editable_packages()]
    plan.show([*installed, *reads])
    workspace = trace(spec.workspace).real
    is_writable = inside(workspace, spec.writable()) and not spec.read_only
    plan.open([spec.workspace], Access.WRITE if is_writable else Access.READ)
    plan.open(writes, Access.WRITE)
    if plan.access(workspace) == Access.READ:
        plan.read_only_workspace[workspace] = (
            READ_ONLY_WORKSPACE if spec.read_only else AGENTS_WORKSPACE
        )
    # A cloned repository could hold a link in the place of OUT, which must open nothing.
    out = [path for path in [spec.out] if path is not None and trace(path).real == path]
    plan.open([path for path in out if plan.access(path) == Access.READ], Access.WRITE)
    holes = [path for path in spec.not_shown if plan.access(trace(path).real) == Access.NONE]
    plan.show(spec.shown)
    plan.restrict(holes, Access.NONE, "another interpreter's packages")

    plan.users_folders = spec.users_folders()
    found = FileSearch(spec).run()
    plan.restrict(installed, Access.READ, system.INSTALLED_CODE)
    # Hiding comes first, or protecting a file would make a part of a hidden folder readable.
    _hide_files(plan, found.hidden)
    _protect_files(plan, spec, found.checkouts)
    _protect_servers(plan, spec)
    _hide_host(plan, spec)
    writable = plan.paths(Access.WRITE)
    for path in plan.paths(Access.READ):
        if inside(path, writable):
            plan.protected.setdefault(path, "files that are opened for reading only")
    plan.open([path for path in out if plan.access(path) != Access.WRITE], Access.WRITE)
    plan.open(spec.private, Access.WRITE)
    for link, what in plan.protected_links.items():
        if plan.access(link) == Access.WRITE:
            plan.gaps.append(f"replace the link {link}, which leads to {what}")
    # A file with a rule becomes a mount point, which git and editors could not replace.
    for path in filter(Path.is_file, plan.paths(Access.WRITE)):
        if plan.access(path.parent) == Access.WRITE:
            del plan.rules[path]
    ours = [] if spec.sockets is None else [spec.sockets]
    plan.open([*ours, *spec.lent], Access.READ)
    plan.sockets = [trace(path).real for path in (*ours, *filter(Path.is_socket, writes))]
    return plan


def refuse_planted_links(
    path: Path, writable: Sequence[Path], may_lead_to: Sequence[Path] | None = None
) -> Path:
    """Return the real path, unless it passes through a link that a cell could have made.

    Such a link is one in `writable`. It is accepted only if the path ends inside `may_lead_to`,
    which defaults to `writable`. Raises LaunchError otherwise.
    """
    route = trace(path)
    is_harmless = inside(route.real, writable if may_lead_to is None else may_lead_to)
    for link in route.links:
        if inside(link, writable) and not is_harmless:
            raise LaunchError(
                f"{link} is a link that a cell could have made, so it is not followed. "
                "Name the real path in the config instead."
            )
    return route.real


def _protect_files(plan: Plan, spec: SandboxSpec, checkouts: list[Path]) -> None:
    """Protect repositories and the files that other programs run, except those in OUT.

    OUT holds only what cells have made.
    """
    folders = {checkout: {".git"} for checkout in checkouts}
    for top in dict.fromkeys(spec.ever_writable()):
        folders |= protected.near_the_top(top) if top != spec.out else ()
    writable = plan.paths(Access.WRITE)
    for folder, names in folders.items():
        if spec.out is not None and folder.is_relative_to(spec.out):
            continue
        files_to_protect = (folder / name for name in sorted(names & protected.PROTECTED_NAMES))
        plan.restrict(files_to_protect, Access.READ, protected.PROTECTED_FILES)
        for checkout, git in protected.repositories(folder, names):
            if protected.is_repository(git) or git.name == ".git":
                _protect_repository(plan, git, writable)
            files = protected.git_files(checkout, git)
            plan.restrict(files, Access.READ, protected.GITS_CONFIG_AND_HOOKS)


def _protect_repository(plan: Plan, git: Path, writable: list[Path]) -> None:
    """Make a git folder read-only, unless sandbox.write names it or its main repository."""
    real = trace(git).real
    parts = [folder / name for folder in writable for name in ("modules", "worktrees")]
    if real in writable or (inside(real, parts) and real.name != ".git"):
        files = (real / name for name in protected.GIT_FILES)
        if plan.access(real) == Access.WRITE:
            plan.reserved += [path for path in files if not os.path.lexists(path)]
    else:
        plan.restrict([git], Access.READ, protected.REPOSITORIES)


def _hide_files(plan: Plan, hidden: dict[Path, str]) -> None:
    plan.hidden = list(hidden)
    for path, what in sorted(hidden.items()):
        if plan.rules.get(path) == Access.WRITE:  # Hiding wins, even over sandbox.write.
            plan.rules[path] = Access.READ
        plan.restrict([path], Access.NONE, what)


def _protect_servers(plan: Plan, spec: SandboxSpec) -> None:
    """Protect env files and servers' code, and record where a cell could add a module."""
    plan.restrict(spec.anchored(spec.env_files), Access.READ, "the cells' env files")
    for path, what in spec.protected:
        plan.restrict([path], Access.READ, what)
    for folder, importer in spec.imported_from:
        if plan.access(trace(folder).real) == Access.WRITE:
            plan.gaps.append(f"plant a module that {importer}")
    for entry in sys.path:
        if plan.access(folder := trace(entry).real) == Access.WRITE:
            plan.gaps.append(f"plant a module that the host's own program imports from {folder}")
            break


def _hide_host(plan: Plan, spec: SandboxSpec) -> None:
    """Hide the config and the host's own folders."""
    plan.restrict(spec.config_files, Access.NONE, "the config")
    for path, what in spec.hidden:
        if plan.access(trace(path).real) > Access.NONE:
            with suppress(OSError):
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if plan.rules.get(trace(path).real) == Access.WRITE:
            plan.gaps.append(f"read and change {what}, since the config opens that very folder")
        plan.restrict([path], Access.NONE, what)
