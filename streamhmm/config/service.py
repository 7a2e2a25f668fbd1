"""The whole service config, and its `[service]` table."""

from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from streamhmm.config.broker import BrokerConfig
from streamhmm.config.cluster import ClusterConfig
from streamhmm.config.decoder import Count, DecoderConfig
from streamhmm.errors import InputError, quoted
from streamhmm.protocol.topics import check_level
from streamhmm.schema import AnyCase, Period, Section, fold
from streamhmm.settings import DecoderSettings, Settings


def host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port is not None and parts.netloc == address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f'{quoted(address)} should be an address such as "127.0.0.1:9108", or false')


def _checked_http(given: object) -> object:
    if given is False or fold(given) == "false":
        return False
    host_and_port(str(given))
    return given


def _checked_prefix(prefix: str) -> str:
    for level in prefix.split("/"):
        check_level(level)
    return prefix


_Prefix = Annotated[str, AfterValidator(_checked_prefix)]


class ServiceConfig(Section):
    topic_prefix: _Prefix = "streamhmm"
    state_dir: Path = Path("state")
    max_streams: Count = 100_000
    idle_after: Period = 600.0
    http: Annotated[str | Literal[False], BeforeValidator(_checked_http)] = "127.0.0.1:9108"
    http_token: SecretStr | None = None
    http_hosts: list[str] = Field([])
    home_assistant: bool = False
    discovery_prefix: _Prefix = "homeassistant"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"

    def settings(self, decoders: dict[str, DecoderConfig]) -> Settings:
        plain = msgspec.convert(decoders, dict[str, DecoderSettings], from_attributes=True)
        discovery = self.discovery_prefix if self.home_assistant else None
        return Settings(plain, self.topic_prefix, self.max_streams, discovery)


class Config(Section):
    broker: BrokerConfig = Field(default_factory=BrokerConfig)
    service: ServiceConfig = Field(default_factory=ServiceConfig)
    cluster: ClusterConfig | None = None
    decoders: Annotated[
        dict[Annotated[str, AfterValidator(check_level)], DecoderConfig], Field(min_length=1)
    ]

    def settings(self, *only: str) -> Settings:
        """Of these decoders, or else of all."""
        return self.service.settings({name: self.decoders[name] for name in only or self.decoders})
