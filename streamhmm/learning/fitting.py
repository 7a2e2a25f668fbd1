"""`fit`: from readings, with or without labels, to a model that is ready to run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from streamhmm.arrays import Floats
from streamhmm.errors import InputError, quoted
from streamhmm.learning.calibration import FALSE_ALARM_RATE, LEAST_FALSE_ALARM_RATE, calibrated
from streamhmm.learning.classifier import as_scores
from streamhmm.learning.dataset import Dataset
from streamhmm.learning.em import Trainer, log_likelihood, prior_of
from streamhmm.learning.encoding import MAX_LABELS, as_dataset, states_of_labels
from streamhmm.learning.finishing import in_rising_order, shortened
from streamhmm.learning.forms import Form, forms_for
from streamhmm.learning.rates import learns_rates
from streamhmm.learning.selection import MOST_AUTO_STATES, Search, Trial
from streamhmm.model.inputs import Symbol
from streamhmm.model.model import Model, Observations
from streamhmm.model.parameters import distinct
from streamhmm.schema import Section, fold, located

MAX_CELLS = 100_000_000  # steps times states; a fit holds a few such tables of float64

# Steps that each stage looks at. Only the last run of EM sees them all.
_CHOOSING_WITH_LABELS, _CHOOSING, _RESTARTING = 40_000, 12_000, 40_000
_TOO_FEW_TO_CHOOSE = 10
_CHOSEN, _RESTARTED, _TRAINED = 0.6, 0.7, 0.95  # shares of the work, for progress


class Options(Section):
    states: Annotated[int, Field(ge=1, le=MAX_LABELS)] | Literal["auto"] | list[str] | None = None
    family: str | dict[str, str] | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    restarts: Annotated[int, Field(ge=1, le=10_000)] = 12
    iterations: Annotated[int, Field(ge=1)] = 300
    tolerance: Annotated[float, Field(ge=0)] | None = None
    pseudo_count: Annotated[float, Field(ge=0, le=1e9)] = 0.5
    floors: bool = True
    false_alarm_rate: Annotated[float, Field(ge=LEAST_FALSE_ALARM_RATE, le=0.5)] | None = (
        FALSE_ALARM_RATE
    )
    exact: bool = False  # keep EM's own result: its initial distribution, and every digit


@dataclass(frozen=True)
class Fit:
    model: Model
    log_likelihood: float  # of the readings, with the initial distribution that suits them best
    saved_log_likelihood: float  # the same under `model`, which starts as a stream joined midway
    steps: int
    sequences: int
    labelled_steps: int
    iterations: int
    converged: bool
    family: str
    description: str
    trials: list[Trial] = field(repr=False)
    notes: list[str]

    def report(self) -> str:
        """How a model came about, for its user and for the top of its file."""
        lines = [
            f"Fitted to {self.steps:,} steps; sequences: {self.sequences:,};"
            f" labels: {self.labelled_steps:,}",
            f"States: {', '.join(self.model.states)}",
            f"Emissions: {self.description}",
        ]
        if self.trials:
            lines.append(f"Chosen from {len(self.trials)} forms, on held-out stretches")
        lines += [
            f"Log-likelihood: {self.log_likelihood:.3f}, with the best start for this data",
            f"As saved, to join a stream midway: {self.saved_log_likelihood:.3f}",
        ]
        return "\n".join([*lines, *(f"Note: {text}" for text in self.notes)])

    def summary(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        score = "mistakes_per_step" if self.labelled_steps else "log_likelihood_per_step"
        sign = 1 if self.labelled_steps else -1
        plain = {key: value for key, value in vars(self).items() if key not in ("model", "trials")}
        return plain | {
            "states": list(self.model.states),
            "inputs": list(self.model.inputs),
            "anomaly": self.model.anomaly and self.model.anomaly.model_dump(),
            "held_out": [
                {"family": form.name, "states": len(model.states), score: sign * loss}
                for form, model, loss, _ in self.trials
            ],
        }


def fit(
    observations: Observations,
    labels: ArrayLike | None = None,
    *,
    start: Model | None = None,
    lengths: Sequence[int] | None = None,
    times: ArrayLike | None = None,
    symbols: Mapping[str, Sequence[Symbol]] | None = None,
    on_progress: Callable[[float], None] | None = None,
    **options: Any,
) -> Fit:
    """Learn a model. `lengths` cuts the observations into sequences; see `Options` for the rest.

    A label of None or NaN leaves its step's state unknown.
    """
    with located("fit"):
        checked = Options(**options)
    data = as_dataset(observations, start, labels, lengths, times, symbols or {})
    return fit_dataset(data, checked, start, on_progress)


def fit_dataset(
    data: Dataset,
    options: Options,
    start: Model | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> Fit:
    if start is not None and (options.family or options.states not in (None, len(start.states))):
        raise InputError("a starting model already has its states and families")
    if data.labels is not None and not data.states:
        raise InputError("no step has a label")
    if fold(options.family) == "classifier":
        data, start = as_scores(data)
    data = _labelled_for(data, start, options)
    return _Job(data, options, on_progress or (lambda _: None)).run(start)


def _labelled_for(data: Dataset, start: Model | None, options: Options) -> Dataset:
    """With its labels counted in the states that the model will have."""
    names = options.states if isinstance(options.states, list) else start and start.states
    if data.labels is None:
        return data
    if names:
        codes = states_of_labels(data.states, distinct(names))
        return replace(data, states=tuple(names), labels=codes[data.labels])
    if options.states not in (None, "auto", len(data.states)):
        raise InputError(f"the labels name {len(data.states)} states, not {options.states}")
    if len(data.states) == 1:
        raise InputError(
            f"every label is {quoted(data.states[0])}; label some steps of another state"
        )
    return data


class _Job:
    def __init__(self, data: Dataset, options: Options, report: Callable[[float], None]) -> None:
        self.data, self.options, self.report = data, options, report
        self.columns = data.columns()
        prior = prior_of(self.columns, options.pseudo_count, options.floors)
        self.search = Search(self.columns, prior, np.random.default_rng(options.seed))
        self.trials: list[Trial] = []
        self.notes: list[str] = []

    def run(self, start: Model | None) -> Fit:
        data, options = self.data, self.options
        if start is None:
            form, model = self._first_model()
            trainer = self.search.trainer(form)
            family, description = form.name, form.describe(self.columns)
        else:
            self._check_size(len(start.expanded.initial))
            model, trainer = start, Trainer(self.search.prior)
            family = ", ".join(dict.fromkeys(each.family for each in start.emissions.values()))
            description = f"the starting model's emissions ({family})"

        def on_iteration(done: int) -> None:
            self.report(_RESTARTED + (_TRAINED - _RESTARTED) * (done / options.iterations) ** 0.5)

        model, posterior, iterations, converged = trainer.train(
            model, data, options.iterations, options.tolerance, on_iteration
        )
        best = posterior.log_likelihood if data.labels is None else log_likelihood(model, data)
        self._add_notes(model, posterior.occupancy, posterior.transitions, converged)

        if not options.exact:
            allowed = np.ones(len(model.states)) if start is None else start.initial > 0
            weights = (posterior.occupancy + 1) * allowed
            model = model.replace(initial=weights / weights.sum())
        if start is None and data.labels is None:
            names = options.states if isinstance(options.states, list) else model.states
            model = in_rising_order(model, data, posterior.weights, distinct(names))
        if not options.exact:
            model = shortened(model, data.sample(_RESTARTING))
        if (rate := options.false_alarm_rate) is not None:
            anomaly, drifts = calibrated(model, trainer, data, rate, self.search.random)
            if drifts:
                self.notes.append(
                    "the readings wander in ways that the states do not explain, so the anomaly"
                    " threshold is extrapolated, and false alarms may be commoner than asked"
                )
            model = model.replace(anomaly=anomaly)
        self.report(1.0)
        return Fit(
            model,
            log_likelihood=best,
            saved_log_likelihood=best if options.exact else log_likelihood(model, data),
            steps=len(data),
            sequences=len(data.starts),
            labelled_steps=data.labelled_steps,
            iterations=iterations,
            converged=converged,
            family=family,
            description=description,
            trials=self.trials,
            notes=self.notes,
        )

    def _first_model(self) -> tuple[Form, Model]:
        data, search, asked = self.data, self.search, self.options.states
        size = len(data.states) or (len(asked) if isinstance(asked, list) else asked)
        if not isinstance(size, int):
            size = None if len(data) >= _TOO_FEW_TO_CHOOSE else 2
        if size == 0:
            raise InputError("states: needs one or more names")
        self._check_size(size or MOST_AUTO_STATES)
        forms = forms_for(self.columns, data, self.options.family)
        expected = len(forms) * (1 if size else MOST_AUTO_STATES)

        def tried(trial: Trial) -> Trial:
            self.trials.append(trial)
            self.report(_CHOSEN * len(self.trials) / expected)
            return trial

        form, models = forms[0], []
        if expected > 1 and (data.labelled_steps or len(data)) >= _TOO_FEW_TO_CHOOSE:
            sample = data.sample(_CHOOSING if data.labels is None else _CHOOSING_WITH_LABELS)
            form, model, *_ = search.choose(forms, sample, size, tried)
            models.append(model)
        if data.labels is not None:
            return form, search.seeded(form, data, data.states, data.label_weights())

        if size is None:
            size = len(models[0].states)
            if size == MOST_AUTO_STATES:
                self.notes.append(f"the search stops at {size} states, and more might fit better")
        sample, restarts = data.sample(_RESTARTING), self.options.restarts
        starts = search.clusterings(sample, size, restarts)
        models.append(search.from_clusterings(form, sample, size, starts, 1 + restarts // 4).model)
        # What suited the first step of a sample says nothing about the first step of the whole.
        models = [model.replace(initial=np.full(size, 1 / size)) for model in models]
        return form, max(models, key=lambda model: log_likelihood(model, data))

    def _check_size(self, states: int) -> None:
        if len(self.data) * states > MAX_CELLS:
            raise InputError(
                f"{len(self.data):,} steps of {states} states are too many; "
                f"fit on {MAX_CELLS // states:,} steps at most"
            )

    def _add_notes(self, model: Model, occupancy: Floats, moves: Floats, converged: bool) -> None:
        notes = self.notes
        if not converged:
            notes.append(f"was still improving after {self.options.iterations} iterations")
        if model.continuous:
            if not learns_rates(model):
                notes.append("with a shortest stay, a timed model learns only its emissions")
        elif forbidden := round(moves[model.transitions == 0].sum()):
            notes.append(
                f"the labels make {forbidden} moves that the model forbids, and still does"
            )
        for state, steps in zip(model.states, occupancy, strict=True):
            if steps < _TOO_FEW_TO_CHOOSE:
                notes.append(f"state {quoted(state)} rests on only {steps:.0f} of the steps")
        for column in self.columns:
            if len(column.distinct) == 1:
                notes.append(f"{column.name} never changes, so it tells nothing")
            elif symbols := column.input.symbols:
                counts = np.bincount(column.present.astype(np.intp))
                if once := [symbols[index] for index in np.flatnonzero(counts == 1)]:
                    notes.append(
                        f"{column.name}: seen only once, so maybe mistyped: {quoted(once)}"
                    )
