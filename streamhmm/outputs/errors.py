"""The `errors` topic, within a limit on its rate."""

from streamhmm.outputs.results import Results
from streamhmm.protocol.messages import Outgoing
from streamhmm.protocol.results import Error, encode
from streamhmm.times import format_time

_BURST, _PER_SECOND = 50.0, 1.0  # reports, for each kind of trouble
_LONGEST_TOPIC = 512


class ErrorOutput:
    """One for all decoders."""

    def __init__(self, results: Results, topic: str) -> None:
        self.results, self.topic = results, topic
        self._allowances: dict[str, tuple[float, float, int]] = {}  # reports, when, suppressed

    def report(self, now: float, decoder: str, topic: str, kind: str, reason: str) -> None:
        self.results.trouble[decoder, kind] += 1
        reports, counted_at, suppressed = self._allowances.get(kind, (_BURST, now, 0))
        reports = min(_BURST, reports + max(0.0, now - counted_at) * _PER_SECOND)
        if reports < 1:
            self._allowances[kind] = reports, now, suppressed + 1
            return
        self._allowances[kind] = reports - 1, now, 0
        error = Error(topic[:_LONGEST_TOPIC], reason, kind, format_time(now), decoder, suppressed)
        self.results.messages.append(Outgoing(self.topic, encode(error)))
        self.results.tell(lambda observer: observer.reported(error))
