"""All of a config that decides what the engine does, as plain values with no secrets.

A checkpoint stores these, to replay its journal by. So the config's keys may change, but a name
here never does, and a new one has a default that keeps the old behaviour.
"""

from msgspec import Struct


class InputSettings(Struct):
    topic: str
    format: str | None = None
    field: str | None = None
    time_field: str | None = None
    id_field: str | None = None
    stream_field: list[str] = []
    timezone: str | None = None
    hold: float | None = None
    aggregate: str | None = None
    valid_range: tuple[float, float] | None = None
    availability_topic: list[str] = []
    offline_words: list[str] = []
    exclude: list[str] = []
    where: dict[str, str | bool | int | float] = {}


class DecoderSettings(Struct):
    inputs: dict[str, InputSettings]
    traceback_every: int
    traceback_after: float
    max_window: int
    estimates: str
    late_allowance: float
    state_confidence: float
    state_steps: int
    forecast: list[int]
    tick: float | None = None
    smoothing_lag: int | None = None
    stale_after: float | None = None


class Settings(Struct):
    decoders: dict[str, DecoderSettings]
    topic_prefix: str
    max_streams: int
    discovery_prefix: str | None = None  # None without Home Assistant
