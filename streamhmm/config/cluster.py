"""The `[cluster]` table."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from streamhmm.errors import InputError
from streamhmm.schema import Section

_DEFAULT_PORT = 4222


def address_of(url: str) -> str:
    """Where a NATS server is, with nothing secret in it."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _checked_url(url: str) -> str:
    # No message quotes the url: where it is malformed, any part of it may be a password.
    try:
        parts = urlsplit(url.strip())
        port, rest = parts.port, parts.path.strip("/") + parts.query + parts.fragment
        if parts.scheme in ("nats", "tls") and parts.hostname and port != 0 and not rest:
            netloc = parts.netloc if port else f"{parts.netloc.removesuffix(':')}:{_DEFAULT_PORT}"
            return f"{parts.scheme}://{netloc}"
    except ValueError:
        pass
    raise InputError(
        "should look like nats://host:4222 or tls://user:password@host:4222;"
        " in a login, write / ? # [ ] as %2F %3F %23 %5B %5D"
    )


class ClusterConfig(Section):
    """A url may hold a login. Log only `address_of` it."""

    model_config = ConfigDict(hide_input_in_errors=True)

    nats: Annotated[
        list[Annotated[str, AfterValidator(_checked_url)]],
        BeforeValidator(
            lambda given: [given] if isinstance(given, str) else given,
            json_schema_input_type=str | list[str],
        ),
    ] = Field([f"nats://127.0.0.1:{_DEFAULT_PORT}"], min_length=1, repr=False)
    partitions: Annotated[int, Field(ge=1, le=256)] = 16
