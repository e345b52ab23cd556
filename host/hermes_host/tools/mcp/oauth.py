"""OAuth for one server, through the SDK. Only `log_in` involves a person or a browser."""

import hashlib
import json
import shlex
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path

import httpx2
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from hermes_host.config.clients.entries import has_authorization
from hermes_host.config.models import ServerConfig
from hermes_host.errors import HostError
from hermes_host.tools.mcp.http import tls_context, tls_failure
from hermes_host.tools.mcp.proxies import proxy_options

# This is the version of the folder's layout. The SDK versions each record inside by itself.
_LAYOUT = "v1"
_GATED_METHODS = ("tools/call", "resources/", "prompts/")

OnTokens = Callable[[list[str | None]], None]


class TokenRejected(OAuthError):
    """The server turned a call away unread, because its token is no longer good."""

    def __init__(self, *, already_renewed: bool) -> None:
        super().__init__()
        self.already_renewed = already_renewed


class Account:
    """The login for one configured server. No server with another name or URL gets its tokens."""

    def __init__(
        self, name: str, config: ServerConfig, state_dir: Path, on_tokens: OnTokens | None = None
    ) -> None:
        self._on_tokens = on_tokens or (lambda _: None)
        self._name = name
        self._config = config
        key = hashlib.sha256(json.dumps([name, config.url]).encode()).hexdigest()[:32]
        self._root = state_dir / "oauth"
        self._folder = self._root / _LAYOUT / key

    @property
    def is_possible(self) -> bool:
        config, has_header = self._config, has_authorization(self._config)
        return bool(config.url) and (config.auth == "oauth" or not (config.auth or has_header))

    @property
    def command(self) -> str:
        return f"`hermes-kernel login {shlex.quote(self._name)}`"

    def auth(self) -> httpx2.Auth | None:
        """Return what adds tokens to requests, or None if the server does not use OAuth.

        Other clients' config files do not say which servers use OAuth, so a stored login is enough.
        """
        if self.is_possible and (self._config.auth == "oauth" or self._folder.is_dir()):
            return _Bearer(self._user(), self._on_tokens)
        return None

    async def log_in(self, confirm_issuer: Callable[[str], None]) -> None:
        """Log in through the user's browser. Raises HostError.

        `confirm_issuer` is called before an issuer that the config does not name gets the client's
        secret, and raises to prevent that.
        """
        settings = self._config.oauth
        try:
            challenge = await self._challenge()
            issuer = settings.issuer
            if settings.client_id and not issuer:
                issuer = (await self._user().discover()).authorization_server.issuer
                if settings.client_secret:
                    confirm_issuer(issuer)
            await authorize_in_browser(self._user(issuer), challenge)
        except OAuthError as error:
            raise HostError(self.explain(error)) from None
        except httpx2.HTTPError as error:
            why = tls_failure(error) or f"it cannot be reached ({type(error).__name__})"
            raise HostError(why) from None

    def explain(self, error: OAuthError) -> str:
        """Return a clause with the cause and the cure. The SDK's messages hold no token."""
        key = f"mcp_servers.{self._name}.oauth"
        if isinstance(error, PreRegistrationRequiredError):
            return (
                f"{error.issuer} does not register clients by itself; register one there, and "
                f"set {key}.client_id and {key}.redirect_uri"
            )
        if error.reason == "insufficient_scope":
            challenge = getattr(error, "challenge", None)
            scopes = " ".join(challenge.scopes) if challenge else ""
            return f"it needs more scopes; add {scopes!r} to {key}.scope and run {self.command}"
        if isinstance(error, AuthorizationRequiredError):
            return f"it needs a login; the user can run {self.command}, with the same config"
        cause = f": {error.__cause__}" if isinstance(error.__cause__, HostError) else ""
        return f"OAuth failed: {error}{cause}"

    def _user(self, issuer: str | None = None) -> UserAuth:
        try:
            for folder in (self._root, self._folder.parent, self._folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                folder.chmod(0o700)
        except OSError as error:
            raise HostError(
                f"its tokens cannot be kept in {self._root} ({error.strerror}); "
                "set code_execution.state_dir to a writable folder"
            ) from None
        url, verify = str(self._config.url), tls_context(self._config)
        store = FileOAuthStore(self._folder, encryption_key=None)

        async def settings(_: AuthContext) -> ServerSettings:
            known = issuer or self._config.oauth.issuer
            # With no issuer in the config, use the one that the stored login came from.
            if self._config.oauth.client_id and not known:
                tokens = await OAuthApp("", store=store).auth(url, user_id="local").get_tokens()
                known = tokens.authorization_server.issuer if tokens else None
            return self._settings(known)

        app = OAuthApp(
            "hermes-kernel",
            store=store,
            server_settings=settings,
            http_client_factory=lambda: httpx2.AsyncClient(verify=verify, **proxy_options(None)),
        )
        return app.auth(url, user_id="local")

    def _settings(self, issuer: str | None) -> ServerSettings:
        given, client = self._config.oauth, None
        try:
            if given.client_id and issuer:
                client = RegisteredClient(
                    issuer=issuer, client_id=given.client_id, client_secret=given.client_secret
                )
            return ServerSettings(
                client=client,
                issuer=issuer,
                scopes=given.scope,
                redirect_uri=given.redirect_uri,
                allow_fixed_redirect_uri=given.redirect_uri is not None,
            )
        except ValueError:
            raise HostError(f"check the values under mcp_servers.{self._name}.oauth") from None

    async def _challenge(self) -> Challenge | None:
        """Provoke a challenge, since some servers name their authorisation server only in one."""
        config, url = self._config, str(self._config.url)
        is_sse = config.transport == "sse" or (not config.transport and "/sse" in url)
        async with (
            httpx2.AsyncClient(
                verify=tls_context(config), timeout=config.connect_timeout, **proxy_options(url)
            ) as http,
            http.stream(
                "GET" if is_sse else "POST",
                url,
                headers={**config.headers, "Accept": "application/json, text/event-stream"},
                json=None if is_sse else {"jsonrpc": "2.0", "id": 0, "method": "ping"},
            ) as response,
        ):
            return Challenge.from_response(response, url)


class _Bearer(httpx2.Auth):
    """Lets the SDK renew the token for a listing, but never for a call.

    The SDK would hold a call back while it renews, and then send it on an old decision of the
    gate. So a call goes out at once with the latest token, and fails if that is rejected.
    """

    def __init__(self, user: UserAuth, on_tokens: OnTokens) -> None:
        self._on_tokens = on_tokens
        self._user = user
        self._token: str | None = None
        self._rejected: tuple[str | None, Challenge] | None = None

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if _is_gated(request):
            request.headers.pop("Authorization", None)
            if token := self._token:
                request.headers["Authorization"] = f"Bearer {token}"
            self._check((yield request), token)
            return
        # The token is renewed explicitly, since a server may list its tools without checking it.
        if self._rejected is not None:
            (token, challenge), self._rejected = self._rejected, None
            await self._user.get_access_token(rejected_token=token, challenge=challenge)
        async with aclosing(self._user.async_auth_flow(request)) as flow:
            attempt = await anext(flow)
            while True:
                await self._report_tokens(attempt)
                response = yield attempt
                try:
                    attempt = await flow.asend(response)
                except StopAsyncIteration:
                    break
        self._token = attempt.headers.get("Authorization", "").removeprefix("Bearer ") or None

    async def _report_tokens(self, request: httpx2.Request) -> None:
        """Pass a new token on for redaction before the server has seen it and could echo it."""
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token and token != self._token:
            stored = await self._user.get_tokens()
            self._on_tokens([token, stored.refresh_token if stored else None])

    def _check(self, response: httpx2.Response, token: str | None) -> None:
        if (challenge := Challenge.from_response(response, self._user.server_url)) is None:
            return
        if challenge.insufficient_scope:
            error = AuthorizationRequiredError(reason="insufficient_scope")
            error.challenge = challenge
            raise error
        if token == self._token:
            self._rejected = token, challenge
        raise TokenRejected(already_renewed=token != self._token)


def _is_gated(request: httpx2.Request) -> bool:
    is_message = request.method == "POST"
    return is_message and json.loads(request.content).get("method", "").startswith(_GATED_METHODS)
