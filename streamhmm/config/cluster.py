"""The `[cluster]` table."""

from typing import Annotated

from pydantic import Field

from streamhmm.schema import Section


class ClusterConfig(Section):
    nats: Annotated[list[str], Field(min_length=1)] = Field(["nats://127.0.0.1:4222"])
    partitions: Annotated[int, Field(ge=1, le=1024)] = 16
