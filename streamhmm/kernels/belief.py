"""One step of filtering, with the range of log space at the speed of products.

A belief is two rows over the states, and stands for mantissa * 2 ** exponent, up to a factor.

In a mixing matrix the exponents stay 0. A state may underflow there, because the next transition
gives it back far more than it lost. In any other matrix each state has its own whole exponent
(-inf for zero) and a mantissa of at least 1, so that none underflows, however far behind it is.
"""

import math

from streamhmm.arrays import Floats
from streamhmm.kernels import lanes
from streamhmm.kernels.compiler import inline
from streamhmm.kernels.lanes import LANES, Lanes, Scratch, larger, load, multiply_add, splat, store
from streamhmm.kernels.packed import (
    EXPONENT,
    MANTISSA,
    PLAIN,
    TILE,
    PackedMatrix,
    size,
    sources_of,
    spread,
    tiles_into,
    to_and_fro,
    weight,
)
from streamhmm.kernels.stretch import NO_TRANSITION, Stretch

Belief = tuple[Scratch, Scratch]

LN2 = math.log(2)
LOWEST = -1.7e308  # stands in for -inf in a difference, which would be NaN

# The leading state is kept within these bounds.
_LEAST_PLAIN, _MOST_MANTISSA, _MOST_EXPONENT = 2.0**-500, 2.0**100, 1024.0
_FACTORS_AHEAD = 1024
_TAYLOR = tuple(LN2**power / math.factorial(power) for power in range(13))


@inline
def _exp(log: Lanes) -> tuple[Lanes, Lanes]:
    """e ** log, as a mantissa near 1 and a whole exponent."""
    log2 = log * (1 / LN2)
    exponent = lanes.rounded(log2)
    x = larger(log2 - exponent, -0.5)
    square = x * x
    odd, even = splat(_TAYLOR[11]), multiply_add(_TAYLOR[12], square, _TAYLOR[10])
    odd, even = multiply_add(odd, square, _TAYLOR[9]), multiply_add(even, square, _TAYLOR[8])
    odd, even = multiply_add(odd, square, _TAYLOR[7]), multiply_add(even, square, _TAYLOR[6])
    odd, even = multiply_add(odd, square, _TAYLOR[5]), multiply_add(even, square, _TAYLOR[4])
    odd, even = multiply_add(odd, square, _TAYLOR[3]), multiply_add(even, square, _TAYLOR[2])
    odd, even = multiply_add(odd, square, _TAYLOR[1]), multiply_add(even, square, _TAYLOR[0])
    return multiply_add(odd, x, even), exponent


@inline
def _plain_inflow(packed: PackedMatrix, matrix: int, lane: int, mantissas: Scratch) -> Lanes:
    """One block of the usual matrix product. Four sums in turn keep the multiplier busy."""
    first, stop = tiles_into(packed, lane)
    a = b = c = d = splat(-0.0)
    for tile in range(first, stop):
        source, count = sources_of(packed, first, tile)
        for nth in range(count):
            flow = weight(packed, matrix, PLAIN, tile * TILE + nth)
            a, b, c, d = b, c, d, multiply_add(spread(packed, mantissas, source + nth), flow, a)
    return (a + b) + (c + d)


@inline
def wide_flow(packed: PackedMatrix, matrix: int, edge: int, exponent: Lanes, over: Lanes) -> Lanes:
    """What an edge carries for a source of mantissa 1, divided by 2 ** over."""
    below = exponent + weight(packed, matrix, EXPONENT, edge) - larger(over, LOWEST)
    return lanes.scale(weight(packed, matrix, MANTISSA, edge), below)


@inline
def _wide_inflow(
    packed: PackedMatrix, matrix: int, lane: int, belief: Belief
) -> tuple[Lanes, Lanes]:
    """The same, with each destination's sum taken at the exponent of its largest term."""
    mantissas, exponents = belief
    first, stop = tiles_into(packed, lane)
    top = splat(0.0)
    for tile in range(first, stop):
        source, count = sources_of(packed, first, tile)
        local = top
        for nth in range(count):
            term = spread(packed, exponents, source + nth) + weight(
                packed, matrix, EXPONENT, tile * TILE + nth
            )
            local = larger(term, local) if nth else term
        top = larger(local, top) if tile > first else local

    a = b = splat(-0.0)
    for tile in range(first, stop):
        source, count = sources_of(packed, first, tile)
        for nth in range(count):
            flow = wide_flow(
                packed, matrix, tile * TILE + nth, spread(packed, exponents, source + nth), top
            )
            a, b = b, multiply_add(spread(packed, mantissas, source + nth), flow, a)
    return a + b, top


@inline
def predict(
    packed: PackedMatrix, matrix: int, step: int, belief: Belief, predicted: Belief
) -> None:
    for turn in range(0, size(packed), LANES):
        lane = to_and_fro(packed, turn, step)
        if matrix == NO_TRANSITION:
            mantissa, exponent = load(belief[0], lane), load(belief[1], lane)
        elif packed.mixing:
            mantissa, exponent = _plain_inflow(packed, matrix, lane, belief[0]), splat(0.0)
        else:
            mantissa, exponent = _wide_inflow(packed, matrix, lane, belief)
        store(predicted[0], lane, mantissa)
        store(predicted[1], lane, exponent)


@inline
def evidence_at(packed: PackedMatrix, evidence: Floats, row: int, lane: int) -> Lanes:
    return lanes.load_some(evidence, row * size(packed) + lane, size(packed) - lane)


