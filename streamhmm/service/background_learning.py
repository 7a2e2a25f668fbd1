"""Learning in the background from live streams, into a candidate model file."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

import structlog

from streamhmm.config.setup import DecoderSetup
from streamhmm.engine.batch import Rows
from streamhmm.engine.outlet import Observer
from streamhmm.errors import InputError
from streamhmm.inference.bank import Filtered
from streamhmm.learning.online import Candidate, OnlineLearner
from streamhmm.runner.vitals import Vitals
from streamhmm.times import format_time

log = structlog.get_logger()


@dataclass
class _Study:
    setup: DecoderSetup
    learner: OnlineLearner
    since: float


class Apprentice(Observer):
    """It only ever writes the candidate. The running model changes when someone reloads it."""

    def __init__(self, vitals: Vitals) -> None:
        self._vitals = vitals
        self._studies: dict[str, _Study] = {}

    def stepped(self, decoder: DecoderSetup, rows: Rows, steps: Filtered) -> None:
        if self._vitals.config.decoders.get(decoder.name, decoder.config).learn is None:
            return
        study = self._studies.get(decoder.name)
        if study is None or (study.setup is not decoder and study.setup.table != decoder.table):
            study = _Study(decoder, OnlineLearner(decoder.model), time.monotonic())
            self._studies[decoder.name] = study
        study.setup, stop = decoder, 0
        for stream, count in zip(rows.streams, rows.counts, strict=True):
            run, stop = slice(stop, stop + count), stop + count
            study.learner.add(
                stream.name, rows.values[run], rows.times[run], not steps.step[run.start]
            )

    async def run(self) -> None:
        self._vitals.observers.append(self)
        while True:
            await asyncio.sleep(1)
            for name, study in list(self._studies.items()):
                decoder = self._vitals.config.decoders.get(name)
                if decoder is None or decoder.learn is None:
                    del self._studies[name]
                elif time.monotonic() - study.since >= decoder.learn.every:
                    study.since = time.monotonic()
                    await self._learn(study, decoder.learn.candidate)

    async def _learn(self, study: _Study, path: Path) -> None:
        try:
            candidate = await asyncio.to_thread(study.learner.learn, study.learner.take())
            if candidate is None:
                return
            await asyncio.to_thread(_write, candidate, path)
        except (InputError, OSError) as error:
            log.error("no candidate model was written", decoder=study.setup.name, cause=str(error))
            return
        log.info(
            "wrote a candidate model",
            decoder=study.setup.name,
            path=str(path),
            log_likelihood=candidate.log_likelihood,
            running_log_likelihood=candidate.running_log_likelihood,
            steps=candidate.steps,
        )


def _write(candidate: Candidate, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    candidate.model.save(
        path,
        f"A candidate, learned from live streams up to {format_time(time.time())}\n"
        f"Mean log-likelihood of {candidate.steps:,} recent steps that neither model has seen:\n"
        f"log_likelihood = {candidate.log_likelihood:.4f}\n"
        f"running_log_likelihood = {candidate.running_log_likelihood:.4f}\n"
        "Higher is better. To use it, copy it over the running model and reload.",
    )
