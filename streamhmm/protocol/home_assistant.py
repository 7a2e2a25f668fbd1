"""MQTT discovery: each stream appears in Home Assistant as a device with two sensors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from streamhmm.protocol.messages import Outgoing
from streamhmm.protocol.results import encode
from streamhmm.protocol.topics import Topics

# It sees all of a stream's topics: the retained state gives it a value at once, and estimates keep
# that fresh. Other messages render as nothing, which a numeric sensor ignores. Home Assistant
# records every change of value, so this moves in steps of five.
_CONFIDENCE = (
    "{% if value_json is defined and value_json is mapping and 'state' in value_json %}"
    "{% set p = value_json.probability if 'probability' in value_json"
    " else value_json.probabilities[value_json.state] %}"
    "{{ 5 * ((20 * p) | round | int) }}"
    "{% endif %}"
)


def _identifier(*parts: str) -> str:
    """Only letters, digits, - and _, and different for different parts."""
    return "__".join(
        re.sub("[^a-zA-Z0-9-]", lambda found: "_" + found[0].encode().hex("_"), part) or "_-"
        for part in parts
    )


@dataclass(frozen=True)
class Discovery:
    prefix: str  # Home Assistant's
    topics: Topics

    @property
    def birth(self) -> str:
        """Home Assistant says `online` here when it starts."""
        return f"{self.prefix}/status"

    def is_ours(self, topic: str) -> bool:
        return topic.startswith(f"{self.prefix}/sensor/{_identifier(self.topics.prefix)}__")

    def announce(
        self, decoder: str, stream: str, states: Sequence[str], estimates: bool
    ) -> list[Outgoing]:
        device = _identifier(self.topics.prefix, decoder, stream)
        state = {
            "name": "State",
            "state_topic": self.topics.of(decoder, stream, "state"),
            "value_template": "{{ value_json.state }}",
            "device_class": "enum",
            "options": list(states),
        }
        confidence = {
            "name": "Confidence",
            "state_topic": self.topics.of(decoder, stream, "+" if estimates else "state"),
            "value_template": _CONFIDENCE,
            "unit_of_measurement": "%",
            "suggested_display_precision": 0,
        }
        common = {
            "availability": [
                {"topic": self.topics.status},
                {"topic": self.topics.of(decoder, stream, "availability")},
            ],
            "availability_mode": "all",
            "device": {"identifiers": [device], "name": f"{decoder} {stream}", "model": decoder},
            "origin": {"name": "streamhmm"},
        }
        return [
            self._config(
                decoder, stream, kind, encode(sensor | common | {"unique_id": f"{device}__{kind}"})
            )
            for kind, sensor in (("state", state), ("confidence", confidence))
        ]

    def remove(self, decoder: str, stream: str) -> list[Outgoing]:
        return [self._config(decoder, stream, kind, b"") for kind in ("state", "confidence")]

    def _config(self, decoder: str, stream: str, kind: str, payload: bytes) -> Outgoing:
        node, sensor = _identifier(self.topics.prefix, decoder), _identifier(stream, kind)
        return Outgoing(f"{self.prefix}/sensor/{node}/{sensor}/config", payload, qos=1, retain=True)
