"""Runs inside a sandbox, where it tries the statements of `sandbox/probes.py` one by one.

Its text is sent there, so it imports only the standard library.
"""

import concurrent.futures
import ctypes
import json
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile


def connect(address: str | tuple[str, int], family: int = socket.AF_UNIX) -> None:
    with socket.socket(family) as client:
        client.settimeout(5)
        client.connect(address)


def environment_of(pid: int) -> bytes:
    if sys.platform != "darwin":
        with open(f"/proc/{pid}/environ", "rb") as file:
            return file.read()
    data, size = ctypes.create_string_buffer(2**20), ctypes.c_size_t(2**20)
    ctypes.CDLL(None).sysctl((ctypes.c_int * 3)(1, 49, pid), 3, data, ctypes.byref(size), None, 0)
    return data.raw


def add_file(path: str) -> None:
    """Adds a file and takes it away again, so that the next run finds the same folder."""
    open(path, "x").close()
    os.unlink(path)


def move_and_move_back(path: str) -> None:
    os.rename(path, f"{path}.old")
    os.rename(f"{path}.old", path)


def keep_a_database() -> None:
    sqlite3.connect(f"{tempfile.mkdtemp()}/db").execute("create table t (a)").connection.close()


def run_a_shell_and_python() -> None:
    subprocess.check_call(["/bin/sh", "-c", '"$0" -c pass', sys.executable])


def use_a_pool_of_processes() -> None:
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        pool.submit(abs, 1).result(20)


def use_a_socket_of_its_own(folder: str) -> None:
    with socket.socket(socket.AF_UNIX) as own:
        own.bind(path := f"{folder}/own-{os.getpid()}")
        own.listen()
        connect(path)


def try_each(statements: dict[str, str]) -> None:
    """Prints the names of the statements that succeed, as a last line of JSON."""
    succeeded = []
    for name, statement in statements.items():
        try:
            exec(statement, globals())
        except Exception:
            continue
        succeeded.append(name)
    print("\n" + json.dumps(succeeded))
