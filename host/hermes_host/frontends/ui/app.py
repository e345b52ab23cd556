"""Serves the page on loopback."""

import secrets
import threading
import webbrowser
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.resources import files
from pathlib import Path
from string import Template

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from hermes_host.frontends.live_hosts import LiveInbox
from hermes_host.frontends.ui.api import PageApi
from hermes_host.serving.http import server
from hermes_host.serving.http.guard import Guard
from hermes_host.storage.folders import RuntimeFolder

_ADDRESS = "127.0.0.1"
_SCRIPTS = ("common", "clicks", "arguments", "requests", "remembered", "history", "start")


async def serve_page(
    config: Path | None, port: int, announce: Callable[[str], None], *, opens_browser: bool
) -> int:
    """Serve the page until cancelled, and give its address to `announce`. Raises HostError."""
    token = secrets.token_urlsafe(32)
    routes = [Route("/", _page), *PageApi(LiveInbox(config)).routes()]
    with server.listen(_ADDRESS, port) as listener, closing(RuntimeFolder()) as private:
        url = f"http://{_ADDRESS}:{listener.getsockname()[1]}/?token={token}"
        announce(url)
        if opens_browser:
            # Every process can read a browser's command line, so the token is passed in a file that
            # no cell can read.
            opener = private.path / "open.html"
            opener.write_text(f'<meta http-equiv="refresh" content="0; url={url}">')
            threading.Thread(target=webbrowser.open, args=[opener.as_uri()], daemon=True).start()
        guard = partial(Guard, token=token, address=_ADDRESS, more_names=(), page="/")
        await server.serve(listener, routes, guard)
    return 0


async def _page(_: Request) -> Response:
    """Return the page, with its style and script inlined.

    The token stays in the address. A browser would also send a cookie to a server that a cell runs
    on another port.
    """
    folder = files(__package__)
    html, style = ((folder / name).read_text("utf-8") for name in ("page.html", "page.css"))
    script = "\n".join((folder / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    nonce = secrets.token_hex(16)
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"}
    page = Template(html).substitute(style=style, script=script, nonce=nonce)
    return HTMLResponse(page, headers=headers | {"Cache-Control": "no-store"})
