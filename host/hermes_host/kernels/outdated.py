"""Decides, before each cell, whether a kernel's sandbox must be replaced by a new one."""

from hermes_host.config.models import CodeExecution
from hermes_host.sandbox.spec import Confinement


async def why_outdated(confinement: Confinement, settings: CodeExecution) -> str | None:
    """Return the reason as a clause, or None if the sandbox still covers all that it should."""
    if confinement.backend == "none":
        return None
    if not set(settings.sandbox.hide) <= set(confinement.hide):
        return "sandbox.hide has a new entry"
    path = await confinement.changed_path()
    return None if path is None else f"{str(path)[:200]!r} has appeared or been replaced"


def new_sandbox_warning(why: str) -> str:
    return (
        f"This cell runs in a new sandbox, because {why}. Threads, processes and open files "
        "ended with the old one."
    )
