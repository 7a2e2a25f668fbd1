"""The `[broker]` table."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, SecretStr

from streamhmm.schema import Period, Section, fold


class BrokerConfig(Section):
    url: str = "mqtt://127.0.0.1:1883"
    embedded: bool = False
    protocol: Annotated[
        Literal["auto", "5", "3.1.1"], BeforeValidator(lambda given: fold(str(given)))
    ] = "auto"
    client_id: str = "streamhmm"
    username: str | None = None
    password: SecretStr | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    keepalive: Period = 15.0
