"""Logs on standard error: readable on a terminal, and JSON lines elsewhere."""

import logging
import sys
from contextlib import suppress
from typing import TextIO, cast

import structlog
from structlog.typing import Processor

from streamhmm.outputs.results import Observer
from streamhmm.protocol.results import Error


class _Stderr:
    """A full disk or a closed pipe costs the line, and nothing else."""

    def write(self, text: str) -> None:
        if sys.stderr is not None:
            # Past the buffer, where a line that cannot be written would spoil our exit status.
            file = getattr(sys.stderr.buffer, "raw", sys.stderr.buffer)
            with suppress(OSError):
                file.write(text.encode(errors="backslashreplace"))

    def flush(self) -> None:
        pass


_STDERR = cast(TextIO, _Stderr())


def configure(level: str) -> None:
    renderers: list[Processor]
    if sys.stderr is not None and sys.stderr.isatty():
        # The default traceback shows local variables, and one of them may be a password.
        plain = structlog.dev.plain_traceback
        renderers = [structlog.dev.ConsoleRenderer(exception_formatter=plain, repr_native_str=True)]
    else:
        renderers = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    common: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    structlog.configure(
        processors=[*common, *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(_STDERR),
    )
    libraries = logging.StreamHandler(_STDERR)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=common,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *renderers],
        )
    )
    logging.basicConfig(handlers=[libraries], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


class TroubleLog(Observer):
    def reported(self, error: Error) -> None:
        structlog.get_logger().warning(
            "trouble with a message",
            decoder=error.decoder,
            topic=error.topic,
            reason=error.reason,
            **({"suppressed": error.suppressed} if error.suppressed else {}),
        )
