"""Structured logs: readable on a terminal, JSON elsewhere, and copied to the submission that they concern."""

import json
import logging
import sys
from collections.abc import Callable
from contextlib import suppress

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from seatrial_common.contract.events import LogLine
from seatrial_common.redaction import redact, secrets
from seatrial_common.telemetry import tracing

MAX_FIELD = 8000


class _Writer(structlog.WriteLogger):
    def msg(self, message: str) -> None:
        with suppress(OSError):  # A full disk costs the line, and must not fail the work that logs it.
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


_LOG_LINE_FIELDS = LogLine.model_fields.keys() - {"entry", "fields"}


def configure(service: str, level: str = "info", sink: Callable[[LogLine], None] | None = None) -> None:
    """Set up logging for this process. `sink` also receives each line that concerns a submission."""
    known_secrets = secrets()

    def identify(_logger: WrappedLogger, _method: str, line: EventDict) -> EventDict:
        line["service"] = service
        if trace_id := tracing.trace_id():
            line["trace_id"] = trace_id
        return {key: _clean(value, known_secrets) for key, value in line.items()}

    def forward(_logger: WrappedLogger, _method: str, line: EventDict) -> EventDict:
        if sink and line.get("submission_id"):
            fields = dict(line)
            known = {key: fields.pop(key) for key in _LOG_LINE_FIELDS & line.keys()}
            sink(LogLine(**known, entry=fields.pop("event"), fields=fields))
        return line

    enrich: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,
        identify,
    ]
    render: Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        render = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(
        processors=[*enrich, forward, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Writer(sys.stderr),
    )

    # Libraries' lines get the same format, but never reach the sink, since they concern no single submission.
    handler = logging.StreamHandler(sys.stderr)
    strip = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=[strip, *enrich, render]))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


def _clean(value: object, known_secrets: list[str]) -> object:
    """Return a field's value as it is logged: rounded, or as text of bounded length with secrets removed."""
    if isinstance(value, float):
        return round(value, 4)
    if value is None or isinstance(value, bool | int):
        return value
    text = json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)
    return redact(text, known_secrets)[-MAX_FIELD:].encode(errors="replace").decode()
