"""Emission families. Each file in this folder that defines one adds it everywhere."""

import pkgutil
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from streamhmm.errors import InputError, quoted, suggestion
from streamhmm.model.emissions.base import Emission
from streamhmm.schema import fold

_DEFINED = [
    each
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for each in vars(import_module(module.name)).values()
    if isinstance(each, type) and issubclass(each, Emission) and hasattr(each, "family")
]
FAMILIES = {each.family: each for each in sorted(_DEFINED, key=lambda each: each.rank)}


def read_emission(table: Mapping[str, Any], states: Sequence[str]) -> Emission:
    name = str(fold(table.get("family", "")))
    if name not in FAMILIES:
        problem = f"unknown family {quoted(name)}" if name else "is missing"
        raise InputError(f"family: {problem}; {suggestion(name, FAMILIES)}")
    family = FAMILIES[name]
    return family.from_table(family.table_type.model_validate({**table, "family": name}), states)
