"""Decoded rows as CSV that is safe to open in a spreadsheet."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import BinaryIO

import polars as pl

from streamhmm.tables.decoding import Decoded


def write_decoded(chunks: Iterable[Decoded], states: Sequence[str], target: BinaryIO) -> int:
    """Returns the number of readings that were impossible under the model."""
    names = _escape_formulas(pl.Series(states))
    impossible = 0
    for number, (chunk, _, _, steps, path) in enumerate(chunks):
        echoed = {"stream": chunk.streams(), "time": chunk.time_text()}
        columns = {
            **{name: _escape_formulas(text) for name, text in echoed.items() if text is not None},
            "step": steps.step,
            "state": names.gather(path),
            "filtered_state": names.gather(steps.probabilities.argmax(axis=1)),
            **{f"p_{state}": p for state, p in zip(states, steps.probabilities.T, strict=True)},
        }
        # Through a buffer, because polars would hide which error the target raised.
        text = BytesIO()
        pl.DataFrame(columns).write_csv(text, include_header=number == 0)
        target.write(text.getbuffer())
        impossible += int(steps.impossible.sum())
    target.flush()
    return impossible


def _escape_formulas(text: pl.Series) -> pl.Series:
    """With a ' before whatever a spreadsheet would run as a formula."""
    risky = text.str.contains(r"^[-+=@\t\r]")
    if not risky.any():
        return text
    return ("'" + text).zip_with(risky & ~text.str.contains(r"^[-+][\d.,]+$"), text)
