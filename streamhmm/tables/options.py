"""What a user can say about a table when the file does not say it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import tzinfo


@dataclass(frozen=True)
class TableOptions:
    columns: tuple[str, ...] = ()  # names for the columns, in order
    inputs: Mapping[str, str] = field(default_factory=dict)  # the model's name -> the column's
    time: str | None = None
    stream: str | None = None
    timezone: tzinfo | None = None  # None: the machine's
    date_format: str | None = None  # a strftime pattern, "epoch" or "excel"
    day_first: bool | None = None
    decimal: str | None = None  # "." or ","
    encoding: str = "utf-8-sig"
