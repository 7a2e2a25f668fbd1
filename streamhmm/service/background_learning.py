"""Learning in the background from live streams, into a candidate model file."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

import structlog

from streamhmm.config.setup import DecoderSetup
from streamhmm.errors import InputError
from streamhmm.inference.bank import Filtered
from streamhmm.ingest.steps import Steps
from streamhmm.learning.online import Candidate, OnlineLearner
from streamhmm.outputs.results import Observer
from streamhmm.runner.service_state import ServiceState
from streamhmm.times import format_time

log = structlog.get_logger()


@dataclass
class _Learning:
    setup: DecoderSetup
    learner: OnlineLearner
    since: float


class BackgroundLearner(Observer):
    """It only ever writes the candidate. The running model changes when someone reloads it."""

    def __init__(self, service: ServiceState) -> None:
        self._service = service
        self._learning: dict[str, _Learning] = {}

    def stepped(self, decoder: DecoderSetup, steps: Steps, filtered: Filtered) -> None:
        if (
            config := self._service.config.decoders.get(decoder.name)
        ) is None or config.learn is None:
            return
        learning = self._learning.get(decoder.name)
        if learning is None or (
            learning.setup is not decoder and not decoder.is_same_as(learning.setup)
        ):
            learning = _Learning(decoder, OnlineLearner(decoder.model), time.monotonic())
            self._learning[decoder.name] = learning
        learning.setup, stop = decoder, 0
        for stream, count in zip(steps.streams, steps.counts, strict=True):
            run, stop = slice(stop, stop + count), stop + count
            learning.learner.add(
                stream.name, steps.values[run], steps.times[run], not filtered.step[run.start]
            )

    async def run(self) -> None:
        self._service.observers.append(self)
        while True:
            await asyncio.sleep(1)
            for name, learning in list(self._learning.items()):
                decoder = self._service.config.decoders.get(name)
                if decoder is None or decoder.learn is None:
                    del self._learning[name]
                elif time.monotonic() - learning.since >= decoder.learn.every:
                    learning.since = time.monotonic()
                    await self._learn(learning, decoder.learn.candidate)

    async def _learn(self, learning: _Learning, path: Path) -> None:
        try:
            candidate = await asyncio.to_thread(learning.learner.learn, learning.learner.take())
            if candidate is None:
                return
            await asyncio.to_thread(_write, candidate, path)
        except (InputError, OSError) as error:
            log.error(
                "no candidate model was written", decoder=learning.setup.name, cause=str(error)
            )
            return
        log.info(
            "wrote a candidate model",
            decoder=learning.setup.name,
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
