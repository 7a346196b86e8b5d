"""Who may look: the Host check, logins, and the headers that keep a page to itself."""

import base64
import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from millpond.core.config.serving import Credential, ServeConfig, is_loopback

_HEADERS = {
    # Plotly styles its charts inline. No script runs but our own files.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"(?:\[(?P<address>[\da-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")


class Guard:
    """Stands before every route, and leaves the caller's assets in `request.state.assets`."""

    def __init__(self, app: ASGIApp, config: ServeConfig) -> None:
        self.app = app
        self.config = config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        headers = Headers(scope=scope)
        login = self._login(headers.get("authorization", ""))
        answer = self.app
        if not self._is_our_name(headers.get("host", "")):
            detail = "This server doesn't go by that Host. Add it to `names` under [serve]."
            answer = JSONResponse({"detail": detail}, 400)
        elif self.config.credentials and login is None:
            detail = "Log in with a name and password from [[serve.credentials]]."
            challenge = {"WWW-Authenticate": 'Basic realm="Millpond", charset="UTF-8"'}
            answer = JSONResponse({"detail": detail}, 401, challenge)
        scope.setdefault("state", {})["assets"] = login.assets if login else None
        await answer(scope, receive, send_with_headers)

    def _is_our_name(self, host: str) -> bool:
        """Refuse another site's name, by which its page could reach us through a browser."""
        if not (match := _HOST.fullmatch(host.lower())):
            return False
        name = match["address"] or match["name"]
        if is_loopback(name) or name in map(str.lower, (self.config.host, *self.config.names)):
            return True
        # On a network with no names given, the login protects: no browser sends it to another site.
        return not is_loopback(self.config.host) and not self.config.names

    def _login(self, authorization: str) -> Credential | None:
        scheme, _, encoded = authorization.partition(" ")
        try:
            given = base64.b64decode(encoded) if scheme.lower() == "basic" else b""
        except ValueError:
            return None
        for login in self.config.credentials:
            expected = f"{login.name}:{login.password.get_secret_value()}".encode()
            if hmac.compare_digest(given, expected):
                return login
        return None
