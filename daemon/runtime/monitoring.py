"""The daemon's log, formatted for a terminal or for systemd's journal."""

import logging
import os
from typing import TextIO

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from paperdesk.reporting.text import escape_controls

_PRIORITIES = {"error": 3, "warning": 4, "info": 6}
_logfmt = structlog.processors.LogfmtRenderer(key_order=["event"])


def configure_logs(file: TextIO) -> None:
    """Send the process's log to `file`, formatted either for a terminal or for systemd's journal."""
    terminal: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=True),
        structlog.dev.ConsoleRenderer(colors=file.isatty(), sort_keys=False, pad_event_to=0),
    ]
    to_journal = "JOURNAL_STREAM" in os.environ and not file.isatty()
    structlog.configure(
        processors=[_escape_values, _for_journal] if to_journal else [_escape_values, *terminal],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(file),
    )


def _escape_values(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    """Return the event with control characters escaped, so that no text can steer the terminal or forge a log line."""
    return {key: escape_controls(value) if isinstance(value, str) else value for key, value in event.items()}


def _for_journal(logger: WrappedLogger, method: str, event: EventDict) -> str:
    """Format an event for systemd's journal, which adds the time itself and reads the priority from a prefix."""
    return f"<{_PRIORITIES[method]}>{_logfmt(logger, method, event)}"
