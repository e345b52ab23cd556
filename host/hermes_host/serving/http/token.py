"""The bearer token that every request must carry."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from hermes_host.errors import HostError
from hermes_host.sandbox.spec import APPROVER_VARIABLE
from hermes_host.storage.folders import make_private

VARIABLE = "HERMES_KERNEL_TOKEN"
FILE_NAME = "http-token"
_FORMAT = "hk1_"
_MIN_LENGTH = 8


def server_token(state_folder: Path) -> tuple[str, str]:
    """Return the token and where a user finds it. A generated one is kept for later hosts."""
    if (token := os.environ.get(VARIABLE)) is not None:
        return checked(token, f"${VARIABLE}"), f"${VARIABLE}"
    path = state_folder / FILE_NAME
    try:
        make_private(state_folder)
        with tempfile.NamedTemporaryFile("w", dir=state_folder) as draft, suppress(FileExistsError):
            print(_FORMAT + secrets.token_urlsafe(32), file=draft, flush=True)
            # A hard link appears complete or not at all, even if two hosts start at once.
            os.link(draft.name, path)
        if path.stat().st_mode & 0o077:
            raise HostError(f"Others can read {path}. Remove it, and a new token will be made.")
        return checked(path.read_text(errors="replace"), str(path)), str(path)
    except OSError as error:
        raise HostError(
            f"No token can be kept in {path} ({error.strerror}). Set ${VARIABLE}."
        ) from None


def approver_token(cells_token: str) -> str | None:
    """Return the token for answering approval requests, if the user has set one.

    It is never generated, because a program that can read the other token's file could read it too.
    """
    if not (token := os.environ.get(APPROVER_VARIABLE)):
        return None
    token = checked(token, f"${APPROVER_VARIABLE}")
    if token == cells_token:
        raise HostError(f"${APPROVER_VARIABLE} must differ from the token that runs cells.")
    return token


def checked(token: str, place: str) -> str:
    """Return the stripped token. Raises HostError, naming `place`, if it is not valid."""
    token = token.strip()
    if len(token) < _MIN_LENGTH or not all("!" <= character <= "~" for character in token):
        raise HostError(f"{place} must hold {_MIN_LENGTH} or more ASCII characters, and no space.")
    return token
