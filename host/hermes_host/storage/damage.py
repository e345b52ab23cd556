"""Looks for damage in the state folder, for `doctor`. Each finding is a message with its cure."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from hermes_host.config.models import IDENTITIES
from hermes_host.errors import HostError
from hermes_host.storage.history import database
from hermes_host.storage.snapshots import Saved

# A disk with less room than this cannot record even one large cell.
_PROBE_BYTES = 64 * 1024
_DATABASES = {
    "oauth/**/*.sqlite3": "Delete it, and log in to its server again with `hermes-kernel login`.",
    "search-vectors-*.sqlite3": "Delete it, or else every host computes the vectors again.",
}


def in_the_folder(state_folder: Path) -> Iterator[str]:
    """Report a folder that cannot be written. One that is missing is not created."""
    nearest = next(path for path in (state_folder, *state_folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest) as file:
            file.write(bytes(_PROBE_BYTES))
    except OSError as error:
        yield (
            f"{state_folder} cannot be written ({error.strerror}). Free some space, or change "
            "code_execution.state_dir."
        )


def in_the_history(state_folder: Path) -> Iterator[str]:
    if os.path.lexists(state_folder / database.FILE_NAME):
        try:
            with closing(database.connect(state_folder)) as connection:
                _check(connection)
                # A file that cannot be written opens without an error.
                connection.execute("DELETE FROM cells WHERE 0")
        except (OSError, sqlite3.Error, HostError) as error:
            refused = "Until then, calls that may write are refused."
            yield f"{database.explain(state_folder, error)} {refused}"


def in_other_stores(state_folder: Path) -> Iterator[str]:
    """Report the logins, vectors and snapshots of any identity that cannot be read."""
    for folder in (state_folder, *state_folder.glob(f"{IDENTITIES}/*")):
        for pattern, cure in _DATABASES.items():
            for path in folder.glob(pattern):
                try:
                    with closing(sqlite3.connect(path)) as connection:
                        _check(connection)
                except sqlite3.Error as error:
                    yield f"{path} cannot be used ({error}). {cure}"
        for path in (*folder.glob("snapshots/snap-*"), *folder.glob("snapshots/session-*")):
            try:
                Saved(path).close()
            except HostError as error:
                if os.path.exists(path):  # A live host may have just removed it.
                    yield (
                        f"The variables saved in {path} cannot be loaded, because {error}. "
                        "Restore the file from a backup, or delete it."
                    )


def _check(connection: sqlite3.Connection) -> None:
    """Read every page of a database. Raises sqlite3.Error."""
    if connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
        raise sqlite3.DatabaseError("some of its pages are damaged")
