"""Steps gathered from files, and their way into one dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamhmm.arrays import Floats
from streamhmm.errors import InputError
from streamhmm.learning.dataset import Dataset
from streamhmm.learning.encoding import MAX_LABELS, code_words
from streamhmm.model.inputs import Input
from streamhmm.schema import located
from streamhmm.training.label_ranges import LabelRanges


class FileSteps(NamedTuple):
    """One file's steps, with its streams still mixed."""

    source: str
    values: Floats
    streams: pl.Series
    times: Floats | None
    labels: pl.Series | None
    opens: NDArray[np.bool_]  # where a sequence begins, besides each stream's first step


@dataclass
class Gathered:
    inputs: Mapping[str, Input]
    files: list[FileSteps] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def dataset(self, ranges: LabelRanges | None, timed: bool) -> Dataset:
        """A sequence for each stream of each file, or for each of its episodes."""
        files = [_by_stream(steps, timed) for steps in self.files]
        opens = np.concatenate([steps.opens for steps in files])
        all_times = [steps.times for steps in files if steps.times is not None]
        times = np.concatenate(all_times) if len(all_times) == len(files) else None
        words = [steps.labels for steps in files if steps.labels is not None]
        if ranges is not None and times is not None:
            words = [ranges.labels(times, pl.concat([steps.streams for steps in files]))]

        states: tuple[str, ...] = ()
        labels = None
        if words:
            cells = pl.concat(words).fill_null("")
            commonest_first = np.argsort(-cells.unique_counts().cast(int).to_numpy(), kind="stable")
            spellings = cells.unique(maintain_order=True).gather(commonest_first)
            with located(f"{ranges.path if ranges else files[0].source}: the labels"):
                states, codes = code_words(spellings.to_numpy(), MAX_LABELS)
            labels = cells.replace_strict(spellings, pl.Series(codes)).to_numpy().astype(np.intp)
        values = np.concatenate([steps.values for steps in files])
        return Dataset(self.inputs, values, np.flatnonzero(opens), states, labels, times)


def _by_stream(steps: FileSteps, timed: bool) -> FileSteps:
    stream = steps.streams.rank("dense").to_numpy().astype(np.intp)
    order = np.argsort(stream, kind="stable")
    opens = (np.diff(stream[order], prepend=-1) > 0) | steps.opens[order]
    times = None if steps.times is None else steps.times[order]
    if times is not None:
        gaps = np.diff(times)[~opens[1:]]
        back = np.count_nonzero(gaps < 0)
        if back > (0 if timed else np.count_nonzero(gaps > 0) / 2):
            raise InputError(
                f"{steps.source}: {back} rows are earlier than the row before;"
                " sort each stream by time, oldest first, and name any streams with --stream"
            )
    labels = None if steps.labels is None else steps.labels.gather(order)
    values, streams = steps.values[order], steps.streams.gather(order)
    return FileSteps(steps.source, values, streams, times, labels, opens)
