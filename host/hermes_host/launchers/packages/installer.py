"""Has uv install wheels from the user's package index into a folder.

uv runs outside the sandbox, so that the index's credentials stay there. It is therefore given the
host's interpreter, whichever one the packages are for, and may build nothing.
"""

import asyncio
import configparser
import os
import re
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.packages.requirements import Versions, versions
from hermes_host.launchers.python.facts import Facts, hosts_facts
from hermes_host.launchers.python.interpreters import reach_of_cells
from hermes_host.processes.child import Child
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.paths import trace
from hermes_host.sandbox.process import run_to_the_end
from hermes_host.storage.folders import remove_folder

_SECONDS = 900
_PIN = re.compile(r"^([\w.-]+)==(\S+)", re.MULTILINE)
_SHEBANG = re.compile(rb"#!(/bin/sh\n'''exec'[^\n]*\n' '''|[^\n]*python[^\n]*)\n")

# The kind of setting that each of uv's variables and config keys holds.
_KINDS = {
    **dict.fromkeys(["UV_DEFAULT_INDEX", "UV_INDEX_URL", "index-url"], "default"),
    **dict.fromkeys(["UV_INDEX", "UV_EXTRA_INDEX_URL", "extra-index-url"], "extra"),
    **dict.fromkeys(["UV_FIND_LINKS", "find-links"], "links"),
    "index-strategy": "strategy",
}
_INDEX_VARIABLES = (*filter(str.isupper, _KINDS), "UV_CONFIG_FILE")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
# These variables are meant for the user's own installs, and would misdirect ours.
_LEFT_OUT = (
    *("VIRTUAL_ENV", "UV_PYTHON", "UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE"),
    *("UV_REQUIRE_HASHES", "UV_COMPILE_BYTECODE", "UV_LINK_MODE", "UV_WORKING_DIR", "UV_PROJECT"),
)


class Installer:
    """Runs uv for one interpreter and one index. Each method raises LaunchError."""

    def __init__(
        self, context: LaunchContext, facts: Facts, index_url: str | None, reaper: Reaper
    ) -> None:
        self._context = context
        self._facts = facts
        self._index_url = index_url
        self._reaper = reaper

    async def resolve(
        self,
        wanted: Iterable[str],
        constraints: Iterable[str] = (),
        preferred: Versions | None = None,
    ) -> Versions:
        """Choose a version of each package that is needed, using `preferred` where possible."""
        with tempfile.TemporaryDirectory(dir=self._context.runtime_base) as folder:
            asked, limits, pins = (Path(folder, name) for name in ("asked", "kernel", "pins"))
            asked.write_text("\n".join(wanted))
            limits.write_text("\n".join(constraints))
            pins.write_text("\n".join(_pins(preferred or {})))
            options = ["--constraints", str(limits), "--output-file", str(pins)]
            await self._uv("compile", [*options, "--no-header", "--no-annotate", str(asked)])
            return versions(dict(_PIN.findall(pins.read_text())))

    async def install(self, packages: Versions, folder: Path) -> None:
        """Install exactly these versions into a folder."""
        before = await asyncio.to_thread(lambda: set(folder.glob("*")))
        try:
            if packages:
                await self._uv("install", ["--no-deps", "--target", str(folder), *_pins(packages)])
        except BaseException:
            # uv leaves what it has copied so far, which would pass for an installed package.
            await asyncio.to_thread(_remove_all_but, folder, before)
            raise
        await asyncio.to_thread(_fix_shebangs, folder)

    async def _uv(self, verb: str, words: Sequence[str]) -> None:
        facts, ours = self._facts, hosts_facts()
        theirs, hosts = ("".join(map(str, one.release)) for one in (facts, ours))
        if facts.abi != ours.abi.replace(hosts, theirs, 1):
            raise LaunchError(
                f"Packages cannot be added to this kind of Python ({facts.abi}). "
                "Install them, with ipykernel, msgpack and dill, in its own environment."
            )
        command = [find_uv_bin(), "pip", verb, "--quiet", "--color", "never"]
        command += ["--only-binary", ":all:", "--no-python-downloads"]
        command += ["--python", sys.executable, "--python-version", facts.version]
        command += ["--no-index"] if self._index_url is None and forbids_an_index() else []
        environment = uv_environment(self._context, self._index_url)
        self._context.redactor.learn_variables(environment)
        # uv does not run in the workspace, where it would read a `uv.toml` that a cell wrote.
        start = partial(
            Child, [*command, *words], env=environment, cwd=Path("/"), reaper=self._reaper
        )
        if (outcome := await run_to_the_end(start, _SECONDS)).problem:
            raise LaunchError(
                self._context.redactor.text(f"The install failed: uv {outcome.problem}")
                + "\nOnly wheels are installed, in versions that the kernel itself can run with."
            )


