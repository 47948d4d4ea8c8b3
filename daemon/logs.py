"""The process's own log."""

import logging
from typing import TextIO

import structlog
from structlog.typing import EventDict, WrappedLogger

from .views.style import plain


def configure_logs(file: TextIO) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=True),
            _defuse,
            structlog.dev.ConsoleRenderer(colors=file.isatty(), sort_keys=False, pad_event_to=0),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(file),
    )


def _defuse(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    """Symbols and error messages must not steer the terminal or forge a line."""
    return {key: plain(value).plain if isinstance(value, str) else value for key, value in event.items()}
