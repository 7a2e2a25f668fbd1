"""The forward and backward recursions over a stretch of one stream.

Read `inference/plain.py` first: it has them as their formulas read.
"""

import math

from streamhmm.arrays import Floats
from streamhmm.kernels import lanes
from streamhmm.kernels.belief import (
    LN2,
    Belief,
    copy_row,
    correct,
    evidence_at,
    exponentiate,
    flatten,
    predict,
    rows_near,
    wide_flow,
    write_row,
)
from streamhmm.kernels.compiler import inline, kernel
from streamhmm.kernels.lanes import LANES, Lanes, Scratch, load, scratch, store
from streamhmm.kernels.packed import PLAIN, TILE, PackedMatrix, size, sources_of, tiles_into, weight
from streamhmm.kernels.stretch import Stretch, matrix_at, row_at

# Columns of `scores`. `forward` writes the first three.
LOG_LIKELIHOOD, SURPRISE, IMPOSSIBLE, STEP = range(4)

# A stream's `filter` has padded rows: a belief's two, then one that starts with these numbers.
OFFSET, LEVEL, STRIKES = range(3)


@inline
def _level(total: Lanes, exponent: Lanes) -> float:
    return math.log(lanes.first_lane(total)) + float(lanes.first_lane(exponent)) * LN2


@kernel
def forward(
    packed: PackedMatrix,
    filter: Floats,
    stretch: Stretch,
    start: int,
    stop: int,
    opening: int,
    patience: int,
    filtered: Floats,
    exponents: Floats,
    scores: Floats,
) -> int:
    """Step `filter` through steps start..stop, and return the step reached.

    An impossible row is blanked and taken as no evidence. The one that makes a run of `patience`
    stops the recursion instead, and leaves the filter unusable.

    Empty outputs are skipped. Given `exponents`, `filtered` gets mantissas, as `backward` needs.
    The log-likelihood so far is OFFSET + LEVEL, where LEVEL is the log of the belief's sum.
    """
    belief, predicted, plain = (scratch(), scratch()), (scratch(), scratch()), scratch()
    copy_row(packed, filter, 0, belief[0], 0)
    copy_row(packed, filter, filter.shape[1], belief[1], 0)
    offset, level, strikes = filter[2, OFFSET], filter[2, LEVEL], filter[2, STRIKES]
    evidence, factors, first, ready = stretch.evidence, (scratch(), scratch()), 0, 0

    for step in range(start, stop):
        row = row_at(stretch, step)
        if row >= ready:
            first, ready = rows_near(packed, stretch, row, start, stop)
            exponentiate(packed, evidence, first, ready, 0.0, factors)
        predict(packed, matrix_at(stretch, step, opening), step, belief, predicted)
        at = (row - first) * size(packed)
        removed = correct(packed, predicted, evidence, row, factors, at, belief)
        impossible = removed == -math.inf
        if impossible:
            strikes += 1
            if strikes >= patience:
                return step
            evidence[row, :] = removed = 0.0
            copy_row(packed, predicted[0], 0, belief[0], 0)
            copy_row(packed, predicted[1], 0, belief[1], 0)
        elif strikes and _has_evidence(evidence, row):
            strikes = 0.0
        offset += removed

        if exponents.size:
            write_row(packed, belief[0], 1.0, filtered, step)
            if not packed.mixing:
                write_row(packed, belief[1], 1.0, exponents, step)
        elif filtered.size:
            total, exponent = flatten(packed, belief, plain)
            write_row(packed, plain, 1.0 / total, filtered, step)
            if scores.size:
                before, level = level, _level(total, exponent)
                scores[step, LOG_LIKELIHOOD] = offset + level
                scores[step, SURPRISE] = before - level - removed
                scores[step, IMPOSSIBLE] = impossible

    if not scores.size:
        total, exponent = flatten(packed, belief, plain)
        level = _level(total, exponent)
    filter[2, OFFSET], filter[2, LEVEL], filter[2, STRIKES] = offset, level, strikes
    copy_row(packed, belief[0], 0, filter, 0)
    copy_row(packed, belief[1], 0, filter, filter.shape[1])
    return stop


@inline
def _has_evidence(evidence: Floats, row: int) -> bool:
    found = False
    for state in range(evidence.shape[1]):
        found |= evidence[row, state] != 0.0
    return found


@kernel
def backward(
    reverse: PackedMatrix,
    filter: Floats,
    stretch: Stretch,
    closing: int,
    filtered: Floats,
    exponents: Floats,
    smoothed: Floats,
    counts: Floats,
) -> None:
    """Turn the output of `forward` into smoothed probabilities, last row first.

    This is filtering with time reversed: `reverse` holds the transposed matrices, `stretch`
    the one that leads out of each step, and none leads out of `closing`. Unless it is empty,
    `counts` gathers the expected number of transitions along each edge.
    """
    belief, future = (scratch(), scratch()), (scratch(), scratch())
    joint, plain = (scratch(), scratch()), scratch()
    copy_row(reverse, filter, 0, belief[0], 0)
    copy_row(reverse, filter, filter.shape[1], belief[1], 0)
    evidence, factors, first = stretch.evidence, (scratch(), scratch()), len(stretch.evidence)

    for step in range(len(smoothed) - 1, -1, -1):
        row = row_at(stretch, step)
        if row < first:
            first, ready = rows_near(reverse, stretch, row, 0, len(smoothed))
            exponentiate(reverse, evidence, first, ready, 0.0, factors)
        matrix = matrix_at(stretch, step, closing)
        predict(reverse, matrix, step, belief, future)
        for lane in range(0, size(reverse), LANES):
            mantissa = evidence_at(reverse, filtered, step, lane) * load(future[0], lane)
            exponent = load(future[1], lane)
            if not reverse.mixing:
                exponent = exponent + evidence_at(reverse, exponents, step, lane)
            store(joint[0], lane, mantissa)
            store(joint[1], lane, exponent)
        share = 1.0 / flatten(reverse, joint, plain)[0]
        write_row(reverse, plain, share, smoothed, step)
        if counts.size and step != closing:
            _count(reverse, matrix, plain, share, future, belief, counts)
        correct(reverse, future, evidence, row, factors, (row - first) * size(reverse), belief)

    copy_row(reverse, belief[0], 0, filter, 0)
    copy_row(reverse, belief[1], 0, filter, filter.shape[1])


@inline
def _count(
    reverse: PackedMatrix,
    matrix: int,
    plain: Scratch,
    share: Lanes,
    future: Belief,
    belief: Belief,
    counts: Floats,
) -> None:
    """Split each state's smoothed probability over its edges, as they make up its future."""
    for lane in range(0, size(reverse), LANES):
        whole = load(future[0], lane)
        part = lanes.if_greater(whole, 0.0, load(plain, lane) * share / whole, 0.0)
        first, stop = tiles_into(reverse, lane)
        for tile in range(first, stop):
            source, count = sources_of(reverse, first, tile)
            for nth in range(count):
                edge, exponent = tile * TILE + nth, belief[1][source + nth]
                if reverse.mixing:
                    flow = weight(reverse, matrix, PLAIN, edge)
                else:
                    flow = wide_flow(reverse, matrix, edge, exponent, load(future[1], lane))
                flow, so_far = flow * belief[0][source + nth], load(counts, edge * LANES)
                store(counts, edge * LANES, lanes.multiply_add(flow, part, so_far))
