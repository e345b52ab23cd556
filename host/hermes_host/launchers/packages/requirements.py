"""Reads what a cell or a script asks to have installed, and checks it against the config."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from hermes_host.config.models import Config
from hermes_host.errors import LaunchError
from hermes_host.launchers.python.facts import Facts

Versions = dict[str, Version]
"""The version of each package, by canonical name."""

ALREADY_INSTALLED = "Already installed."

_UPGRADE = ("-U", "--upgrade")
_HARMLESS = re.compile(r"-q+|--quiet|--no-cache-dir")
_FILE = re.compile(r"\.(whl|zip|tar|tgz|tar\.\w+)$", re.IGNORECASE)
_OTHER_SOURCES = ("sources", "index", "index-url", "extra-index-url", "find-links")


def from_pip_arguments(arguments: Sequence[str]) -> tuple[list[str], bool]:
    """Return the requirements of a `%pip install`, and whether to upgrade. Raises LaunchError."""
    if list(arguments[:1]) != ["install"]:
        raise LaunchError("%pip knows `install`, `list` and `freeze`.")
    words = [re.sub(r"^-(q+U|Uq+)$", "-U", word) for word in arguments[1:]]
    wanted = [word for word in words if word not in _UPGRADE and not _HARMLESS.fullmatch(word)]
    if options := [word for word in wanted if word.startswith("-")]:
        raise LaunchError(
            f"%pip install does not take {options[0][:80]}. It takes names with versions, -r, -U "
            "and -q; the index is set by code_execution.dependencies.index_url."
        )
    if not wanted:
        raise LaunchError("Name a package, as in `%pip install tabulate`.")
    return wanted, any(word in _UPGRADE for word in words)


def from_header(metadata: str, facts: Facts | None) -> list[str]:
    """Return the requirements in a script's PEP 723 header. Raises LaunchError.

    `facts` is None for a script that is imported, which has no say in the interpreter.
    """
    try:
        header = tomllib.loads(metadata)
        wanted = SpecifierSet(str(header.get("requires-python", "")))
    except (tomllib.TOMLDecodeError, InvalidSpecifier, RecursionError) as error:
        raise LaunchError(f"The script's header is not valid: {error}") from None
    if facts is not None and facts.version not in wanted:
        raise LaunchError(
            f"The script's requires-python is {wanted}, but the interpreter is {facts.version}. "
            "Name another with `interpreter`, or in code_execution.python."
        )
    match header:
        case {"tool": {"uv": dict(settings)}} if settings.keys() & _OTHER_SOURCES:
            # Ignoring these could install a package of the same name from another index.
            raise LaunchError(
                "The script's [tool.uv] names its own sources, which are not used. Remove them, "
                "and set code_execution.dependencies.index_url."
            )
    texts = header.get("dependencies", [])
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise LaunchError("`dependencies` in the script's header must be a list of strings.")
    return texts


def parsed(texts: Iterable[str], facts: Facts) -> list[Requirement]:
    """Return the requirements that apply to this interpreter. Raises LaunchError if one is bad."""
    return [requirement for text in texts if (requirement := _parse(text, facts))]


def not_covered(wanted: Iterable[Requirement], config: Config) -> list[str]:
    """Return the names of those requirements that `dependencies.allow` does not cover."""
    allowed = [re.sub(r"[-_.]+", "-", p).lower() for p in config.code_execution.dependencies.allow]
    return sorted({r.name for r in wanted if not any(fnmatchcase(r.name, p) for p in allowed)})


def _parse(text: str, facts: Facts) -> Requirement | None:
    """Rebuild a requirement from its parts, or return None if its marker does not apply.

    The caller's own text never reaches uv, which would read paths, options and variables in it.
    """
    try:
        found = Requirement(text)
        is_plain = not (found.url or _FILE.search(found.name) or "===" in text)
        applies = applies_to(found, facts)
    except (InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName, RecursionError):
        is_plain = False
    if not is_plain:
        raise LaunchError(
            f"{text[:200]!r} is not a package's name with optional extras and versions, such as "
            "'pandas[excel]>=2'. URLs and paths cannot be installed."
        )
    extras = ",".join(sorted(found.extras))
    plain = f"{canonicalize_name(found.name)}[{extras}]{found.specifier}"
    return Requirement(plain) if applies else None


def applies_to(requirement: Requirement, facts: Facts) -> bool:
    """Whether a requirement's marker holds for this interpreter."""
    release = ".".join(map(str, facts.release))
    environment = {"python_version": release, "python_full_version": facts.version, "extra": ""}
    return requirement.marker is None or requirement.marker.evaluate(environment)


def versions(packages: Mapping[str, str]) -> Versions:
    """Parse names and versions, leaving out any that is not valid."""
    found: Versions = {}
    for name, version in packages.items():
        with suppress(InvalidVersion, ValueError):
            found[canonicalize_name(name, validate=True)] = Version(version)
    return found


def is_met(name: str, specifier: SpecifierSet, present: Versions) -> bool:
    return name in present and specifier.contains(present[name], prereleases=True)
