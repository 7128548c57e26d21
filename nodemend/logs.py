"""Structured logs on stderr: one line for each event, with any control character escaped."""

import logging
import sys

import structlog
from kombu.exceptions import KombuError
from redis import RedisError


def configure(level: str, form: str) -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
    ]
    renderer = (
        structlog.processors.JSONRenderer()
        if form == "json"
        else structlog.processors.KeyValueRenderer(key_order=["timestamp", "level", "event"])
    )
    structlog.configure(
        processors=[*shared, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Libraries get warnings only: below that they print requests, and so credentials.
    handler = logging.StreamHandler()
    handler.addFilter(_without_needless_traceback)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # it warns of every spare connection that it closes
    logging.captureWarnings(True)


def _without_needless_traceback(record: logging.LogRecord) -> bool:
    """Celery attaches one to every lost connection, which is no fault of ours and mends itself."""
    error = record.exc_info[1] if record.exc_info else None
    if error and (record.levelno < logging.ERROR or isinstance(error, RedisError | KombuError | OSError)):
        record.msg, record.args, record.exc_info = f"{record.getMessage()} ({error})", (), None
    return True
