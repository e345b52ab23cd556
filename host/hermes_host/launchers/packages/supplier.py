"""Fills a kernel's package folders, some of which all of a user's hosts share."""

import asyncio
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from hermes_host.config.models import Config
from hermes_host.errors import ConfigError, LaunchError
from hermes_host.launchers.base import InstallGate
from hermes_host.launchers.packages import lending, requirements
from hermes_host.launchers.packages.installer import Installer
from hermes_host.launchers.packages.layers import Packages
from hermes_host.launchers.packages.requirements import Versions
from hermes_host.launchers.python.facts import hosts_facts
from hermes_host.launchers.python.interpreters import reach_of_cells
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox import system
from hermes_host.sandbox.backends.selection import prepare
from hermes_host.sandbox.paths import inside, trace
from hermes_host.sandbox.process import loader_variables, run_to_the_end
from hermes_host.storage.folders import remove_folder

_COMPILE_SECONDS = 300

_FORMAT = "1"
_DRAFT = "draft-"
_DRAFT_SECONDS = 24 * 3600
_UNUSED_SECONDS = 30 * 24 * 3600


class Supplier:
    """Installs the packages of one kernel, both before it starts and for `%pip`."""

    def __init__(self, packages: Packages, reaper: Reaper) -> None:
        self._packages = packages
        self._launch = packages.launch
        self._context = packages.launch.context
        self._facts = packages.launch.facts
        self._reaper = reaper
        self._lock = asyncio.Lock()

    async def provide(self) -> None:
        """Install what the script and the kernel need before it starts. Raises LaunchError."""
        if (metadata := self._context.options.metadata) is not None:
            await self._provide_for_the_script(metadata)
        if not self._launch.interpreter.is_hosts:
            await self._provide_for_the_kernel()

    async def install(self, arguments: Sequence[str], gate: InstallGate) -> str:
        """Carry out a `%pip install`, and return what to print. Raises LaunchError."""
        texts, upgrade = requirements.from_pip_arguments(arguments)
        wanted = requirements.parsed(texts, self._facts)
        async with self._lock:
            present = await asyncio.to_thread(self._present)
            unmet = [
                requirement
                for requirement in wanted
                if upgrade
                or requirement.extras
                or not requirements.is_met(requirement.name, requirement.specifier, present)
            ]
            new: Versions = {}
            asked_about = requirements.not_covered(unmet, self._config())

            async def install() -> None:
                installer = self._installer(self._config())
                # Keeping the present versions saves downloads, and suits modules already imported.
                free = {requirement.name for requirement in wanted if upgrade}
                preferred = {name: found for name, found in present.items() if name not in free}
                limits = await asyncio.to_thread(lending.constraints, self._facts)
                # A package that is present and not allowed may limit versions, but is not fetched.
                idle = set(requirements.not_covered(wanted, self._config())) - {
                    requirement.name for requirement in unmet
                }
                limits += [f"{r.name}{r.specifier}" for r in wanted if r.name in idle]
                needed = [str(r) for r in wanted if r.name not in idle]
                chosen = await installer.resolve(needed, limits, preferred)
                self._check_still_allowed(unmet, asked_about)
                new.update({name: v for name, v in chosen.items() if present.get(name) != v})
                await installer.install(new, self._packages.session)

            if unmet:
                await (gate(asked_about, install) if asked_about else install())
        return _summary(new, present)

    def _check_still_allowed(self, wanted: list[Requirement], asked_about: list[str]) -> None:
        """Raise LaunchError if the config has stopped covering a package during a wait."""
        if dropped := set(requirements.not_covered(wanted, self._config())) - set(asked_about):
            raise LaunchError(
                "Nothing was installed: code_execution.dependencies.allow does not list "
                f"{', '.join(sorted(dropped))}."
            )

    def _config(self) -> Config:
        try:
            return self._context.config_now()
        except ConfigError as error:
            raise LaunchError(
                f"Nothing is installed while the config is invalid: {error}"
            ) from None

    def _installer(self, config: Config) -> Installer:
        index_url = config.code_execution.dependencies.index_url
        return Installer(self._context, self._facts, index_url, self._reaper)

    def _present(self) -> Versions:
        if self._launch.interpreter.is_hosts:
            return lending.installed_in([*self._packages.layers, *system.site_folders()])
        own = requirements.versions(self._facts.packages)
        return own | lending.installed_in([*self._packages.layers, self._packages.lent])

    async def _provide_for_the_script(self, metadata: str) -> None:
        if not (texts := requirements.from_header(metadata, self._facts)):
            return
        wanted, gate = requirements.parsed(texts, self._facts), self._context.install_gate
        asked_about = requirements.not_covered(wanted, self._config()) if gate else []

        async def install() -> None:
            limits = await asyncio.to_thread(lending.constraints, self._facts)
            self._check_still_allowed(wanted, asked_about)
            plain = sorted(map(str, wanted))
            self._packages.script = await self._stored(self._config(), plain, limits, {})

        if wanted:
            await (gate(asked_about, install) if gate and asked_about else install())

    async def _provide_for_the_kernel(self) -> None:
        present = requirements.versions(self._facts.packages)
        needed = await asyncio.to_thread(lending.needs, None, self._facts)
        lacks = [n for n in needed if not requirements.is_met(n, needed[n].specifier, present)]
        if lacks and self._facts.abi != hosts_facts().abi:
            wanted = list(map(str, lending.kernels_requirements()))
            ours = {name: need.source.version for name, need in needed.items() if need.source}
            preferred = requirements.versions(ours)
            self._packages.fetched = await self._stored(self._context.config, wanted, [], preferred)
            needed = await asyncio.to_thread(lending.needs, self._packages.fetched, self._facts)
        await asyncio.to_thread(lending.lend, needed, present, self._packages.lent)

    async def _stored(
        self, config: Config, wanted: list[str], limits: list[str], preferred: Versions
    ) -> Path:
        program = trace(self._launch.interpreter.path).real
        # An interpreter that a cell could have written must not compile what other sessions import.
        compiler = None if inside(program, reach_of_cells(self._context)) else str(program)

        async def build(folder: Path) -> None:
            installer = self._installer(config)
            chosen = await installer.resolve(wanted, limits, preferred)
            if preferred:
                chosen.pop(lending.UNUSED, None)
            await installer.install(chosen, folder)
            if compiler is not None:
                await self._compile(compiler, folder)

        index_url = config.code_execution.dependencies.index_url
        pins = sorted(f"{name}=={version}" for name, version in preferred.items())
        key = [wanted, limits, pins, index_url, self._facts.abi, compiler]
        return await stored(config.state_folder, key, build)

    async def _compile(self, python: str, folder: Path) -> None:
        """Compile a shared folder to bytecode.

        Kernels cannot write there, so they would otherwise compile each module at every start.
        """
        spec = replace(self._launch.spec, private=(folder,), sockets=None, lent=())
        sandbox = await asyncio.to_thread(prepare, spec)
        command = [python, "-I", "-S", "-m", "compileall", "-qq", str(folder)]
        # The cells' environment is not used, since it may come from a file that a cell wrote.
        environment = loader_variables()
        start = partial(sandbox.start, command, environment, Path("/"), self._reaper)
        await run_to_the_end(start, _COMPILE_SECONDS)  # A file that fails is compiled on import.