@inline
def best_reachable(
    packed: PackedMatrix, values: Scratch, zero: float, evidence: Floats, row: int
) -> float:
    """The largest log-likelihood among the states whose value in `values` is above `zero`."""
    best = splat(-math.inf)
    for lane in range(0, size(packed), LANES):
        here = evidence_at(packed, evidence, row, lane)
        best = larger(lanes.if_greater(load(values, lane), zero, here, -math.inf), best)
    return float(lanes.first_lane(lanes.max_across(best)))


@inline
def rows_near(
    packed: PackedMatrix, stretch: Stretch, row: int, start: int, stop: int
) -> tuple[int, int]:
    """The rows to exponentiate along with this one: all, if steps share them."""
    if stretch.row_of.size:
        return 0, len(stretch.evidence)
    count = max(1, _FACTORS_AHEAD // size(packed))
    first = row - (row - start) % count
    return first, min(stop, first + count)


@inline
def exponentiate(
    packed: PackedMatrix, evidence: Floats, start: int, stop: int, shift: float, factors: Belief
) -> None:
    """factors = e ** (evidence[start:stop] - shift), end to end so that no lane is idle."""
    count = (stop - start) * size(packed)
    for lane in range(0, count, LANES):
        log = lanes.load_some(evidence, start * size(packed) + lane, count - lane)
        mantissa, exponent = _exp(log - shift)
        if packed.mixing:
            # The cap keeps an unreachable state at 0 * finite, and is out of bounds for any other.
            mantissa = lanes.scale(mantissa, lanes.smaller(exponent, 900.0))
        else:
            mantissa = mantissa + mantissa
            store(factors[1], lane, exponent - 1.0)
        store(factors[0], lane, mantissa)


@inline
def _multiply(
    packed: PackedMatrix, predicted: Belief, factors: Belief, at: int, belief: Belief
) -> bool:
    """belief = predicted * factors[at:]. Return whether it is within bounds."""
    most_mantissa = most_exponent = splat(0.0)
    for lane in range(0, size(packed), LANES):
        count = size(packed) - lane
        mantissa = load(predicted[0], lane) * lanes.load_some(factors[0], at + lane, count)
        exponent = load(predicted[1], lane)
        if not packed.mixing:
            exponent = exponent + lanes.load_some(factors[1], at + lane, count)
        store(belief[0], lane, mantissa)
        store(belief[1], lane, exponent)
        most_mantissa = larger(mantissa, most_mantissa) if lane else mantissa
        most_exponent = larger(exponent, most_exponent) if lane else exponent
    if lanes.any_greater(most_mantissa, _MOST_MANTISSA):
        return False
    if packed.mixing:
        return bool(lanes.any_greater(most_mantissa, _LEAST_PLAIN))
    return lanes.any_greater(most_exponent, -_MOST_EXPONENT) and not lanes.any_greater(
        most_exponent, _MOST_EXPONENT
    )


@inline
def _rebase(packed: PackedMatrix, belief: Belief) -> float:
    """Bring the leading state near 1, by powers of two. Return the log of the factor removed."""
    top = splat(-math.inf)
    for lane in range(0, size(packed), LANES):
        top = larger(load(belief[1], lane) + lanes.exponent_of(load(belief[0], lane)), top)
    top = lanes.max_across(top)
    for lane in range(0, size(packed), LANES):
        mantissa = load(belief[0], lane)
        moved = top if packed.mixing else lanes.exponent_of(mantissa)
        store(belief[0], lane, lanes.scale(mantissa, 0.0 - moved))
        store(belief[1], lane, load(belief[1], lane) - top + moved)
    return float(lanes.first_lane(top)) * LN2


@inline
def correct(
    packed: PackedMatrix,
    predicted: Belief,
    evidence: Floats,
    row: int,
    factors: Belief,
    at: int,
    belief: Belief,
) -> float:
    """Weigh `predicted` by a step's evidence, whose factors start `at`, into `belief`.

    Return the log of the factor left out: mostly 0, and -inf if the evidence is impossible.
    """
    if _multiply(packed, predicted, factors, at, belief):
        return 0.0
    # An outlier's log-likelihoods are so large that they would blur what the states had before.
    shift = best_reachable(packed, predicted[0], 0.0, evidence, row)
    if shift == -math.inf:
        return shift
    shifted = lanes.scratch(), lanes.scratch()
    exponentiate(packed, evidence, row, row + 1, shift, shifted)
    _multiply(packed, predicted, shifted, 0, belief)
    return shift + _rebase(packed, belief)


@inline
def flatten(packed: PackedMatrix, belief: Belief, plain: Scratch) -> tuple[Lanes, Lanes]:
    """Write the belief as plain numbers over one exponent. Return their sum, and that exponent."""
    top = load(belief[1], 0)
    if not packed.mixing:
        for lane in range(LANES, size(packed), LANES):
            top = larger(load(belief[1], lane), top)
        top = lanes.max_across(top)
    total = splat(-0.0)
    for lane in range(0, size(packed), LANES):
        value = load(belief[0], lane)
        if not packed.mixing:
            value = lanes.scale(value, load(belief[1], lane) - top)
        store(plain, lane, value)
        total = total + value
    return lanes.sum_across(total), top


@inline
def copy_row(packed: PackedMatrix, source: Scratch, at: int, target: Scratch, to: int) -> None:
    for lane in range(0, size(packed), LANES):
        store(target, to + lane, load(source, at + lane))


@inline
def write_row(packed: PackedMatrix, row: Scratch, factor: Lanes, table: Floats, step: int) -> None:
    """table[step] = row * factor"""
    for lane in range(0, size(packed), LANES):
        at = step * size(packed) + lane
        lanes.store_some(table, at, size(packed) - lane, load(row, lane) * factor)
