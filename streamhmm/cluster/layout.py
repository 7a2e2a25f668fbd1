"""Which partition each topic goes to, as subject mappings for the servers."""

import hashlib
import json
from collections.abc import Iterator
from itertools import count

from streamhmm.cluster import subjects
from streamhmm.config.service import Config
from streamhmm.config.setup import Setup
from streamhmm.errors import InputError, quoted
from streamhmm.protocol.filters import overlap
from streamhmm.protocol.topics import Pattern


class Layout:
    """A decoder's streams are spread by their names, or else are all in partition 0."""

    def __init__(self, config: Config, setup: Setup) -> None:
        if config.cluster is None:
            raise InputError("there is no [cluster] table; add one, with nats and partitions")
        if config.broker.embedded:
            raise InputError("broker.embedded: a cluster's broker is NATS; give its MQTT url")
        self.partitions = config.cluster.partitions
        self.decoders = list(setup.decoders)
        patterns = {name: setup.routes.patterns(name) for name in setup.decoders}

        # The server picks any one of the mappings that match, so no two may overlap.
        users: dict[str, list[tuple[str, Pattern]]] = {}
        for wide in setup.routes.input_filters():
            _check_mappable(wide, setup)
            users[wide] = [
                (name, pattern)
                for name, own in patterns.items()
                for pattern in own
                if overlap(wide, pattern.filter)
            ]
        self.whole = _kept_whole(setup, users)  # the reason, by decoder

        self._mappings = {f"{subjects.ECHO}.>": ">"}
        for wide, ((name, pattern), *_) in users.items():
            self._mappings |= self._mapped(wide, None if name in self.whole else pattern.level)
        self.digest = hashlib.sha256(json.dumps(self._mappings).encode()).hexdigest()[:16]

    def server_config(self) -> str:
        answer = {subjects.QUESTION: f"{subjects.ANSWER}.{self.partitions}.{self.digest}"}
        lines = ["", "# From streamhmm cluster-config. Every server needs the same lines."]
        lines += [
            f"# Decoder {name} is not spread over partitions: {reason}."
            for name, reason in self.whole.items()
        ]
        lines += ["mappings {"]
        lines += [
            f"  {_string(source)}: {_string(target)}"
            for source, target in (self._mappings | answer).items()
        ]
        return "\n".join([*lines, "}"])

    def _mapped(self, topic_filter: str, level: int | None) -> Iterator[tuple[str, str]]:
        tokens, numbers = subjects.subject_of(topic_filter).split("."), count(1)
        kept = [f"{{{{wildcard({next(numbers)})}}}}" if each == "*" else each for each in tokens]
        partition = "0"
        if level is not None:
            partition = f"{{{{partition({self.partitions},{tokens[: level + 1].count('*')})}}}}"
        yield ".".join(tokens), subjects.in_log(partition, ".".join(kept))
        if tokens[-1] == ">":  # unlike #, it does not match its parent
            yield ".".join(tokens[:-1]), subjects.in_log(partition, ".".join(kept[:-1]))


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _kept_whole(setup: Setup, users: dict[str, list[tuple[str, Pattern]]]) -> dict[str, str]:
    whole = {
        name: "stream_field names its streams"
        for name, decoder in setup.decoders.items()
        if any(source.stream_fields for source in decoder.sources)
    }
    for wide, sharing in users.items():
        levels = {pattern.level for _, pattern in sharing}
        level = levels.pop()
        if levels or level is None or wide.split("/")[level : level + 1] != ["+"]:
            for name, _ in sharing:
                whole.setdefault(name, f"no one level of {wide} names the stream")
    while tied := {
        name: f"it shares {wide} with a decoder that is not"
        for wide, sharing in users.items()
        if any(name in whole for name, _ in sharing)
        for name, _ in sharing
        if name not in whole
    }:
        whole |= tied
    return whole


def _check_mappable(wide: str, setup: Setup) -> None:
    """A mapping takes every message that matches it, be it ours or the server's own."""
    levels = wide.split("/")
    is_open = levels[0] in ("+", "#") and (levels[-1] in ("+", "#"))
    if is_open or wide.startswith(("$", "_INBOX/", "_streamhmm/")):
        raise InputError(
            f"{quoted(wide)} could match NATS's own subjects;"
            " in a cluster, start or end each topic with a fixed level of your own"
        )
    outputs = [setup.topics.status, setup.topics.errors]
    for name in setup.decoders:
        kinds = ("estimate", "state", "path", "anomaly", "availability")
        outputs += [setup.topics.of(name, "+", kind) for kind in kinds]
    if setup.discovery:
        outputs += [setup.discovery.birth, f"{setup.discovery.prefix}/sensor/+/+/config"]
    for output in outputs:
        subjects.subject_of(output)
        if overlap(wide, output):
            raise InputError(
                f"{quoted(wide)} also matches {output}, which a cluster must not redirect;"
                " narrow the topic"
            )
