"""The `[decoders.<name>]` tables."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from streamhmm.errors import InputError
from streamhmm.protocol.topics import Pattern
from streamhmm.schema import AnyCase, Duration, Hold, Period, Section
from streamhmm.times import parse_zone


def _checked_pattern(text: str) -> str:
    Pattern(text)
    return text


def _checked_zone(name: str) -> str:
    parse_zone(name)
    return name


def _not_zero(seconds: float) -> float:
    if not seconds:
        raise InputError('must be longer than 0s, or "forever"')
    return seconds


def _as_list(given: object) -> object:
    return [given] if isinstance(given, str | int) else given


Count = Annotated[int, Field(ge=1, le=1 << 40)]
_ONE_OR_MANY = BeforeValidator(_as_list, json_schema_input_type=str | list[str])
_Topic = Annotated[str, AfterValidator(_checked_pattern)]
_Topics = Annotated[list[_Topic], _ONE_OR_MANY]
_Path = Annotated[str, Field(min_length=1, max_length=256)]


class InputConfig(Section):
    topic: _Topic
    format: Annotated[str, AnyCase] | None = None
    field: _Path | None = None
    time_field: _Path | None = None
    id_field: _Path | None = None
    stream_field: Annotated[list[_Path], _ONE_OR_MANY] = Field([])
    timezone: Annotated[str, AfterValidator(_checked_zone)] | None = None
    hold: Hold | None = None
    aggregate: Annotated[Literal["last", "mean", "max", "any", "count"], AnyCase] | None = None
    valid_range: tuple[float, float] | None = None
    availability_topic: _Topics = Field([], max_length=32)
    offline_words: Annotated[list[_Path], _ONE_OR_MANY] = Field([])
    exclude: _Topics = Field([])
    where: dict[_Path, str | bool | int | FiniteFloat] = Field({})

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.valid_range and not self.valid_range[0] <= self.valid_range[1]:
            raise InputError("valid_range: should be [lowest, highest]")
        if self.offline_words and not self.availability_topic:
            raise InputError("offline_words: has no effect without availability_topic")
        return self


class LearnConfig(Section):
    candidate: Path
    every: Period = 3600.0


class DecoderConfig(Section):
    model: Path
    traceback_every: Count = 16
    traceback_after: Duration = 10.0
    max_window: Count = 10_000
    estimates: Annotated[Literal["step", "message", "off"], AnyCase] = "step"
    tick: Annotated[Period, Field(ge=0.001)] | None = None
    stale_after: Annotated[Hold, AfterValidator(_not_zero)] | None = None
    late_allowance: Duration = 2.0
    state_confidence: Annotated[float, Field(ge=0, lt=1)] = 0.0
    state_steps: Count = 1
    smoothing_lag: Annotated[int, Field(ge=1, le=10_000)] | None = None
    forecast: Annotated[
        list[Count], BeforeValidator(_as_list, json_schema_input_type=int | list[int])
    ] = Field([], max_length=32)
    learn: LearnConfig | None = None
    inputs: Annotated[dict[str, InputConfig], Field(min_length=1)]

    @model_validator(mode="after")
    def _check_ticks(self) -> Self:
        for name, input in self.inputs.items():
            if self.tick is not None and input.hold is None:
                raise InputError(
                    f"inputs.{name}.hold: is required with tick; say how long a reading stays"
                    ' true: a duration such as "10m", "forever" or "0s"'
                )
            for key in ("hold", "aggregate"):
                if self.tick is None and getattr(input, key) is not None:
                    raise InputError(
                        f"inputs.{name}.{key}: has no effect without the decoder's tick"
                    )
        return self
