"""Logs on standard error: readable on a terminal, and JSON lines elsewhere."""

import logging
import sys

import structlog
from structlog.typing import Processor

from streamhmm.engine.outlet import Observer
from streamhmm.wire.results import Error


def configure(level: str) -> None:
    renderers: list[Processor]
    if sys.stderr.isatty():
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
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    libraries = logging.StreamHandler()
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
