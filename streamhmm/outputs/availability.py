"""The `availability` topic: whether there is evidence for what `state` says."""

from typing import Any

from streamhmm.outputs.base import Output, Stream
from streamhmm.protocol.messages import Outgoing


class AvailabilityOutput(Output[Any]):
    """Ingest decides it, since an offline stream takes no ticks."""

    kind = "availability"

    def announce(self, stream: Stream) -> None:
        if stream.is_online is not None:
            word = b"online" if stream.is_online else b"offline"
            topic = f"{self.prefix}{stream.name}/{self.kind}"
            self.results.messages.append(Outgoing(topic, word, qos=1, retain=True))
