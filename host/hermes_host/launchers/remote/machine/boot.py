"""The first code to run on the remote machine. It unpacks the relay and runs it.

The host sends this file as one line, then the launch settings as a line of JSON, then a zip
archive. This file must compile on any Python 3, so that it can report a version that is too old.
"""

import sys

# This comes before any other import, since a cell may have left a `json.py` in the working folder.
sys.path[:] = [entry for entry in sys.path if entry]

# A Unix socket's path may take about 100 bytes, and ours add up to 60 to this.
_MAX_TEMP_BYTES = 40


def _private_base() -> str:
    import os
    import stat
    import tempfile

    temp = os.path.realpath(tempfile.gettempdir())
    if len(os.fsencode(temp)) > _MAX_TEMP_BYTES:
        temp = os.path.realpath("/tmp")
    base = os.path.join(temp, "hermes-kernel-" + str(os.geteuid()))
    os.makedirs(base, 0o700, exist_ok=True)
    found = os.lstat(base)
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        sys.exit(base + " is not this user's private folder. Remove it, or set TMPDIR there.")
    return base


def _boot() -> None:
    if sys.version_info[:2] < (3, 11):  # noqa: UP036
        found = sys.executable + " is Python " + sys.version.split()[0]
        sys.exit(found + ", and 3.11 or newer is needed. Name one in launcher.python.")

    import io
    import json
    import shutil
    import tempfile
    import zipfile

    launch_settings = json.loads(sys.stdin.buffer.readline())
    archive = io.BytesIO(sys.stdin.buffer.read(launch_settings["archive_bytes"]))
    folder = tempfile.mkdtemp(prefix="relay-", dir=_private_base())
    try:
        zipfile.ZipFile(archive).extractall(folder)
        sys.path[:0] = [folder + "/host", folder + "/kernel"]
        from hermes_host.launchers.remote.machine.main import main

        main(launch_settings, folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _boot()
