"""Lends an interpreter the packages that a kernel needs, if it lacks suitable versions."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import hermes_kernel
from hermes_host.launchers.packages.requirements import Versions, applies_to, is_met, versions
from hermes_host.launchers.python.facts import Facts, hosts_facts
from hermes_host.storage.folders import remove_folder

_IMPORTED = ("dill", "ipykernel", "ipython", "msgpack", "pyzmq")
# ipykernel requires this large package, but only a notebook's debugger loads it.
UNUSED = "debugpy"


@dataclass(frozen=True)
class Need:
    """A package that the kernel depends on, with the installed copy that can be lent."""

    specifier: SpecifierSet
    """The versions that the kernel and its other packages accept."""
    source: metadata.Distribution | None


def kernels_requirements() -> list[Requirement]:
    """Return the kernel's direct requirements."""
    ours = map(Requirement, metadata.requires("hermes-kernel") or [])
    return [requirement for requirement in ours if requirement.name in _IMPORTED]


def needs(folder: Path | None, facts: Facts) -> dict[str, Need]:
    """Return all of the kernel's dependencies, as found in `folder` or else in the host's own."""
    return _needs((str(folder),) if folder else tuple(sys.path), facts.version)


@cache
def _needs(folders: tuple[str, ...], version: str) -> dict[str, Need]:
    facts = hosts_facts().model_copy(update={"version": version})
    found: dict[str, Need] = {}
    waiting = kernels_requirements()
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        if name in found:
            found[name] = Need(found[name].specifier & requirement.specifier, found[name].source)
        elif name != UNUSED:
            source = next(iter(metadata.distributions(name=name, path=list(folders))), None)
            found[name] = Need(requirement.specifier, source)
            further = map(Requirement, (source.requires if source else None) or [])
            waiting += [other for other in further if applies_to(other, facts)]
    return found


def constraints(facts: Facts) -> list[str]:
    """Return constraints that keep an install from bringing versions that break the kernel."""
    return [f"{name}{need.specifier}" for name, need in sorted(needs(None, facts).items())]


def installed_in(folders: Sequence[Path]) -> Versions:
    """Return the packages in these folders. Where two have a package, the first counts."""
    found = [path.stem for folder in reversed(folders) for path in folder.glob("*.dist-info")]
    return versions(dict(stem.rpartition("-")[::2] for stem in found))


def lend(needed: dict[str, Need], present: Versions, folder: Path) -> None:
    """Fill a folder with links to the packages that the interpreter lacks.

    The folder goes first on `sys.path`, so it must not shadow a suitable version.
    """
    remove_folder(folder)
    folder.mkdir(parents=True)
    targets = {"hermes_kernel": Path(hermes_kernel.__file__).parent}
    for name, need in needed.items():
        if need.source is not None and not is_met(name, need.specifier, present):
            targets |= _top_level(need.source)
    for name, target in targets.items():
        (folder / name).symlink_to(target.resolve())


@cache
def _top_level(package: metadata.Distribution) -> dict[str, Path]:
    # `package.files` is not used, since it checks each of thousands of files on the disk.
    lines = (package.read_text("RECORD") or "").splitlines()
    names = {line.partition(",")[0].partition("/")[0] for line in lines}
    names -= {"", "..", "__pycache__", "bin", "share"}
    return {name: Path(str(package.locate_file(name))) for name in names}