def _summary(new: Versions, before: Versions) -> str:
    if not new:
        return requirements.ALREADY_INSTALLED
    summary = f"Installed {', '.join(f'{name} {version}' for name, version in new.items())}."
    if replaced := [name for name in new if name in before]:
        summary += (
            f" If another version of {', '.join(replaced)} is already imported, it stays in use "
            "until the kernel is reset."
        )
    return summary


async def stored(state: Path, key: object, build: Callable[[Path], Awaitable[None]]) -> Path:
    """Return the shared folder of packages for a JSON key, calling `build` if there is none.

    All of a user's hosts share these folders. Each appears whole, by a rename, and never changes
    afterwards.
    """
    store = trace(state).real / "environments" / _FORMAT
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]
    # Tracebacks leave out frames whose path has "site-packages" in it.
    folder = store / f"{digest}-site-packages"
    with suppress(OSError):
        os.utime(folder)
        return folder
    try:
        draft = await asyncio.to_thread(_new_draft, state, store)
    except OSError as error:
        raise LaunchError(f"code_execution.state_dir cannot hold packages: {error}") from None
    try:
        await build(draft)
        await asyncio.to_thread(_publish, draft, folder)
    finally:
        await asyncio.to_thread(remove_folder, draft)
    return folder


def _new_draft(state: Path, store: Path) -> Path:
    """Create a folder to build in, after removing old drafts and long-unused folders."""
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    store.mkdir(parents=True, exist_ok=True)
    for path in list(store.iterdir()):
        limit = _DRAFT_SECONDS if path.name.startswith(_DRAFT) else _UNUSED_SECONDS
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > limit:
                # Renamed first, so that no host takes a half-removed folder for a whole one.
                remove_folder(path.rename(store / f"{_DRAFT}{os.urandom(8).hex()}"))
    return Path(tempfile.mkdtemp(prefix=_DRAFT, dir=store))


def _publish(draft: Path, folder: Path) -> None:
    try:
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():  # Otherwise another host was quicker.
            raise
