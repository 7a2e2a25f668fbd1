"""Transition matrices, laid out so that a step's cost follows their non-zero entries."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhmm.arrays import Floats
from streamhmm.kernels.compiler import inline
from streamhmm.kernels.lanes import LANES, Lanes, Scratch, aligned_zeros, load, splat, within_groups

# The planes of `PackedMatrix.weights`: each probability in the form that one recursion needs.
PLAIN, LOG, MANTISSA, EXPONENT = range(4)

TILE = 4

_MOST_UNROLLED = 16
_LEAST_MIXING = 2.0**-200


class PackedMatrix(NamedTuple):
    """A matrix is cut into tiles of four sources by eight destinations, and empty ones left out.

    An edge is one row of a tile: it leads from one state into a block of eight.
    """

    states: int
    mixing: bool  # every state follows every other, so a forgotten one soon comes back
    unrolled: tuple[bool, ...]  # its length, a compile-time constant, is `states` or 0
    starts: NDArray[np.uint32]  # (blocks + 1,) where each block's tiles begin
    sources: NDArray[np.uint32]  # (tiles,) each one's first, ascending within a block
    weights: Floats  # (matrices, planes, edges * LANES)


def padded(states: int) -> int:
    return -(-states // LANES) * LANES


def _tiled(squares: Floats) -> Floats:
    """A view with axes for matrix, row of tiles, source, block and lane."""
    return squares.reshape(len(squares), -1, TILE, squares.shape[2] // LANES, LANES)


def pack(matrices: Floats, *, constant: bool) -> PackedMatrix:
    """Lay out `matrices`, (count, from, to). A `constant` one is all that its streams will meet."""
    count, states, _ = matrices.shape
    unrolled = states <= _MOST_UNROLLED
    square = np.zeros((count, padded(states), padded(states)))
    square[:, :states, :states] = matrices
    tiled = _tiled(square)[:, : -(-states // TILE)]
    # The layout sets the order of sums, which must not depend on what else is in a batch.
    used = np.array(tiled.any(axis=(0, 2, 4))).T | (unrolled or not constant)
    used[~used.any(axis=1), 0] = True
    blocks, rows = np.nonzero(used)
    plain = tiled.transpose(0, 1, 3, 2, 4)[:, rows, blocks].reshape(count, -1)

    weights = aligned_zeros(count, 4, plain.shape[1])
    fraction, exponent = np.frexp(plain)
    weights[:, PLAIN] = plain
    weights[:, LOG] = np.log(plain, out=np.full_like(plain, -np.inf), where=plain > 0)
    weights[:, MANTISSA] = 2 * fraction
    weights[:, EXPONENT] = np.where(plain > 0, exponent - 1, -np.inf)
    return PackedMatrix(
        states=states,
        mixing=constant and bool(matrices.min() >= _LEAST_MIXING),
        unrolled=(True,) * (states if unrolled else 0),
        starts=np.searchsorted(blocks, np.arange(len(used) + 1)).astype(np.uint32),
        sources=(rows * TILE).astype(np.uint32),
        weights=weights,
    )


def unpack(packed: PackedMatrix, by_edge: Floats) -> Floats:
    """Values laid out like one plane of weights, as a (from, to) matrix."""
    blocks = np.repeat(np.arange(len(packed.starts) - 1), np.diff(packed.starts))
    square = np.zeros((1, padded(packed.states), padded(packed.states)))
    _tiled(square)[0, packed.sources // TILE, :, blocks] = by_edge.reshape(-1, TILE, LANES)
    return square[0, : packed.states, : packed.states]


@inline
def size(packed: PackedMatrix) -> int:
    return len(packed.unrolled) if len(packed.unrolled) else packed.states


@inline
def to_and_fro(packed: PackedMatrix, lane: int, step: int) -> int:
    """Odd steps take the blocks last to first, and so begin with what is still in the cache."""
    if len(packed.unrolled) or step % 2 == 0:
        return lane
    return (packed.states - 1) // LANES * LANES - lane


@inline
def tiles_into(packed: PackedMatrix, lane: int) -> tuple[int, int]:
    """The range of tiles, never empty, that lead into the block that starts at `lane`."""
    block, full = lane // LANES, -(-len(packed.unrolled) // TILE)
    if full:
        return block * full, (block + 1) * full
    return int(packed.starts[np.uintp(block)]), int(packed.starts[np.uintp(block + 1)])


@inline
def sources_of(packed: PackedMatrix, first: int, tile: int) -> tuple[int, int]:
    """The first source of a tile, and how many to take. `first` is its block's first tile."""
    if len(packed.unrolled):
        source = (tile - first) * TILE
        return source, min(TILE, len(packed.unrolled) - source)
    return int(packed.sources[np.uintp(tile)]), TILE


@inline
def spread(packed: PackedMatrix, row: Scratch, state: int) -> Lanes:
    """row[state] in every lane that holds a state. A short shuffle is twice as quick as a long."""
    if 0 < len(packed.unrolled) <= 4:
        return within_groups(load(row, 0), state, 2 if len(packed.unrolled) <= 2 else 4)
    return splat(row[state])


@inline
def weight(packed: PackedMatrix, matrix: int, plane: int, edge: int) -> Lanes:
    return load(packed.weights, (matrix * 4 + plane) * packed.weights.shape[2] + edge * LANES)
