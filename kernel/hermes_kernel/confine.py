"""Permanently restricts its own process, and then executes another program in it.

Run as `python -I -S confine.py COMMAND...`, so that only the standard library runs before the
limits hold. That is also why Landlock, seccomp and mounts are called through ctypes.

The limits and the command's environment come first on stdin, as a length and then JSON. An
environment given any earlier, with LD_PRELOAD in it, would act outside the sandbox.
"""

import ctypes
import errno
import json
import os
import resource
import signal
import stat
import struct
import sys
from typing import Any

LENGTH_BYTES = 4
NICENESS, OOM_SCORE = 5, 500
PROXY = ("127.0.0.1", 3128)

# The versions of Landlock that first enforce each of these.
REFER_ABI, TRUNCATE_ABI, DEVICE_ABI, SCOPE_ABI, UNIX_SOCKET_ABI = 2, 3, 5, 6, 9

# From linux/landlock.h.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_FILE = 1, 2, 4, 8, 32
_MAKE_CHAR, _MAKE_REG, _MAKE_BLOCK = 1 << 6, 1 << 8, 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
_RIGHTS = {
    "read": _EXECUTE | _READ_FILE | _READ_DIR,
    "list": _READ_DIR,
    "write": (_RESOLVE_UNIX - 1) & ~(_MAKE_CHAR | _MAKE_BLOCK),
    "devices": _READ_FILE | _WRITE_FILE | _TRUNCATE,
    "shared_memory": _READ_FILE | _WRITE_FILE | _TRUNCATE | _MAKE_REG | _REMOVE_FILE,
}

# By machine: its audit number, socket, prlimit64, and the calls that are simply refused, which are
# the three for key rings and io_uring_setup (a ring can make sockets).
SYSTEM_CALLS = {
    "x86_64": (0xC000003E, 41, 302, (248, 249, 250, 425)),
    "aarch64": (0xC00000B7, 198, 261, (217, 218, 219, 425)),
}
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_SET_SECCOMP, _SET_NO_NEW_PRIVS = 22, 38

# From linux/sched.h, linux/mount.h and linux/fcntl.h.
_NEW_MOUNT_AND_USER_NAMESPACES = 0x20000 | 0x10000000
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_CLONE, _FROM_A_DESCRIPTOR, _EMPTY_PATH, _RECURSIVE = 1, 4, 0x1000, 0x8000
_READ_ONLY, _NO_DEVICES = 1, 4

_libc = ctypes.CDLL(None, use_errno=True)


def encode_settings(environment: dict[str, str], limits: dict[str, Any], cwd: str) -> bytes:
    """Return what the host must write to this program's stdin."""
    body = json.dumps({"environment": environment, "limits": limits, "cwd": cwd}).encode()
    return len(body).to_bytes(LENGTH_BYTES) + body


def landlock_abi() -> int:
    """Return the version of Landlock that this machine has, or 0 if it has none."""
    if sys.platform != "linux":
        return 0
    return max(int(_libc.syscall(*map(ctypes.c_long, (_CREATE_RULESET, 0, 0, 1)))), 0)


def main(command: list[str]) -> None:
    settings = json.loads(_read_exactly(int.from_bytes(_read_exactly(LENGTH_BYTES))))
    limits = settings["limits"]
    if os.getpgrp() != os.getpid():
        # With its own group, an interrupt reaches the command's children and nothing else.
        os.setpgid(0, 0)
    if limits["memory"] is not None:
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        size = min(limits["memory"], sys.maxsize if ceiling == resource.RLIM_INFINITY else ceiling)
        try:
            resource.setrlimit(resource.RLIMIT_DATA, (size, size))
        except (ValueError, OSError):
            if sys.platform != "darwin":  # On macOS the host warns that the limit may not hold.
                raise
    _lower_priority()
    if limits.get("mounts"):
        _enter_namespaces()
        _mount(limits["mounts"])
    os.chdir(settings["cwd"])
    if limits.get("proxy") is not None:
        _hand_over_a_listener(limits["proxy"])
    if "network" in limits:
        _drop_privileges()
        _apply_landlock(limits["abi"], limits.get("files"), limits["sockets"])
        _filter_system_calls(network=limits["network"])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores these, which a shell would inherit.
    os.execve(command[0], command, settings["environment"])


def _lower_priority() -> None:
    """Lower this process's priority for CPU and memory below that of the host and the desktop."""
    os.nice(NICENESS)
    # Linux schedules each process session as an autogroup, whose share `nice` does not lower.
    for name, value in (("oom_score_adj", OOM_SCORE), ("autogroup", NICENESS)):
        try:
            with open(f"/proc/self/{name}", "r+") as file:
                if name == "autogroup" or int(file.read()) < value:
                    file.write(str(value))
        except OSError:
            pass


def _hand_over_a_listener(channel: int) -> None:
    """Open the proxy's port in this network namespace, and send the socket to the host."""
    import socket

    with socket.socket(fileno=channel) as host, socket.create_server(PROXY, backlog=1024) as own:
        socket.send_fds(host, [b"."], [own.fileno()])


def _read_exactly(size: int) -> bytes:
    """Read from stdin without a buffer, because what follows is for the command."""
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit("The host has gone.")
    return data


