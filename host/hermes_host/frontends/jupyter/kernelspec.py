"""Writes kernelspecs, and starts a Jupyter frontend on one."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from hermes_host.errors import HostError

NAME = "hermes"

_STAMP = "HERMES_KERNELSPEC"
_IN_A_PREFIX = "share/jupyter/kernels"

# -P keeps the working folder off sys.path. Jupyter starts us in the notebook's folder, where cells
# can write.
_PYTHON = (sys.executable, "-P", "-m")


class Stamp(NamedTuple):
    """Says which kernelspec started a process, and when that kernelspec was written.

    It is kept in the kernelspec's environment. Jupyter restarts a kernel without reading its
    kernelspec again, so the kernel compares stamps to notice a later `install`.
    """

    name: str
    written_at: int
    is_for_lab: bool


def title(name: str) -> str:
    return f"Python ({name})"


def kernelspec(title: str, options: Sequence[str], *operands: str) -> dict[str, Any]:
    """Return a kernelspec that runs `hermes-kernel` with these arguments and a connection file."""
    arguments = [*options, "--connection-file", "{connection_file}"]
    arguments += ["--", *operands] if operands else []
    # Servers that are installed beside us are found even if the environment is not activated.
    programs = os.path.dirname(sys.executable).replace("$", "$$")
    # An attached notebook has no debugger, since a breakpoint would stop the agent's cells too.
    return {
        "argv": [*_PYTHON, "hermes_host", *arguments],
        "display_name": title,
        "language": "python",
        "interrupt_mode": "message",
        "env": {"PATH": f"{programs}{os.pathsep}${{PATH}}"},
        "metadata": {"debugger": options[0] == "kernel", "supported_encryption": ["curve"]},
    }


def stamped(spec: dict[str, Any], name: str, *, is_for_lab: bool) -> dict[str, Any]:
    """Return a copy of the kernelspec with a new `Stamp`."""
    return spec | {"env": spec["env"] | {_STAMP: json.dumps([name, time.time_ns(), is_for_lab])}}


def stamp_in(environment: Mapping[str, str]) -> Stamp | None:
    with suppress(KeyError, ValueError, TypeError):
        return Stamp(*json.loads(environment[_STAMP]))
    return None


def installed_at(name: str, prefix: Path | None = None) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the folder and content of each of our kernelspecs of this name, in Jupyter's order.

    The temporary kernelspec of a running `lab` is left out.
    """
    from jupyter_core.paths import jupyter_path

    for base in [prefix / _IN_A_PREFIX] if prefix else jupyter_path("kernels"):
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            folder = Path(base, name)
            spec = json.loads((folder / "kernel.json").read_bytes())
            stamp = stamp_in(spec.get("env", {}))
            if {"hermes_host", "kernel"} <= {*spec["argv"]} and not (stamp and stamp.is_for_lab):
                yield folder, spec


def replace_at(folder: Path, spec: dict[str, Any]) -> Path:
    """Overwrite the kernelspec in `folder`. Raises HostError."""
    try:
        return _write(folder, spec)
    except OSError as error:
        raise HostError(f"The kernelspec cannot be changed: {error}. Give --user.") from None


def installed(name: str) -> dict[str, Any] | None:
    """Return the kernelspec that Jupyter would use for this name, if there is one."""
    from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel

    try:
        return KernelSpecManager().get_kernel_spec(name).to_dict()
    except NoSuchKernel:
        return None
    except (OSError, ValueError) as error:
        raise HostError(
            f"The kernelspec {name} cannot be read: {error}. Install it again."
        ) from None


def install(spec: dict[str, Any], name: str, prefix: Path | None) -> Path:
    """Install a kernelspec under `prefix`, or else for this user, and return its folder."""
    from jupyter_client.kernelspec import KernelSpecManager

    manager = KernelSpecManager()
    base = prefix.absolute() / _IN_A_PREFIX if prefix else Path(manager.user_kernel_dir)
    try:
        # Jupyter would remove the old one first, and so lose it if the disk is full.
        if base.is_dir() and name in os.listdir(base):
            return _write(base / name, spec)
        with tempfile.TemporaryDirectory() as draft:
            folder = _write(Path(draft, "spec"), spec)
            place = {"prefix": str(prefix)} if prefix else {"user": True}
            return Path(manager.install_kernel_spec(str(folder), name, **place))
    except (OSError, ValueError) as error:
        raise HostError(f"The kernelspec cannot be installed: {error}") from None


def run_frontend(module: str, arguments: Sequence[str], spec: dict[str, Any], name: str) -> int:
    """Run JupyterLab or the console with a temporary kernelspec, and return its exit status."""
    from hermes_host.storage.folders import RuntimeFolder

    if find_spec(module) is None:
        raise HostError(
            f"{module} is not installed. Install hermes-kernel with its extra `lab`, as in "
            "pip install '.[lab]'."
        )
    # A kernelspec names a command to run, so it goes in a folder that cells cannot reach.
    runtime = RuntimeFolder()
    try:
        _write(runtime.path / "kernels" / name, spec)
        search_path = filter(None, [str(runtime.path), os.environ.get("JUPYTER_PATH")])
        environment = {**os.environ, "JUPYTER_PATH": os.pathsep.join(search_path)}
        with subprocess.Popen([*_PYTHON, module, *arguments], env=environment) as frontend:
            # The terminal sends Ctrl-C to the frontend too, which decides what to do about it.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            for number in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda *_: frontend.terminate())
        return frontend.returncode if frontend.returncode >= 0 else 128 - frontend.returncode
    finally:
        runtime.close()


def run_lab(arguments: Sequence[str], spec: dict[str, Any], name: str) -> int:
    default = f"--MappingKernelManager.default_kernel_name={name}"
    return run_frontend("jupyterlab", [default, *arguments], spec, name)


def run_console(arguments: Sequence[str], spec: dict[str, Any], name: str) -> int:
    return run_frontend("jupyter_console", [f"--kernel={name}", *arguments], spec, name)


def _write(folder: Path, spec: dict[str, Any]) -> Path:
    from hermes_host.storage.user_files import write_whole

    write_whole(folder / "kernel.json", json.dumps(spec, indent=1).encode() + b"\n")
    return folder
