"""The Viterbi recursion, and the ways back through its pointers.

Read `inference/plain.py` first: it has them as their formulas read.
"""

import math

import numpy as np

from streamhmm.arrays import Floats, Indices, Pointers
from streamhmm.kernels import lanes
from streamhmm.kernels.belief import best_reachable, copy_row, evidence_at
from streamhmm.kernels.compiler import inline, kernel
from streamhmm.kernels.lanes import LANES, Lanes, Scratch, larger, load, scratch, store
from streamhmm.kernels.packed import (
    LOG,
    TILE,
    PackedMatrix,
    size,
    sources_of,
    spread,
    tiles_into,
    to_and_fro,
    weight,
)
from streamhmm.kernels.stretch import NO_TRANSITION, Stretch, matrix_at, row_at

_MOST_SCORE = 1024.0  # the best score is kept this near to 0, so that differences stay precise


@inline
def _best_way_in(
    packed: PackedMatrix, matrix: int, lane: int, scores: Scratch
) -> tuple[Lanes, Lanes]:
    """Each destination's best score, and its source. Only a greater score displaces an earlier."""
    first, stop = tiles_into(packed, lane)
    best = origin = lanes.splat(0.0)
    for tile in range(first, stop):
        # A tile has a contest of its own, so that it need not wait for the tile before.
        source, count = sources_of(packed, first, tile)
        local, winner = best, lanes.splat(0.0)
        for nth in range(count):
            score = spread(packed, scores, source + nth) + weight(
                packed, matrix, LOG, tile * TILE + nth
            )
            if nth:
                winner = lanes.if_greater(score, local, nth, winner)
            local = larger(score, local) if nth else score
        if tile == first:
            best, origin = local, winner + source
        else:
            best, origin = (
                larger(local, best),
                lanes.if_greater(local, best, winner + source, origin),
            )
    return best, origin


@inline
def _add(
    packed: PackedMatrix,
    predicted: Scratch,
    evidence: Floats,
    row: int,
    shift: float,
    scores: Scratch,
) -> Lanes:
    """scores = predicted + (evidence - shift). Return the largest in each lane."""
    top = lanes.splat(-math.inf)
    for lane in range(0, size(packed), LANES):
        score = load(predicted, lane) + (evidence_at(packed, evidence, row, lane) - shift)
        store(scores, lane, score)
        top = larger(score, top) if lane else score
    return top


@kernel
def viterbi(
    packed: PackedMatrix,
    best: Floats,
    stretch: Stretch,
    start: int,
    stop: int,
    opening: int,
    pointers: Pointers,
    first_pointer: int,
) -> float:
    """Step the scores in `best` through start..stop, and write `pointers` from `first_pointer` on.

    Return what was subtracted from every score: -inf if the evidence is impossible.
    """
    scores, predicted = scratch(), scratch()
    copy_row(packed, best, 0, scores, 0)
    evidence, removed = stretch.evidence, 0.0

    for step in range(start, stop):
        matrix, row = matrix_at(stretch, step, opening), row_at(stretch, step)
        for turn in range(0, size(packed), LANES):
            lane = to_and_fro(packed, turn, step)
            if matrix == NO_TRANSITION:
                score, origin = load(scores, lane), lanes.splat(0.0)
            else:
                score, origin = _best_way_in(packed, matrix, lane, scores)
            store(predicted, lane, score)
            at = (first_pointer + step - start) * size(packed) + lane
            lanes.store_some(pointers, at, size(packed) - lane, origin)

        top = _add(packed, predicted, evidence, row, 0.0, scores)
        if lanes.any_greater(top, _MOST_SCORE) or not lanes.any_greater(top, -_MOST_SCORE):
            shift = best_reachable(packed, predicted, -math.inf, evidence, row)
            if shift == -math.inf:
                return shift
            top = lanes.max_across(_add(packed, predicted, evidence, row, shift, scores))
            for lane in range(0, size(packed), LANES):
                store(scores, lane, load(scores, lane) - top)
            removed += shift + lanes.first_lane(top)

    copy_row(packed, scores, 0, best, 0)
    return removed


@inline
def leader(scores: Floats) -> int:
    best = 0
    for state in range(1, len(scores)):
        if scores[state] > scores[best]:
            best = state
    return best


@inline
def _visit(pointers: Pointers, path: Indices, row: int, state: np.uintp) -> np.uintp:
    path[np.uintp(row)] = state
    return np.uintp(pointers[np.uintp(row), state])


@kernel
def trace(pointers: Pointers, scores: Floats, path: Indices) -> None:
    """Write the best path through all rows of `pointers`."""
    # Each pointer waits for the one before it, so four quarters are followed side by side from a
    # guess. The true path then overwrites each guess until they meet, which is usually at once.
    quarter = len(path) // 4
    a = b = c = d = np.uintp(0)
    for row in range(quarter - 1, -1, -1):
        a = _visit(pointers, path, row, a)
        b = _visit(pointers, path, row + quarter, b)
        c = _visit(pointers, path, row + 2 * quarter, c)
        d = _visit(pointers, path, row + 3 * quarter, d)

    row, state = len(path) - 1, np.uintp(leader(scores))
    while row >= 0:
        if row < 4 * quarter and path[row] == state:
            row -= row % quarter
            state = np.uintp(path[row])
        state = _visit(pointers, path, row, state)
        row -= 1


@inline
def merged_rows(pointers: Pointers, scores: Floats, roots: Pointers, checked: int) -> int:
    """How many leading rows every surviving path agrees on.

    `roots` maps each survivor of row `checked - 1` to its state in row 0, and is brought up to
    date for the rows that stay undecided. While those differ no old row can have merged, so
    survivors that never merge cost only their new rows.
    """
    states, best = pointers.shape[1], leader(scores)
    cursors, later = scratch(), scratch()
    for state in range(states):
        cursors[state] = later[state] = state if scores[state] > -math.inf else best

    decided = 0
    for row in range(len(pointers) - 1, -1, -1):
        split = roots_split = False
        for state in range(1, states):
            split |= cursors[state] != cursors[0]
        if not split:
            decided = row + 1
            break
        if row == checked - 1:
            for state in range(states):
                later[state] = roots[int(cursors[state])]
                roots_split |= later[state] != later[0]
            if roots_split:
                break
        for state in range(states):
            later[state] = cursors[state]
            cursors[state] = pointers[row, int(cursors[state])]

    for state in range(states):
        roots[state] = later[state]
    return decided
