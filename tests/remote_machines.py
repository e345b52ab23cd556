"""Real far sides on this machine: an sshd, a podman image and a Ray cluster, all of our own."""

import ctypes
import getpass
import importlib.util
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import distribution
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement

from hermes_host.processes import family

COMMAND = {"type": "command", "argv": ["env"], "python": sys.executable}
_PLAIN_ENVIRONMENT = {"PATH": os.environ["PATH"], "HOME": str(Path.home())}


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    return found or pytest.skip(f"{name} is not installed")


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def kill_tree(pid):
    with suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()


@contextmanager
def short_folder():
    """Short enough for the paths of sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def daemon(words, log, **options):
    with log.open("ab") as file:
        process = subprocess.Popen(
            list(map(str, words)),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
            **options,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_tree(process.pid)
        family.signal_groups({process.pid}, 9)
        process.wait()


def bare_packages(folder, *more):
    """Links to ipykernel, msgpack and what they need: nothing of ours, and no dill or psutil."""
    folder.mkdir(parents=True, exist_ok=True)
    wanted, seen = ["ipykernel", "msgpack", *more], {"debugpy", "psutil"}
    while wanted:
        if (found := distribution(wanted.pop())).name in seen:
            continue
        seen.add(found.name)
        needs = map(Requirement, found.requires or [])
        wanted += [r.name for r in needs if not r.marker or r.marker.evaluate({"extra": ""})]
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(found.locate_file(top))
    return folder


class Sshd:
    """On a loopback port, with keys and a client config of its own."""

    def __init__(self, stack):
        sshd, keygen = program("sshd"), program("ssh-keygen")
        if os.geteuid() == 0 and not os.path.isdir("/run/sshd"):
            pytest.skip("as root, sshd needs the folder /run/sshd")
        self.folder = folder = stack.enter_context(short_folder())
        self.temp = folder / "t"
        self.temp.mkdir()
        for name in ("host_key", "user_key"):
            run(keygen, "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user_key.pub\nStrictModes no\nUsePAM no\n"
            f"PasswordAuthentication no\nKbdInteractiveAuthentication no\nMaxStartups 100\n"
            f"SetEnv TMPDIR={self.temp}\n"
        )
        (folder / "known_hosts").write_text(f"far {(folder / 'host_key.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"Host far\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\n"
            f"IdentityFile {folder}/user_key\nIdentitiesOnly yes\nHostKeyAlias far\n"
            f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\n"
        )
        log = folder / "log"
        words = [sshd, "-D", "-e", "-f", folder / "sshd_config"]
        self.process = stack.enter_context(daemon(words, log, env=_PLAIN_ENVIRONMENT))
        wait_until(lambda: "listening" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()
        self.launcher = {
            "type": "ssh",
            "host": "far",
            "python": sys.executable,
            "options": ["-F", str(folder / "ssh_config")],
        }


class Podman:
    """An image of this Python with ipykernel and msgpack, in a store of its own."""

    IMAGE = "localhost/hermes-test"
    # podman's defaults are above the limits of some machines, and then no container starts.
    LIMITS = ("--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024")

    def __init__(self, stack):
        podman, _ = program("podman"), program("runc")
        folder = stack.enter_context(short_folder())
        self.program = folder / "podman"
        self.program.write_text(
            f"#!/bin/sh\nexec {podman} --root {folder}/store --runroot {folder}/run "
            f'--tmpdir {folder}/tmp --runtime runc --events-backend none "$@"\n'
        )
        self.program.chmod(0o755)
        _write_image(folder / "image.tar", bare_packages(folder / "packages", "pip"))
        changes = [f"PATH={sys.base_prefix}/bin:/usr/bin:/bin", "FROM_THE_IMAGE=yes"]
        changes = [word for change in changes for word in ("--change", f"ENV {change}")]
        run(self.program, "import", *changes, folder / "image.tar", self.IMAGE)
        stack.callback(run, self.program, "rmi", "--all", "--force")
        (folder / "image.tar").unlink()
        self.launcher = {
            "type": "container",
            "image": self.IMAGE,
            "runtime": str(self.program),
            "options": ["--pull", "never", *self.LIMITS],
        }

    def containers(self):
        return run(self.program, "ps", "--all", "--quiet").split()


def _write_image(path, packages):
    library = Path(sysconfig.get_path("stdlib"))
    python = Path(os.path.realpath(sys.executable))
    programs = [python, *(Path(program(name)) for name in ("sh", "sleep"))]
    natives = [*library.glob("lib-dynload/*.so"), *packages.glob("zmq/**/*.so")]
    natives += [path for top in packages.glob("*.libs") for path in top.iterdir()]
    listing = subprocess.run(["ldd", *programs, *natives], capture_output=True, text=True).stdout
    shared = {word for word in listing.split() if word[0] == "/" and not word.endswith(":")}
    left_out = {"test", "site-packages", "idlelib", "tkinter", "ensurepip", "third_party"}

    def keep(entry):
        name = os.path.basename(entry.name)
        is_spare = name in left_out or name.startswith("config-3") or ".opt-" in name
        return None if is_spare else entry

    with tarfile.open(path, "w", dereference=True) as image:
        for file in {os.path.normpath(file) for file in shared} - set(map(str, natives)):
            image.add(file)
        image.add(python, f"{sys.base_prefix}/bin/python3")
        for file in programs[1:]:
            image.add(file, f"bin/{file.name}")
        image.add(library, filter=keep)
        site = sysconfig.get_path("purelib", vars={"base": sys.base_prefix})
        for package in packages.iterdir():
            image.add(package, f"{site}/{package.name}", filter=keep)
        temp = tarfile.TarInfo("tmp")
        temp.type, temp.mode = tarfile.DIRTYPE, 0o1777
        image.addfile(temp)


class RayCluster:
    """A head and two workers. Ray seeks outside addresses, so it gets a network of loopback alone.

    `enter` moves the calling thread there, and with it the processes that a host then starts.
    """

    ADDRESS = "127.0.0.1:6379"

    def __init__(self, stack):
        if importlib.util.find_spec("ray") is None:
            pytest.skip("Ray is not installed")
        unshare, ip = program("unshare"), program("ip")
        if subprocess.run([unshare, "--net", "true"], capture_output=True).returncode:
            pytest.skip("making a network namespace needs root")
        self._stack = stack
        self.folder = stack.enter_context(short_folder())
        log = self.folder / "holder.log"
        script = f"{ip} link set lo up && echo ready && exec sleep infinity"
        self._holder = stack.enter_context(daemon([unshare, "--net", "sh", "-c", script], log))
        wait_until(lambda: "ready" in log.read_text())
        self.environment = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": str(self.folder),
        }
        self._start("head", "--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false")
        self.workers = {name: self.add_worker(name) for name in ("a", "b")}
        self.launcher = {"type": "ray", "address": self.ADDRESS}

    def add_worker(self, name):
        resources = json.dumps({f"node_{name}": 100})
        words = [f"--address={self.ADDRESS}", "--num-cpus=2", f"--resources={resources}"]
        return self._start(name, *words, f"--memory={4 * 2**30}")

    def _start(self, name, *options):
        log = self.folder / f"{name}-{time.monotonic_ns()}.log"
        words = [Path(sys.executable).with_name("ray"), "start", "--block", *options]
        words += ["--node-ip-address=127.0.0.1", "--disable-usage-stats"]
        words += ["--object-store-memory=80000000", "--min-worker-port=0", "--max-worker-port=0"]
        words += ["--dashboard-agent-listen-port=0"]
        env = {**_PLAIN_ENVIRONMENT, **self.environment, "TMPDIR": str(self.folder)}
        env |= {"NODE_NAME": name, "PYTHONUNBUFFERED": "1", "RAY_enable_worker_prestart": "0"}
        with self.enter():
            process = self._stack.enter_context(daemon(words, log, env=env, cwd=self.folder))
        wait_until(lambda: "runtime started" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    @contextmanager
    def enter(self):
        def join(file):
            assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0

        with (
            open("/proc/thread-self/ns/net") as ours,
            open(f"/proc/{self._holder.pid}/ns/net") as theirs,
            pytest.MonkeyPatch.context() as patch,
        ):
            join(theirs)
            try:
                assert [name for _, name in socket.if_nameindex()] == ["lo"]
                for name, value in self.environment.items():
                    patch.setenv(name, value)
                yield
            finally:
                join(ours)


def started(kind):
    """The body of a fixture."""
    with ExitStack() as stack:
        yield kind(stack)
