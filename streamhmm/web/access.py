"""Who may ask: the Host header, and the token."""

import hmac
import ipaddress
import socket
from base64 import b64decode
from urllib.parse import urlsplit

from aiohttp import hdrs, web

from streamhmm.config.service import ServiceConfig


def _name_in(host: str) -> str:
    try:
        return (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _offered_token(authorization: str) -> bytes:
    """A bearer token, or the password that a browser asks for, under any user name."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode(errors="surrogateescape")
    try:
        return b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


class Access:
    def __init__(self, config: ServiceConfig, loopback: bool) -> None:
        self._loopback = loopback
        self._token = config.http_token.get_secret_value().encode() if config.http_token else b""
        machine = socket.gethostname()
        names = ("localhost", machine, f"{machine}.local", str(config.http), *config.http_hosts)
        self._names = {_name_in(name) for name in names} - {""}

    @property
    def is_page_off(self) -> bool:
        return not self._loopback and not self._token

    def check_probe(self, request: web.Request) -> None:
        """Once metrics and health are on a network, a monitor may use any name for them."""
        if self._loopback:
            self._check_host(request)

    def check_page(self, request: web.Request) -> None:
        self._check_host(request)
        if self.is_page_off:
            raise web.HTTPForbidden(
                text="Other machines can reach this address, so the page needs a token."
                " Set service.http_token, and restart.\n"
            )
        offered = _offered_token(request.headers.get(hdrs.AUTHORIZATION, ""))
        if self._token and not hmac.compare_digest(offered, self._token):
            raise web.HTTPUnauthorized(
                text="Give service.http_token as the password, with any user name.\n",
                headers={hdrs.WWW_AUTHENTICATE: 'Basic realm="streamhmm", charset="UTF-8"'},
            )

    def _check_host(self, request: web.Request) -> None:
        # A web site can point a name of its own at us, and so read us through a visitor's browser.
        name = _name_in(request.headers.get(hdrs.HOST, "localhost"))
        if name not in self._names and not self._may_be_our_address(name):
            raise web.HTTPForbidden(
                text="This host name is not one of ours. To allow it, list it in"
                " service.http_hosts.\n"
            )

    def _may_be_our_address(self, name: str) -> bool:
        """On loopback, any other address has come through a proxy that nobody told us of."""
        try:
            return ipaddress.ip_address(name).is_loopback or not self._loopback
        except ValueError:
            return False