def _pins(packages: Versions) -> list[str]:
    return [f"{name}=={version}" for name, version in packages.items()]


def _remove_all_but(folder: Path, kept: set[Path]) -> None:
    for path in set(folder.glob("*")) - kept:
        remove_folder(path)
        with suppress(OSError):
            path.unlink()


def _fix_shebangs(folder: Path) -> None:
    for script in folder.glob("bin/*"):
        _fix_shebang(script)


def _fix_shebang(script: Path) -> None:
    """Make an installed script run on the cell's Python instead of the host's."""
    if script.is_symlink() or not script.is_file():
        return
    with script.open("rb") as file:
        if (shebang := _SHEBANG.match(file.read(4096))) is None:
            return
    body = script.read_bytes()[shebang.end() :]
    script.unlink()  # It may be a hard link into uv's cache.
    script.write_bytes(b"#!/usr/bin/env python3\n" + body)
    script.chmod(0o755)


def uv_environment(context: LaunchContext, index_url: str | None) -> dict[str, str]:
    """Return the environment in which uv finds the user's package index.

    If `index_url` is given, it is the only index. Otherwise uv's own settings apply, and pip's fill
    in each kind of setting that uv lacks.
    """
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in _LEFT_OUT and not name.startswith("PYTHON")
    }
    # uv may run a `keyring` program, so the PATH must hold no folder that cells can write.
    reach = reach_of_cells(context)
    folders = [folder for folder in os.get_exec_path() if not trace(folder).crosses(reach)]
    environment["PATH"] = os.pathsep.join(folders)
    pip = _pips_settings()
    for key, name in (("cert", "SSL_CERT_FILE"), ("client-cert", "SSL_CLIENT_CERT")):
        if pip.get(key):
            environment.setdefault(name, os.path.expanduser(pip[key]))
    if hosts := " ".join(pip.get("trusted-host", "").split()):
        environment.setdefault("UV_INSECURE_HOST", hosts)
    if proxy := pip.get("proxy"):  # As in pip, this setting overrides the variables.
        environment |= dict.fromkeys(_PROXY_VARIABLES, proxy)
    if index_url is not None:
        rest = {name: value for name, value in environment.items() if name not in _INDEX_VARIABLES}
        return rest | {"UV_DEFAULT_INDEX": index_url, "UV_NO_CONFIG": "1"}
    own = {_KINDS[name] for name in environment.keys() & _KINDS if environment[name]}
    own |= {kind for path in _uv_files() for kind in _kinds_in(path)}
    extra = "" if own & {"default", "extra"} else " ".join(pip.get("extra-index-url", "").split())
    as_uvs = {
        "UV_DEFAULT_INDEX": "" if "default" in own else pip.get("index-url", ""),
        "UV_INDEX": extra,
        "UV_FIND_LINKS": "" if "links" in own else ",".join(pip.get("find-links", "").split()),
        # Search all indexes, as pip does. By default uv stops at the first that has the name.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if extra and "strategy" not in own else "",
    }
    return {name: value for name, value in as_uvs.items() if value} | environment


def forbids_an_index() -> bool:
    """Whether pip is set to `no-index`, which uv accepts only as a command-line option."""
    return _pips_settings().get("no-index", "").lower() in ("1", "true", "yes", "on")


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _uv_files() -> list[Path]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    return [Path("/etc/uv/uv.toml"), _config_home() / "uv/uv.toml"]


def _kinds_in(path: Path) -> set[str]:
    """Return the kinds of setting that a `uv.toml` holds. uv itself reports an invalid file."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        listed = (each for each in document.get("index", []) if not each.get("explicit"))
        kinds = {"default" if each.get("default") else "extra" for each in listed}
        return kinds | {
            _KINDS[key] for key in _KINDS.keys() & {*document, *document.get("pip", {})}
        }
    return set()


def _pips_settings() -> dict[str, str]:
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf"]
    files += [str(Path.home() / ".pip/pip.conf"), str(_config_home() / "pip/pip.conf")]
    if named := os.environ.get("PIP_CONFIG_FILE"):
        files = [] if named == os.devnull else [*files, named]
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):
        parser.read(files)
    found = [
        item for name in ("global", "install") if name in parser for item in parser.items(name)
    ]
    found += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in found}
