"""Exact hidden Markov model decoding of live sensor streams."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamhmm.errors import InputError
    from streamhmm.learning.evaluation import evaluate
    from streamhmm.learning.fitting import fit
    from streamhmm.model.decoder import Decoder
    from streamhmm.model.model import Model

__all__ = ["Decoder", "InputError", "Model", "evaluate", "fit"]

# Loaded on first use, so that `streamhmm --help` does not wait for numba.
_HOMES = {
    "Decoder": "model.decoder",
    "InputError": "errors",
    "Model": "model.model",
    "evaluate": "learning.evaluation",
    "fit": "learning.fitting",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamhmm' has no attribute {name!r}")
    return getattr(import_module(f"streamhmm.{_HOMES[name]}"), name)
