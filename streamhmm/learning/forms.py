"""The forms that a model's emissions may take, and which are worth trying on some data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.learning import bins
from streamhmm.learning.columns import MOST_CODES, ColumnSummary
from streamhmm.learning.dataset import UNLABELLED, Dataset
from streamhmm.learning.encoding import MAX_SYMBOLS
from streamhmm.model.emissions.base import Emission
from streamhmm.model.emissions.bernoulli import Bernoulli
from streamhmm.model.emissions.categorical import Categorical
from streamhmm.model.emissions.gaussian import Gaussian
from streamhmm.model.emissions.gaussian_mixture import GaussianMixture
from streamhmm.model.emissions.multivariate_gaussian import MAX_INPUTS, MultivariateGaussian
from streamhmm.model.emissions.poisson import Poisson
from streamhmm.model.emissions.student_t import StudentT
from streamhmm.model.inputs import BinaryInput
from streamhmm.schema import fold

_WORDS = {
    "poisson": "Poisson counts",
    "gaussian": "a Gaussian",
    "tied": "a joint Gaussian with tied covariance",
    "full": "a joint Gaussian with full covariance",
    "student_t": "heavy tails (Student's t)",
    "bins": "bins",
    "gaussian_mixture": "a mixture of Gaussians",
    "bernoulli": "on or off",
    "categorical": "symbols",
}
FAMILIES = (*_WORDS, "multivariate_gaussian", "classifier")

_JOINT = ("tied", "full")
_COMPONENTS = 3
_FIRST_DF = 4.0
_MOST_BINS = 12


@dataclass(frozen=True)
class Form:
    name: str
    kinds: tuple[str, ...]  # by column: a key of _WORDS
    most_bins: int = _MOST_BINS
    labelled_emissions: bool = False

    def describe(self, columns: Sequence[ColumnSummary]) -> str:
        names: dict[str, list[str]] = {}
        for kind, column in zip(self.kinds, columns, strict=True):
            names.setdefault(kind, []).append(column.name)
        return "; ".join(f"{_WORDS[kind]} for {', '.join(each)}" for kind, each in names.items())

    def blank(
        self, columns: Sequence[ColumnSummary], data: Dataset, states: int
    ) -> dict[str, Emission]:
        """Emissions under which all states are alike."""
        emissions: dict[str, Emission] = {}
        for kind, run in groupby(range(len(columns)), key=self.kinds.__getitem__):
            places = list(run)
            if kind in _JOINT:
                joint = _joint([columns[place] for place in places], states, kind == "tied")
                emissions["_".join(joint.names)] = joint
            else:
                emissions |= {
                    columns[p].name: self._one(kind, columns[p], data, p, states) for p in places
                }
        return emissions

    def _one(
        self, kind: str, column: ColumnSummary, data: Dataset, place: int, states: int
    ) -> Emission:
        mean, std = np.full(states, column.centre), np.full(states, column.spread)
        if kind == "bins":
            if column.is_few or (column.may_be_codes and self.most_bins == MOST_CODES):
                edges = bins.every_edge(column)
            elif data.labels is None:
                edges = bins.level_edges(column, _MOST_BINS)
            else:
                edges = bins.telling_edges(data.values[:, place], data.labels, self.most_bins)
            return Categorical(_even(states, len(edges) + 1), bins=edges)
        if kind == "categorical":
            symbols = column.input.symbols or range(max(2, int(column.distinct[-1]) + 1))
            return Categorical(_even(states, len(symbols)), list(symbols))
        if kind == "bernoulli":
            return Bernoulli(np.full(states, 0.5))
        if kind == "poisson":
            return Poisson(np.full(states, column.present.mean() or 1.0))
        # A mixture begins as one Gaussian, which `split` divides once the states differ.
        return (
            StudentT(mean, std, np.full(states, _FIRST_DF))
            if kind == "student_t"
            else Gaussian(mean, std)
        )

    def split(
        self, columns: Sequence[ColumnSummary], emissions: Mapping[str, Emission]
    ) -> dict[str, Emission]:
        wanted = {
            c.name
            for c, kind in zip(columns, self.kinds, strict=True)
            if kind == "gaussian_mixture"
        }
        return {
            name: _mixture(each) if name in wanted and isinstance(each, Gaussian) else each
            for name, each in emissions.items()
        }


def _even(states: int, choices: int) -> Floats:
    return np.full((states, choices), 1 / choices)


def _joint(columns: Sequence[ColumnSummary], states: int, tied: bool) -> MultivariateGaussian:
    covariance = np.diag([column.spread**2 for column in columns])
    return MultivariateGaussian(
        [column.name for column in columns],
        np.tile([column.centre for column in columns], (states, 1)),
        covariance if tied else np.tile(covariance, (states, 1, 1)),
    )


def _mixture(whole: Gaussian) -> GaussianMixture:
    means = whole.mean[:, None] + whole.std[:, None] * np.linspace(-1, 1, _COMPONENTS)
    components = Gaussian(means.ravel(), whole.std.repeat(_COMPONENTS) / 2)
    return GaussianMixture(_even(len(means), _COMPONENTS), components)


def forms_for(
    columns: Sequence[ColumnSummary], data: Dataset, family: str | Mapping[str, str] | None
) -> list[Form]:
    """Plainest first. `family` is for every number, or for the inputs that it names."""
    asked = dict.fromkeys((c.name for c in columns), family) if isinstance(family, str) else family
    names = [column.name for column in columns]
    for name in (asked or {}).keys() - set(names):
        raise InputError(f"family: there is no input {quoted(name)}; {suggestion(name, names)}")
    settled = [_settled(column, (asked or {}).get(column.name)) for column in columns]

    forms: dict[tuple[object, ...], Form] = {}
    # With labels, a tied covariance is the one to beat: it has the least to overfit.
    gaussians = ("gaussian", "tied") if data.labels is None else ("tied", "gaussian")
    for name in ("poisson", *gaussians, "full", "student_t", "bins", "gaussian_mixture"):
        kinds = tuple(
            _kind(name, given, column, data, place)
            for place, (given, column) in enumerate(zip(settled, columns, strict=True))
        )
        if name not in kinds and None in settled:
            continue
        if name in _JOINT and None in settled and not 1 < kinds.count(name) <= MAX_INPUTS:
            continue
        name = name if name in kinds else kinds[0]
        for form in _variants(Form(name, kinds), columns, data):
            forms.setdefault((form.kinds, form.most_bins, form.labelled_emissions), form)
    return list(forms.values())


def _variants(form: Form, columns: Sequence[ColumnSummary], data: Dataset) -> Iterator[Form]:
    sizes = [form]
    cut = [
        c for kind, c in zip(form.kinds, columns, strict=True) if kind == "bins" and not c.is_few
    ]
    if cut and data.labels is not None:
        sizes = [replace(form, name=f"bins ({n})", most_bins=n) for n in (_MOST_BINS, 5, 2)]
    if any(column.may_be_codes for column in cut):
        sizes.append(replace(form, name="bins (each value)", most_bins=MOST_CODES))
    for each in sizes:
        yield each
        if data.labels is not None and not data.fully_labelled:
            # Where the form is wrong, many unlabelled steps pull the states away from the labels.
            yield replace(each, name=f"{each.name}, from labelled steps", labelled_emissions=True)


def _settled(column: ColumnSummary, family: str | None) -> str | None:
    """The kind that a column has to take, if it is not open to choice."""
    if not len(column.present):
        raise InputError(f"{column.name}: has no readings")
    family = None if family is None else str(fold(family))
    if family is not None and (family not in FAMILIES or family == "classifier"):
        raise InputError(f"family: unknown family {quoted(family)}; {suggestion(family, FAMILIES)}")
    if column.input.symbols is not None:
        return "categorical"
    if isinstance(column.input, BinaryInput):
        return "bernoulli"
    if family == "poisson" and not column.is_count:
        raise InputError(f"{column.name}: poisson needs counts (whole numbers, 0 or more)")
    if family == "bernoulli" and not np.isin(column.distinct, (0, 1)).all():
        raise InputError(f"{column.name}: bernoulli needs on/off, true/false or 1/0")
    if family == "categorical":
        top = column.distinct[-1]
        is_code = top < MOST_CODES or (top < MAX_SYMBOLS and len(column.distinct) > 0.9 * top)
        return "categorical" if column.is_count and is_code else "bins"
    if family is None and len(column.distinct) == 1:
        return "gaussian"  # the same in every state, so it says nothing and refuses nothing
    return family or ("bernoulli" if column.is_binary else None)


def _kind(form: str, settled: str | None, column: ColumnSummary, data: Dataset, place: int) -> str:
    if settled == "multivariate_gaussian":
        return "full" if form == "full" else "tied"
    if settled:
        return settled
    if form == "poisson" and _may_be_poisson(column, data, place):
        return form
    return "bins" if column.is_few else "gaussian" if form == "poisson" else form


def _may_be_poisson(column: ColumnSummary, data: Dataset, place: int) -> bool:
    """A Poisson input refuses 12.5, so whole numbers must also vary as counts do."""
    if not column.is_count or column.distinct[-1] > 1e6:
        return False
    if data.labels is None:
        return column.resolution == 1
    known = (data.labels != UNLABELLED) & ~np.isnan(data.values[:, place])
    counts, labels = data.values[known, place], data.labels[known]
    means = (np.bincount(labels, counts) / np.maximum(np.bincount(labels), 1))[labels]
    busy = means > 0
    return bool(busy.any() and 0.5 < np.mean((counts - means)[busy] ** 2 / means[busy]) < 2)
