"""Paths as the operating system resolves them, with the links that it meets on the way."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

_MAX_LINKS = 40


@dataclass(frozen=True)
class Route:
    real: Path
    links: dict[Path, str]
    """Each symbolic link that was followed, by its real location."""

    def crosses(self, folders: Iterable[Path]) -> bool:
        """Whether whoever can write in `folders` could change what this path leads to."""
        return any(inside(step, folders) for step in (self.real, *self.links))


def _target_on_disk(path: Path) -> str | None:
    try:
        return os.readlink(path)
    except (OSError, ValueError):
        return None


def trace(path: Path | str, target_of: Callable[[Path], str | None] = _target_on_disk) -> Route:
    here, links = Path("/"), {}
    steps = list(reversed(Path(path).absolute().parts))
    for _ in range(_MAX_LINKS):
        while steps:
            step = steps.pop()
            here = here.parent if step == ".." else here / step
            if (target := target_of(here)) is not None:
                links[here] = target
                steps += reversed(Path(target).parts)
                here = here.parent
                break
    return Route(here, links)


def inside(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
