"""Emission families: one file each, and one line here."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.model.emissions.base import Emission
from streamhmm.model.emissions.bernoulli import Bernoulli
from streamhmm.model.emissions.categorical import Categorical
from streamhmm.model.emissions.classifier import Classifier
from streamhmm.model.emissions.gaussian import Gaussian
from streamhmm.model.emissions.gaussian_mixture import GaussianMixture
from streamhmm.model.emissions.multivariate_gaussian import MultivariateGaussian
from streamhmm.model.emissions.poisson import Poisson
from streamhmm.model.emissions.student_t import StudentT
from streamhmm.schema import fold

FAMILIES: dict[str, type[Emission]] = {
    family.family: family
    for family in (
        Categorical,
        Gaussian,
        Poisson,
        Bernoulli,
        StudentT,
        MultivariateGaussian,
        GaussianMixture,
        Classifier,
    )
}


def read_emission(table: Mapping[str, Any], states: Sequence[str]) -> Emission:
    name = str(fold(table.get("family", "")))
    if name not in FAMILIES:
        problem = f"unknown family {quoted(name)}" if name else "is missing"
        raise InputError(f"family: {problem}; {suggestion(name, FAMILIES)}")
    family = FAMILIES[name]
    return family.from_table(family.table_type.model_validate({**table, "family": name}), states)
