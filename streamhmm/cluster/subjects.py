"""MQTT topics as NATS subjects, and the subjects that readings travel on.

The server confirms a QoS 1 message once its own stream, `$MQTT_msgs`, has it, whether or not any
other stream does. So that is the only log that loses nothing when a server dies. It stores a
QoS 1 message under `$MQTT.msgs.` plus its subject, and never sees one at QoS 0.

A reading is therefore mapped to a subject that is already under `$MQTT.msgs.`. Every reading is
stored there, in order, and one at QoS 1 or 2 a second time, confirmed, under the prefix twice. The
partition is written twice, so that in both forms it is the fifth token, for one filter to match.
"""

from msgspec.structs import replace

from streamhmm.errors import InputError, quoted
from streamhmm.protocol.messages import Outgoing

LOG = "$MQTT_msgs"
ECHO = "_streamhmm.echo"  # mapped to what follows it, which is then not mapped again
QUESTION = "_streamhmm.question"  # mapped to an answer that describes the server's mappings
ANSWER = "_streamhmm.answer"

_STORED = "$MQTT.msgs"
_TOKENS = {"": "/", "+": "*", "#": ">"}
_DOT = "//"  # which no level can hold


def subject_of(topic_filter: str) -> str:
    levels = topic_filter.split("/")
    if " " in topic_filter or {"*", ">"} & {*levels}:
        raise InputError(
            f"NATS cannot carry the topic {quoted(topic_filter)}:"
            " it allows no space, and no level that is * or >"
        )
    return ".".join(_TOKENS.get(level, level.replace(".", _DOT)) for level in levels)


def topic_of(subject: str) -> str:
    return "/".join(
        "" if token == "/" else token.replace(_DOT, ".") for token in subject.split(".")
    )


def when_stored(topic: str) -> str:
    """The subject on which a QoS 1 message goes to the log."""
    return f"{_STORED}.{subject_of(topic)}"


def in_log(partition: str, subject: str) -> str:
    return f"{_STORED}.{partition}.streamhmm.{partition}.streamhmm.{subject}"


def log_filter(partition: int) -> str:
    return f"{_STORED}.*.*.{partition}.streamhmm.>"


def from_log(stored: str) -> tuple[str, bool]:
    """The subject that a device used, and whether this is the confirmed copy."""
    is_confirmed = stored.startswith(f"{_STORED}.{_STORED}.")
    return stored.split(".", 8 if is_confirmed else 6)[-1], is_confirmed


def escaped(message: Outgoing) -> Outgoing:
    """A stream named by a payload may hold a space, and NATS would hang up on it."""
    topic = message.topic
    return replace(message, topic=topic.replace(" ", "%20")) if " " in topic else message


def unescaped(topic: str) -> str:
    return topic.replace("%20", " ")
