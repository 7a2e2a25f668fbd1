"""Any number of steps, reduced to what a picture has room for. No spike or short stay is lost."""

from typing import NamedTuple

import numpy as np

from streamhmm.arrays import Floats, Indices
from streamhmm.model.model import Model

# After Okabe and Ito, whose colours stay apart for the colour-blind. Position tells states too.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#d9cb2b", "#8c8c8c")
_MOST_BEHIND = 0.05  # the share of steps that may be earlier than one before them


def colours(count: int) -> list[str]:
    return [_COLOURS[index % len(_COLOURS)] for index in range(count)]


def columns_of(model: Model) -> list[tuple[str, tuple[str, ...] | None]]:
    """The name of each column of encoded values, and its symbols if it has any."""
    return [
        (name if input.width == 1 else f"{name}: {state}", input.symbols)
        for name, input in model.inputs.items()
        for state in model.states[: input.width]
    ]


class Axis(NamedTuple):
    """Step i reaches from `edges[i]` to `edges[i + 1]`."""

    edges: Floats
    is_time: bool

    @classmethod
    def of(cls, steps: int, times: Floats | None) -> "Axis":
        """By time, unless times are absent, often out of order, or shared by most steps."""
        if times is not None and steps > 1:
            reached = np.maximum.accumulate(times)  # a clock that is set back stands still
            usual = np.median(np.diff(reached))
            if usual > 0 and np.mean(times < reached) <= _MOST_BEHIND:
                return cls(np.append(reached, reached[-1] + usual), True)
        return cls(np.arange(steps + 1.0), False)


class Outline(NamedTuple):
    """Groups of consecutive steps. Where there is room, each step is a group of its own."""

    firsts: Indices  # the first step of each group
    edges: Floats
    lowest: Floats  # (groups, columns); NaN where every reading is missing
    highest: Floats
    probabilities: Floats  # (groups, states) means


def outline(axis: Axis, values: Floats, probabilities: Floats, room: int) -> Outline:
    edges, steps = axis.edges, len(values)
    firsts = np.arange(steps)
    if steps > room:
        wanted = edges.searchsorted(np.linspace(edges[0], edges[-2], room))
        # The last step before a pause stands alone, or its whole group would fill the pause.
        paused = np.flatnonzero(np.diff(edges) > 2 * (edges[-1] - edges[0]) / room)
        firsts = np.union1d(wanted, paused)
    sizes = np.diff(firsts, append=steps)[:, None]
    return Outline(
        firsts,
        np.append(edges[firsts], edges[-1]),
        np.fmin.reduceat(values, firsts),
        np.fmax.reduceat(values, firsts),
        np.add.reduceat(probabilities, firsts, dtype=np.float64) / sizes,
    )


def stays(axis: Axis, codes: Indices, room: int) -> dict[int, Floats]:
    """Where each code holds, as rows of left and right. Gaps too small to see are closed."""
    firsts = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))
    bounds, held = np.append(axis.edges[firsts], axis.edges[-1]), codes[firsts]
    grain, found = (bounds[-1] - bounds[0]) / room, {}
    for code in np.unique(held[held >= 0]).tolist():
        left, right = bounds[:-1][held == code], bounds[1:][held == code]
        apart = left[1:] - right[:-1] >= grain
        found[code] = np.column_stack([left[np.append(True, apart)], right[np.append(apart, True)]])
    return found
