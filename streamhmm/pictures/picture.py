"""Readings, probabilities, the decoded path and true labels, drawn on one axis."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from dateutil.tz import tzlocal  # type: ignore[import-untyped]
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from streamhmm.arrays import Floats, Indices
from streamhmm.model.model import Model
from streamhmm.pictures.outline import Axis, Outline, colours, columns_of, outline, stays
from streamhmm.pictures.plot_data import PlotData

_INCHES, _DOTS_PER_INCH = 12, 130
_ROOM = _INCHES * _DOTS_PER_INCH
_MOST_INPUTS, _MOST_NAMES, _LONGEST_NAME = 8, 32, 32
_LARGEST = 1e300  # beyond it, matplotlib overflows
_CALENDAR = 1e8, 2.5e11  # in seconds, 1973 to 9892; other times count from a start of their own
_INK = "#1a2230"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with $ in it is a name
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "streamhmm",  # the same picture gives the same file
    "font.size": 9,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.facecolor": "#f3f5f8",
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
}


def save_picture(model: Model, plotted: PlotData, target: BinaryIO, kind: str) -> None:
    with matplotlib.rc_context(_STYLE):
        figure = draw(model, plotted)
        figure.savefig(target, format=kind, dpi=_DOTS_PER_INCH, metadata={"Date": None})


def draw(model: Model, plotted: PlotData) -> Figure:
    inputs = columns_of(model)[:_MOST_INPUTS]
    bands: dict[str, tuple[Sequence[str], Indices]] = {"Decoded path": (model.states, plotted.path)}
    if plotted.labels:
        bands["Labels"] = plotted.labels
    heights = [1.6 if len(inputs) == 1 else 1.0] * len(inputs) + [1.3]
    heights += [0.22 * min(len(names), _MOST_NAMES) for names, _ in bands.values()]
    figure = Figure((_INCHES, sum(heights) + 0.45 * len(heights) + 0.6), layout="constrained")
    figure.suptitle(_short(plotted.title, 100))
    panels = iter(figure.subplots(len(heights), sharex=True, height_ratios=heights))

    axis = plotted.axis
    is_dated = axis.is_time and _CALENDAR[0] < abs(axis.edges).max() < _CALENDAR[1]
    if is_dated:  # Matplotlib counts dates in days.
        axis = axis._replace(edges=axis.edges / 86400)
    groups = outline(axis, plotted.values, plotted.probabilities, _ROOM)
    for column, (name, symbols) in enumerate(inputs):
        _readings(next(panels), groups, column, name, symbols)
    _probabilities(next(panels), groups)
    for title, (names, codes) in bands.items():
        _band(next(panels), title, names, stays(axis, codes, _ROOM))
    lowest = figure.axes[-1]
    lowest.set_xlim(axis.edges[0], axis.edges[-1])
    if is_dated:
        _date_scale(lowest, axis.edges[0], plotted.zone or tzlocal())
    else:
        _number_scale(lowest, axis)
    return figure


def _short(name: str, longest: int = _LONGEST_NAME) -> str:
    """Also free of control characters, which an SVG file may not hold."""
    shown = "".join(letter if letter.isprintable() else " " for letter in name[:longest])
    return shown + "…" * (len(name) > longest)


def _readings(
    panel: Axes, groups: Outline, column: int, name: str, symbols: Sequence[str] | None
) -> None:
    left, right = groups.edges[:-1], groups.edges[1:]
    ends = groups.lowest[:, column], groups.highest[:, column]
    lowest, highest = np.clip(ends, -_LARGEST, _LARGEST)
    corners = np.column_stack([left, left, right]), np.column_stack([highest, lowest, lowest])
    panel.plot(corners[0].ravel(), corners[1].ravel(), color=_INK, linewidth=0.7)
    panel.set_title(_short(name))
    if symbols:
        _name_rows(panel, symbols, most=8)
        panel.set_ylim(-0.5, len(symbols) - 0.5)


def _probabilities(panel: Axes, groups: Outline) -> None:
    layers = np.vstack([groups.probabilities, groups.probabilities[-1]]).T
    # The first state is on top, as its lane is.
    panel.stackplot(
        groups.edges, layers[::-1], colors=colours(len(layers))[::-1], step="post", linewidth=0
    )
    panel.set(title="Probability of each state", ylim=(0, 1), yticks=(0, 0.5, 1))


def _band(panel: Axes, title: str, names: Sequence[str], found: dict[int, Floats]) -> None:
    palette = colours(len(names))
    for state, spans in found.items():
        boxes = [(left, right - left) for left, right in spans.tolist()]
        # The outline keeps a stay visible however short it is.
        panel.broken_barh(boxes, (state - 0.38, 0.76), color=palette[state], linewidth=0.6)
    _name_rows(panel, names, most=_MOST_NAMES)
    panel.set(title=title, ylim=(len(names) - 0.5, -0.5))


def _name_rows(panel: Axes, names: Sequence[str], most: int) -> None:
    rows = range(0, len(names), -(-len(names) // most))
    panel.set_yticks(rows, [_short(names[row]) for row in rows])


def _date_scale(panel: Axes, first_day: float, zone: tzinfo) -> None:
    panel.xaxis.set_major_locator(ticks := dates.AutoDateLocator(zone))
    # Matplotlib's own note gives the date of the last tick, which may be the day after.
    panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks, zone, show_offset=False))
    panel.set_xlabel(f"time, from {dates.num2date(first_day, zone):%Y-%m-%d %H:%M %Z}")


def _number_scale(panel: Axes, axis: Axis) -> None:
    panel.xaxis.set_major_locator(MaxNLocator(integer=not axis.is_time))
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.12g}"))
    panel.set_xlabel("time" if axis.is_time else "step")
