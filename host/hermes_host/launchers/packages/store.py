"""Folders of packages that are built once, and then shared by all of a user's hosts."""

import asyncio
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from hermes_host.errors import LaunchError
from hermes_host.sandbox.paths import trace
from hermes_host.storage.folders import remove_folder

_FORMAT = "1"
_DRAFT = "draft-"
_DRAFT_SECONDS = 24 * 3600
_UNUSED_SECONDS = 30 * 24 * 3600


async def stored(state: Path, key: object, build: Callable[[Path], Awaitable[None]]) -> Path:
    """The folder for a JSON key. It appears whole, by a rename, and never changes afterwards."""
    store = trace(state).real / "environments" / _FORMAT
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]
    folder = store / f"{digest}-site-packages"  # So that tracebacks leave its frames out.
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
