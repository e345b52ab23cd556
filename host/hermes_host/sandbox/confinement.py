"""What a sandbox enforces, and what it does not."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path


def _anywhere(_: Path) -> bool:
    return True


async def _nothing_has_changed() -> None:
    return None


@dataclass(frozen=True)
class Confinement:
    backend: str
    """What confines a kernel, or `none`."""
    gaps: tuple[str, ...] = ()
    """What a cell can do although it should not, each as the end of "A cell can ..."."""
    advice: tuple[str, ...] = ()
    network: bool = True
    memory: int | None = None
    can_read: Callable[[Path], bool] = _anywhere
    """Judged by the path's spelling, with no look at the disk. It may start at the workspace."""
    can_write: Callable[[Path], bool] = _anywhere
    unix_sockets: bool = True
    """Whether a cell can connect to Unix sockets outside its session."""
    kept_as: Callable[[Path], str | None] = lambda _: None
    """What a path is that is kept from cells although they may write around it."""
    has_proxy: bool = False
    """Whether it reaches the hosts that sandbox.network lists. `network` is then false."""
    has_own_tmp: bool = False
    fixed_folders: tuple[Path, ...] = ()
    """The folders that Landlock opens entry by entry, so that a cell cannot use a new one."""
    is_in_a_fixed_folder: Callable[[Path], bool] = lambda _: False
    hide: tuple[str, ...] = ()
    """The entries of `sandbox.hide` that it was made with."""
    changed_path: Callable[[], Awaitable[Path | None]] = _nothing_has_changed
    """A file that has changed so that a new sandbox is needed, if any."""

    @property
    def warnings(self) -> list[str]:
        opening = f"Under {self.backend}, a cell can still"
        opening = "There is no sandbox, so a cell can" if self.backend == "none" else opening
        gaps = f"{opening} {'; '.join(self.gaps)}."
        return [*([gaps] if self.gaps else []), *self.advice]
