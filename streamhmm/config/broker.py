"""The `[broker]` table."""

import ipaddress
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import SplitResult, unquote, urlsplit

from pydantic import BeforeValidator, ConfigDict, Field, SecretStr, field_validator, model_validator

from streamhmm.errors import InputError
from streamhmm.schema import Period, Section, fold

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
_LONGEST_KEEPALIVE = 65535
_LONGEST_NAME = 4096


class BrokerConfig(Section):
    """A login written in `url` is moved to `username` and `password`. Log only `address`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    # A WebSocket's query may hold a token.
    url: str = Field("mqtt://127.0.0.1:1883", repr=False)
    embedded: bool = False
    protocol: Annotated[
        Literal["auto", "5", "3.1.1"],
        BeforeValidator(lambda given: fold(str(given).removesuffix(".0"))),
    ] = "auto"
    client_id: str = Field("streamhmm", min_length=1, max_length=_LONGEST_NAME)
    username: str | None = Field(None, max_length=_LONGEST_NAME)
    password: SecretStr | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    keepalive: Period = 15.0

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def port(self) -> int:
        parts = urlsplit(self.url)
        return parts.port or _DEFAULT_PORTS[parts.scheme]

    @property
    def tls(self) -> bool:
        return urlsplit(self.url).scheme in ("mqtts", "wss")

    @property
    def websocket_path(self) -> str | None:
        """The path and query to ask for, or None for plain MQTT."""
        parts = urlsplit(self.url)
        if parts.scheme not in ("ws", "wss"):
            return None
        return (parts.path or "/mqtt") + (f"?{parts.query}" if parts.query else "")

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def address(self) -> str:
        """Where the broker is, with nothing secret in it."""
        return f"{urlsplit(self.url).scheme}://{self.host_and_port}"

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @model_validator(mode="before")
    @classmethod
    def _take_login_from_url(cls, table: Any) -> Any:
        if not isinstance(table, dict) or not isinstance(table.get("url"), str):
            return table
        parts = _checked_url(table["url"])
        login = {"username": parts.username, "password": parts.password}
        given = {key: unquote(value) for key, value in login.items() if value}
        for key in given:
            if table.get(key) is not None:
                raise InputError(f"{key} is also given in url; keep one of them")
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        return {**table, **given, "url": bare.geturl()}

    @field_validator("client_id", "username")
    @classmethod
    def _refuse_control_characters(cls, name: str | None) -> str | None:
        if name and not name.isprintable():
            raise InputError("holds a control character")
        return name

    @field_validator("keepalive")
    @classmethod
    def _refuse_what_mqtt_cannot_say(cls, seconds: float) -> float:
        if not 1 <= seconds <= _LONGEST_KEEPALIVE:
            raise InputError(f"must be from 1s to {_LONGEST_KEEPALIVE}s")
        return seconds

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        has_password = self.password is not None or self.password_file is not None
        if self.password is not None and self.password_file is not None:
            raise InputError("give password or password_file, not both")
        if has_password and not self.username:
            raise InputError("a password needs a username")
        for key in ("ca_file", "cert_file", "key_file"):
            if getattr(self, key) and not self.tls:
                raise InputError(f"{key} needs a url that starts with mqtts:// or wss://")
        if self.key_file and not self.cert_file:
            raise InputError("key_file needs a cert_file")
        if self.embedded and self.tls:
            raise InputError("the embedded broker has no TLS; use mqtt:// or ws://")
        if self.embedded and self.protocol == "5":
            raise InputError('the embedded broker speaks only protocol "3.1.1"')
        if self.embedded and not self.loopback and not (self.password or self.password_file):
            raise InputError(
                "an embedded broker that other machines can reach needs a username and a password"
            )
        return self


def _checked_url(url: str) -> SplitResult:
    # No message quotes the url: where it is malformed, any part of it may be a password.
    escape = "in a login, write / ? # [ ] as %2F %3F %23 %5B %5D"
    try:
        parts = urlsplit(url.strip())
        port, host = parts.port, (parts.hostname or "").encode("idna")
    except ValueError:
        raise InputError(
            f"url has a malformed host or port; put an IPv6 address in brackets; {escape}"
        ) from None
    if parts.scheme not in _DEFAULT_PORTS:
        raise InputError("url must start with mqtt://, mqtts://, ws:// or wss://")
    if not host or port == 0:
        raise InputError("url needs a host and a port above 0, as in mqtt://127.0.0.1:1883")
    if parts.fragment or "@" in parts.path + parts.query:
        raise InputError(f"url has a # or an @ after its host; {escape}")
    if " " in parts.path + parts.query or b" " in host or not parts.geturl().isprintable():
        raise InputError("url holds a space, or a character that cannot be printed")
    if parts.scheme.startswith("mqtt") and (parts.path.strip("/") or parts.query):
        raise InputError("url has a path, which only ws:// and wss:// take")
    return parts