def _call(function: Any, *arguments: int | bytes) -> int:
    result = int(function(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _enter_namespaces() -> None:
    """Gives this process mounts of its own, under the same user and group."""
    user, group = os.geteuid(), os.getegid()
    _call(_libc.unshare, _NEW_MOUNT_AND_USER_NAMESPACES)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, content in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(content)


def _mount(rules: dict[str, str]) -> None:
    """Give each path the access `none`, `read` or `write`. Landlock then forbids new mounts."""
    # All are copied first, since a mount may cover the paths that follow it.
    copies = {path: _copy_of_mounts(path) for path, access in rules.items() if access != "none"}
    folders = set(filter(os.path.isdir, rules))
    covered = []
    for path, access in rules.items():
        if not os.path.exists(path):  # It lies in a folder that has been covered.
            os.makedirs(path if path in folders else os.path.dirname(path), exist_ok=True)
            if path not in folders:
                os.mknod(path)
        if access == "none" and path in folders:
            _call(_libc.mount, b"tmpfs", os.fsencode(path), b"tmpfs", 0, 0)
            covered.append(path)
        elif access == "none":
            _attach(_copy_of_mounts(os.devnull), path)
            _restrict_mount(path, _READ_ONLY | _NO_DEVICES, 0)  # Now it cannot be opened.
        else:
            _attach(copies[path], path)
            if access == "read":
                _restrict_mount(path, _READ_ONLY, _RECURSIVE)
    for path in covered:
        _restrict_mount(path, _READ_ONLY, 0)


def _copy_of_mounts(path: str) -> int:
    """A descriptor for a mount of this path, with those below it, that is not yet attached."""
    place = os.open(path, os.O_PATH)
    if os.readlink(f"/proc/self/fd/{place}") != path:
        raise OSError(errno.ELOOP, "It has become a link", path)
    copy = _call(_libc.syscall, _OPEN_TREE, place, b"", _CLONE | _EMPTY_PATH | _RECURSIVE)
    os.close(place)
    return copy


def _attach(copy: int, path: str) -> None:
    if path != "/":  # A process would go on seeing its old root, so that one is changed in place.
        _call(_libc.syscall, _MOVE_MOUNT, copy, b"", -1, os.fsencode(path), _FROM_A_DESCRIPTOR)
    os.close(copy)


def _restrict_mount(path: str, attributes: int, flags: int) -> None:
    change = struct.pack("QQQQ", attributes, 0, 0, 0)
    _call(_libc.syscall, _MOUNT_SETATTR, -1, os.fsencode(path), flags, change, len(change))


def _drop_privileges() -> None:
    # Without this flag, root would regain its capabilities at exec.
    _call(_libc.prctl, _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call(_libc.capset, struct.pack("Ii", 0x20080522, 0), bytes(24))


def _apply_landlock(abi: int, files: dict[str, list[str]] | None, sockets: list[str]) -> None:
    """Restrict files, sockets and signals, as far as this version of Landlock can.

    `files` is None if mounts already confine the files.
    """
    handled = 0 if files is None else _REFER - 1
    for right, since in ((_REFER, REFER_ABI), (_TRUNCATE, TRUNCATE_ABI), (_IOCTL_DEV, DEVICE_ABI)):
        if files is not None and abi >= since:
            handled |= right
    if abi >= UNIX_SOCKET_ABI:
        handled |= _RESOLVE_UNIX | _REFER
    scope = _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if abi >= SCOPE_ABI else 0
    if not (handled or scope):
        return
    attributes = struct.pack("QQQ", handled, 0, scope)
    ruleset = _call(_libc.syscall, _CREATE_RULESET, attributes, len(attributes), 0)
    rules = [(path, _RIGHTS[kind]) for kind, paths in (files or {}).items() for path in paths]
    rules += [(path, _RESOLVE_UNIX) for path in sockets]
    if files is None:
        # Every ruleset forbids moving a file between folders, unless a rule allows it.
        rules.append(("/", _REFER))
    for path, rights in rules:
        _allow(ruleset, path, rights & handled)
    _call(_libc.syscall, _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return
    if os.readlink(f"/proc/self/fd/{descriptor}") != path:
        rights = 0  # The host has resolved the path, so a link in it now was put there since.
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        rights &= _FILE_RIGHTS
    if rights:
        _call(_libc.syscall, _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
    os.close(descriptor)


def _filter_system_calls(*, network: bool) -> None:
    """Install a seccomp filter, since Landlock's network rules leave out most protocols."""
    if (numbers := SYSTEM_CALLS.get(os.uname().machine)) is None:
        return
    machine, socket, prlimit, refused = numbers
    families = [_AF_UNIX, _AF_NETLINK, *([_AF_INET, _AF_INET6] if network else [])]

    # The filter is classic BPF: 0x20 loads, 0x15 jumps if equal, 0x35 jumps if at least, and
    # 0x06 returns.
    def step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
        return struct.pack("HBBI", code, if_true, if_false, value)

    def when(value: int, *steps: bytes) -> list[bytes]:
        return [step(0x15, value, 0, len(steps)), *steps]

    def fail(number: int) -> bytes:
        return step(0x06, 0x50000 | number)

    allow = step(0x06, 0x7FFF0000)
    load_number, load_machine, load_first_argument = (step(0x20, at) for at in (0, 4, 16))
    program = [
        # Another architecture's calls, and x32's, have other numbers.
        *(load_machine, step(0x15, machine, 1, 0), fail(errno.ENOSYS)),
        *(load_number, step(0x35, 0x40000000, 0, 1), fail(errno.ENOSYS)),
        *(part for number in refused for part in when(number, fail(errno.ENOSYS))),
        # A process may set only its own limits, since lowering the host's could kill the host.
        *when(prlimit, load_first_argument, *when(0, allow), fail(errno.EPERM)),
        *when(
            socket,
            load_first_argument,
            *(part for family in families for part in when(family, allow)),
            fail(errno.ENETUNREACH),
        ),
        allow,
    ]
    code = ctypes.create_string_buffer(b"".join(program))
    _call(_libc.prctl, _SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (OSError, ValueError) as error:
        sys.exit(f"{type(error).__name__}: {error}")
