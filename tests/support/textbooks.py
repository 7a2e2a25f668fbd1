"""Worked examples with known answers, from textbooks and from other libraries' tests."""

from typing import NamedTuple

from streamhmm import Model


class Example(NamedTuple):
    """Each expected value comes with how far off it may be, which its printed digits decide."""

    model: Model
    seen: list
    expected: dict


def example(model, seen, path=None, **expected):
    return Example(model, seen, expected | ({"viterbi_path": (path, 0)} if path else {}))


# The weather from a piece of seaweed. Its values come from enumerating every path.
SEAWEED = Model.categorical(
    [0.63, 0.17, 0.2],
    [[0.5, 0.375, 0.125], [0.25, 0.125, 0.625], [0.25, 0.375, 0.375]],
    [[0.6, 0.2, 0.15, 0.05], [0.25, 0.25, 0.25, 0.25], [0.05, 0.1, 0.35, 0.5]],
)
DRY, DRYISH, DAMP, SOGGY = range(4)
SUNNY, CLOUDY, RAINY = range(3)

# Balls from four boxes, a textbook model with forbidden moves. Also by enumeration.
FOUR_BOXES = Model.categorical(
    [0.25] * 4,
    [[0, 1, 0, 0], [0.4, 0, 0.6, 0], [0, 0.4, 0, 0.6], [0, 0, 0.5, 0.5]],
    [[0.5, 0.5], [0.3, 0.7], [0.6, 0.4], [0.8, 0.2]],
)

# Li Hang's examples 10.2 and 10.3, as in github.com/SmirkCao/Lihang, CH10/unit_test.py.
THREE_BOXES = Model.categorical(
    [0.2, 0.4, 0.4],
    [[0.5, 0.2, 0.3], [0.3, 0.5, 0.2], [0.2, 0.3, 0.5]],
    [[0.5, 0.5], [0.4, 0.6], [0.7, 0.3]],
)

# Russell and Norvig's umbrella, as in github.com/aimacode/aima-python, tests/test_probability.py.
# State 0 is rain, and symbol 0 an umbrella.
UMBRELLA = Model.categorical([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], [[0.9, 0.1], [0.2, 0.8]])

# Wikipedia's rainy and sunny days, as in hmmlearn's tests/test_categorical_hmm.py.
RAINY_SUNNY = Model.categorical(
    [0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.1, 0.4, 0.5], [0.6, 0.3, 0.1]]
)

# From the tests of github.com/rust-bio/rust-bio, src/stats/hmm/mod.rs.
TWO_GAUSSIANS = Model.gaussian([0.5, 0.5], [[0.5, 0.5], [0.4, 0.6]], [0, 2], [1, 1])

# The dishonest casino of Durbin, Eddy, Krogh and Mitchison, Biological Sequence Analysis, from
# public transcriptions. The even start is assumed. A traceback at a fixed lag gets it wrong.
CASINO = Model.categorical([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], [[1 / 6] * 6, [0.1] * 5 + [0.5]])
ROLLS = (
    "315116246446644245311321631164152133625144543631656626566666"
    "651166453132651245636664631636663162326455236266666625151631"
    "222555441666566563564324364131513465146353411126414626253356"
    "366163666466232534413661661163252562462255265252266435353336"
    "233121625364414432335163243633665562466662632666612355245242"
)
LOADED = [(48, 66), (78, 112), (179, 192), (270, 289)]  # where the best path has the loaded die


def _two_states(*first):
    return [[each, 1 - each] for each in first]


EXAMPLES = {
    "seaweed": example(
        SEAWEED,
        [DRY, DAMP, SOGGY],
        [SUNNY, CLOUDY, RAINY],
        likelihood=(0.02690140625, 1e-12),
        viterbi_prob=(0.01107421875, 1e-12),
        delta=(
            [
                [0.378, 0.0425, 0.01],
                [0.02835, 0.0354375, 0.0165375],
                [0.00070875, 0.0026578125, 0.01107421875],
            ],
            1e-12,
        ),
    ),
    # Each step's largest delta would say sunny, sunny, rainy.
    "seaweed, not greedy": example(
        SEAWEED, [DRY, DRYISH, DAMP], [SUNNY, CLOUDY, RAINY], viterbi_prob=(0.007751953125, 1e-12)
    ),
    "four boxes": example(
        FOUR_BOXES, [0, 1, 0], [0, 1, 2], likelihood=(0.13842, 1e-12), viterbi_prob=(0.0315, 1e-12)
    ),
    "three boxes": example(
        THREE_BOXES,
        [0, 1, 0],
        [2, 2, 2],
        likelihood=(0.13022, 5e-6),
        viterbi_prob=(0.0147, 5e-6),
        alpha=([[0.1, 0.16, 0.28], [0.077, 0.1104, 0.0606], [0.04187, 0.03551, 0.05284]], 5e-6),
    ),
    "umbrella": example(
        UMBRELLA,
        [0, 0, 1, 0, 0],
        [0, 0, 1, 0, 0],
        smoothed=(_two_states(0.8673, 0.8204, 0.3075, 0.8204, 0.8673), 1e-4),
    ),
    "umbrella on alternate days": example(
        UMBRELLA,
        [0, 1, 0, 1, 0],
        [0, 1, 1, 1, 0],
        smoothed=(_two_states(0.7177, 0.2324, 0.6072, 0.2324, 0.7177), 1e-4),
    ),
    "rainy and sunny": example(
        RAINY_SUNNY,
        [0, 1, 2],
        [1, 0, 0],
        viterbi_prob=(0.01344, 5e-6),
        smoothed=(_two_states(0.23170303, 0.62406281, 0.86397706), 1e-6),
    ),
    "Gaussian path": example(
        TWO_GAUSSIANS,
        [-0.1, 0.1, -0.2, 0.5, 0.8, 1.1, 1.2, 1.5, 0.5, 0.2],
        [0, 0, 0, 0, 0, 1, 1, 1, 0, 0],
        viterbi_prob=(2.64e-8, 1e-9),
    ),
    "Gaussian likelihood": example(
        TWO_GAUSSIANS, [0.1, 1.5, 1.8, 2.2, 0.5], likelihood=(0.000782, 1e-5)
    ),
    "casino": example(
        CASINO,
        [int(roll) - 1 for roll in ROLLS],
        [int(any(start <= step < end for start, end in LOADED)) for step in range(len(ROLLS))],
    ),
}
