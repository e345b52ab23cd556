"""Passes the host's proxy, certificate and package index settings on to servers."""

import os
import re
from collections.abc import Collection
from typing import Any
from urllib.parse import urlsplit

from hermes_host.config.hosts import is_loopback

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PROXY = re.compile(r"(HTTPS?|ALL)_PROXY")
_PASSED_ON = re.compile(
    r"(HTTPS?|ALL|NO)_PROXY|(NIX_)?SSL_CERT_(FILE|DIR)|(REQUESTS|CURL|AWS)_CA_BUNDLE"
    r"|GIT_SSL_CA(INFO|PATH)|NODE_(EXTRA_CA_CERTS|USE_SYSTEM_CA|USE_ENV_PROXY)|DENO_CERT"
    r"|COREPACK_NPM_REGISTRY"
    r"|PIP_((EXTRA_)?INDEX_URL|NO_INDEX|FIND_LINKS|TRUSTED_HOST|PROXY|CERT|CONFIG_FILE)"
    r"|UV_((DEFAULT_)?INDEX|(EXTRA_)?INDEX_URL|INDEX_STRATEGY|FIND_LINKS|INSECURE_HOST|NATIVE_TLS"
    r"|SYSTEM_CERTS|CONFIG_FILE|PYTHON_INSTALL_MIRROR)"
    r"|NPM_CONFIG_((@.+:)?REGISTRY|(HTTPS_|NO_?)?PROXY|CA(FILE)?|STRICT_SSL|USERCONFIG)"
)
# A proxy may be written with no scheme.
_LOGIN = re.compile(r"(?<=://)[^/\s]*@|^[^/\s]*@(?!.*://)")


def network_variables(
    *, is_trusted: bool, but: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """Return the variables for a stdio server, and the names of those whose login was removed.

    An untrusted server gets no logins. `but` has the names that the server's config sets itself, in
    upper or lower case.
    """
    own = {name.upper() for name in but}
    given = {
        name: value
        for name, value in os.environ.items()
        if _PASSED_ON.fullmatch(name.upper()) and name.upper() not in own
    }
    passed = given if is_trusted else {name: _LOGIN.sub("", text) for name, text in given.items()}
    logins_removed = sorted(name for name in given if passed[name] != given[name])
    if any(_PROXY.fullmatch(name.upper()) for name in passed) and "NO_PROXY" not in own:
        for name, twin in (("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")):
            direct = passed.get(name, os.environ.get(twin, ""))
            if direct != "*":
                direct = ",".join(dict.fromkeys(filter(None, [*direct.split(","), *_LOOPBACK])))
            passed[name] = direct
    return passed, logins_removed


def proxy_options(url: str | None) -> dict[str, Any]:
    """Return the options with which an HTTP client bypasses the proxy where it should.

    `url` is where the client goes, or None if it may go anywhere.
    """
    # This is imported late, because the start of a stdio server waits for this module.
    from urllib.request import proxy_bypass

    host = urlsplit(url or "").hostname
    if host and (is_loopback(host) or proxy_bypass(host)):
        return {"trust_env": False}
    names = (f"[{name}]" if ":" in name else name for name in _LOOPBACK)
    return {"mounts": {f"all://{name}": None for name in names}}
