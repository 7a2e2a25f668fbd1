"""MQTT for the daemon and the tools.

`embedded_broker` is in `streamhmm.service.mqtt.embedded`, because amqtt is slow to import.
"""

from streamhmm.service.mqtt.backoff import Backoff
from streamhmm.service.mqtt.connecting import connect
from streamhmm.service.mqtt.credentials import check_credentials
from streamhmm.service.mqtt.errors import AnswerLost, LinkError
from streamhmm.service.mqtt.link import Link
from streamhmm.service.mqtt.redeliveries import Redeliveries

__all__ = [
    "AnswerLost",
    "Backoff",
    "Link",
    "LinkError",
    "Redeliveries",
    "check_credentials",
    "connect",
]
