"""MQTT for the daemon and the tools.

`embedded_broker` is in `streamhmm.mqtt.embedded`, because amqtt is slow to import.
"""

from streamhmm.mqtt.backoff import Backoff
from streamhmm.mqtt.connecting import connect
from streamhmm.mqtt.credentials import check_credentials
from streamhmm.mqtt.errors import AnswerLost, LinkError
from streamhmm.mqtt.link import Link
from streamhmm.mqtt.redeliveries import Redeliveries
from streamhmm.mqtt.refusals import Refusals

__all__ = [
    "AnswerLost",
    "Backoff",
    "Link",
    "LinkError",
    "Redeliveries",
    "Refusals",
    "check_credentials",
    "connect",
]
