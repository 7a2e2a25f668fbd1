"""The topics that we listen to and publish on."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from streamhmm.errors import InputError, quoted
from streamhmm.protocol.filters import check_filter

DEFAULT_STREAM = "default"
PING_STREAM = "$ping"
MAX_NAME_LENGTH = 256

_PLACEHOLDER = "{stream}"
_KINDS = frozenset({"estimate", "state", "path", "anomaly", "availability", "command"})

# Wildcards, separators, the escape itself, and what brokers drop a connection for.
_NONCHARACTERS = "".join(chr(plane << 16 | low) for plane in range(17) for low in (0xFFFE, 0xFFFF))
_UNSAFE = re.compile(f"[/+#%\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef{_NONCHARACTERS}]")


def as_level(text: str) -> str:
    """Any text as one topic level. Different texts stay different."""
    return _UNSAFE.sub(lambda found: quote(found[0], safe="", errors="surrogatepass"), text)


def stream_name(level: str | None, named: str | None) -> str:
    """From what the topic and the payload say of it."""
    if level is None:
        return DEFAULT_STREAM if named is None else named
    return level if named is None else f"{level}-{named}"


def check_level(name: str) -> str:
    if not name or as_level(name) != name or len(name) > MAX_NAME_LENGTH:
        raise InputError(f"{quoted(name)} should be one topic level, without / + # or %")
    return name


class Pattern:
    """A topic filter in which one level may be `{stream}`."""

    def __init__(self, text: str) -> None:
        levels = text.split("/")
        self.level = levels.index(_PLACEHOLDER) if _PLACEHOLDER in levels else None
        if self.level is not None:
            levels[self.level] = "+"
        self.filter = "/".join(levels)
        if re.search(r"\{\w*\}", self.filter):
            raise InputError(f"{quoted(text)}: the only placeholder is one whole level, {{stream}}")
        check_filter(self.filter)

    def stream_of(self, topic: str) -> str | None:
        """The stream that a matching topic names."""
        return None if self.level is None else topic.split("/")[self.level]


@dataclass(frozen=True)
class Topics:
    """Ours, under one prefix."""

    prefix: str

    @property
    def status(self) -> str:
        return f"{self.prefix}/status"

    @property
    def errors(self) -> str:
        return f"{self.prefix}/errors"

    @property
    def pong(self) -> str:
        return f"{self.prefix}/pong"

    def ping(self, decoder: str, token: str = "") -> str:
        """A command topic, so that a ping queues behind the readings that were sent before it."""
        return self.of(decoder, PING_STREAM + token, "command")

    def of(self, decoder: str, stream: str, kind: str) -> str:
        return f"{self.prefix}/{decoder}/{stream}/{kind}"

    def split(self, topic: str) -> tuple[str, str, str] | None:
        """The decoder, stream and kind of a topic that `of` makes."""
        levels = topic.removeprefix(self.prefix + "/").split("/")
        if topic.startswith(self.prefix + "/") and len(levels) == 3 and levels[2] in _KINDS:
            return levels[0], levels[1], levels[2]
        return None

    def is_ours(self, topic: str) -> bool:
        return topic in (self.status, self.errors, self.pong) or self.split(topic) is not None
