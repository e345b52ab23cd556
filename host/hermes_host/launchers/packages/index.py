"""The environment in which uv finds the user's package index."""

import configparser
import os
import tomllib
from contextlib import suppress
from pathlib import Path

from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.python.interpreters import reach_of_cells
from hermes_host.sandbox.paths import trace

# What each of uv's variables and keys says.
_KINDS = {
    **dict.fromkeys(["UV_DEFAULT_INDEX", "UV_INDEX_URL", "index-url"], "default"),
    **dict.fromkeys(["UV_INDEX", "UV_EXTRA_INDEX_URL", "extra-index-url"], "extra"),
    **dict.fromkeys(["UV_FIND_LINKS", "find-links"], "links"),
    "index-strategy": "strategy",
}
_INDEX_VARIABLES = (*filter(str.isupper, _KINDS), "UV_CONFIG_FILE")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
# These would steer an install that is not the user's own.
_LEFT_OUT = (
    *("VIRTUAL_ENV", "UV_PYTHON", "UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE"),
    *("UV_REQUIRE_HASHES", "UV_COMPILE_BYTECODE", "UV_LINK_MODE", "UV_WORKING_DIR", "UV_PROJECT"),
)


def uv_environment(context: LaunchContext, index_url: str | None) -> dict[str, str]:
    """With `index_url` alone. Else each of uv's settings, or where it has none pip's."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in _LEFT_OUT and not name.startswith("PYTHON")
    }
    # uv may run a `keyring` program.
    reach = reach_of_cells(context)
    folders = [folder for folder in os.get_exec_path() if not trace(folder).crosses(reach)]
    environment["PATH"] = os.pathsep.join(folders)
    pips = _pips_settings()
    for key, name in (("cert", "SSL_CERT_FILE"), ("client-cert", "SSL_CLIENT_CERT")):
        if pips.get(key):
            environment.setdefault(name, os.path.expanduser(pips[key]))
    if hosts := " ".join(pips.get("trusted-host", "").split()):
        environment.setdefault("UV_INSECURE_HOST", hosts)
    if proxy := pips.get("proxy"):  # For pip too, it wins over the variables.
        environment |= dict.fromkeys(_PROXY_VARIABLES, proxy)
    if index_url is not None:
        rest = {name: value for name, value in environment.items() if name not in _INDEX_VARIABLES}
        return rest | {"UV_DEFAULT_INDEX": index_url, "UV_NO_CONFIG": "1"}
    own = {_KINDS[name] for name in environment.keys() & _KINDS if environment[name]}
    own |= {kind for path in _uv_files() for kind in _kinds_in(path)}
    extra = "" if own & {"default", "extra"} else " ".join(pips.get("extra-index-url", "").split())
    as_uvs = {
        "UV_DEFAULT_INDEX": "" if "default" in own else pips.get("index-url", ""),
        "UV_INDEX": extra,
        "UV_FIND_LINKS": "" if "links" in own else ",".join(pips.get("find-links", "").split()),
        # As pip does. By itself, uv stops at the first index that has the name.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if extra and "strategy" not in own else "",
    }
    return {name: value for name, value in as_uvs.items() if value} | environment


def forbids_an_index() -> bool:
    """pip's `no-index`, for which uv has only an option."""
    return _pips_settings().get("no-index", "").lower() in ("1", "true", "yes", "on")


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _uv_files() -> list[Path]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    return [Path("/etc/uv/uv.toml"), _config_home() / "uv/uv.toml"]


def _kinds_in(path: Path) -> set[str]:
    with suppress(OSError, ValueError, TypeError, AttributeError):  # uv says what is wrong.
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
