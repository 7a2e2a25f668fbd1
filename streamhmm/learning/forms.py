"""The forms that a model's emissions may take, and which are worth trying on some data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from streamhmm.arrays import Floats
from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.learning import bins
from streamhmm.learning.dataset import UNLABELLED, Dataset
from streamhmm.learning.encoding import MAX_SYMBOLS
from streamhmm.model.column_summary import MOST_CODES, ColumnSummary
from streamhmm.model.emissions import FAMILIES
from streamhmm.model.emissions.base import Emission
from streamhmm.model.emissions.categorical import Categorical
from streamhmm.model.emissions.gaussian import Gaussian
from streamhmm.model.emissions.gaussian_mixture import GaussianMixture
from streamhmm.model.emissions.multivariate_gaussian import MAX_INPUTS, MultivariateGaussian
from streamhmm.model.inputs import BinaryInput
from streamhmm.model.model import Model
from streamhmm.schema import fold

# A kind is a family's name, or one of these ways to set a family up.
_VARIANTS = {
    "tied": "a joint Gaussian with tied covariance",
    "full": "a joint Gaussian with full covariance",
    "bins": "bins",
}
# What a fit tries when no family is asked for, plainest first.
_TRIED = ("poisson", "gaussian", "tied", "full", "student_t", "bins", "gaussian_mixture")
_KINDS = (*_TRIED, *sorted(FAMILIES.keys() - {*_TRIED, "classifier"}))
_JOINT = ("tied", "full")
_MOST_BINS = 12


@dataclass(frozen=True)
class Form:
    name: str
    kinds: tuple[str, ...]  # by column
    most_bins: int = _MOST_BINS
    labelled_emissions: bool = False

    def describe(self, columns: Sequence[ColumnSummary]) -> str:
        names: dict[str, list[str]] = {}
        for kind, column in zip(self.kinds, columns, strict=True):
            names.setdefault(kind, []).append(column.name)
        return "; ".join(f"{_words(kind)} for {', '.join(each)}" for kind, each in names.items())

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
                continue
            for place in places:
                column = columns[place]
                if kind == "bins":
                    edges = self._edges(column, data, place)
                    even = np.full((states, len(edges) + 1), 1 / (len(edges) + 1))
                    emissions[column.name] = Categorical(even, bins=edges)
                else:
                    emissions[column.name] = FAMILIES[kind].first_guess(column, states)
        return emissions

    def _edges(self, column: ColumnSummary, data: Dataset, place: int) -> Floats:
        if column.is_few or (column.may_be_codes and self.most_bins == MOST_CODES):
            return bins.every_edge(column)
        if data.labels is None:
            return bins.level_edges(column, _MOST_BINS)
        return bins.telling_edges(data.values[:, place], data.labels, self.most_bins)

    def split(self, columns: Sequence[ColumnSummary], model: Model) -> dict[str, Emission]:
        """The model's emissions, with each Gaussian that stands for a mixture made one."""
        emissions = dict(model.emissions)
        for column, kind in zip(columns, self.kinds, strict=True):
            if kind == "gaussian_mixture" and isinstance(whole := emissions[column.name], Gaussian):
                emissions[column.name] = GaussianMixture.split(whole)
        return emissions


def _words(kind: str) -> str:
    return _VARIANTS.get(kind) or FAMILIES[kind].description


def _joint(columns: Sequence[ColumnSummary], states: int, tied: bool) -> MultivariateGaussian:
    covariance = np.diag([column.spread**2 for column in columns])
    return MultivariateGaussian(
        [column.name for column in columns],
        np.tile([column.centre for column in columns], (states, 1)),
        covariance if tied else np.tile(covariance, (states, 1, 1)),
    )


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
    first = () if data.labels is None else ("poisson", "tied")
    for name in dict.fromkeys([*first, *_TRIED]):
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
    if family is not None and family not in _KINDS:
        hint = suggestion(family, [*_KINDS, "classifier"])
        raise InputError(f"family: unknown family {quoted(family)}; {hint}")
    if column.input.symbols is not None:
        return "categorical"
    if isinstance(column.input, BinaryInput):
        return "bernoulli"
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
