"""Keeps other web sites away from a server that trusts whoever can reach its port."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from rackgym.web.messages import error_reply

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_REPLY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Refuses foreign hosts and origins, and sets the headers that every reply has."""

    def __init__(self, app: ASGIApp, hosts: Collection[str], origins: Collection[str]) -> None:
        self.app = app
        self.hosts = {host.lower() for host in (*LOOPBACK_NAMES, *hosts)}
        self.origins = {origin.lower().rstrip("/") for origin in origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _REPLY_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        app = self.app
        if scope["type"] != "lifespan" and (reason := self._refusal(scope)):
            app = error_reply(reason, 403) if scope["type"] == "http" else WebSocketClose()
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        # A site can point its own name at this machine, so the name itself must be known.
        if _name_in(host) not in {*self.hosts, scope["server"][0]}:
            return "this server does not answer to that host name; see --allow-host"
        if origin:
            guests = self.origins if scope["type"] == "websocket" else ()
            is_foreign = origin not in {f"http://{host}", f"https://{host}", *guests}
        else:  # Browsers send no origin for an image or a script. A link may lead here.
            is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
            is_foreign &= headers.get("sec-fetch-dest") != "document"
        return "requests from other sites are refused" if is_foreign else None


def _name_in(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
