"""How `towline worker` writes its log: lines for people, or one JSON object a line."""

from __future__ import annotations

import json
import logging
from datetime import UTC, datetime
from typing import Final

from towline._common.text import printable

_STANDARD: Final = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}


def configure(log_format: str | None, level: str | None) -> None:
    """The application's own set-up stands, unless a format was asked for."""
    for name in ("towline", "towline.manager"):  # dictConfig, by default, disables every logger that exists already
        logging.getLogger(name).disabled = False
    if log_format or not logging.root.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_Json() if log_format == "json" else _Text())
        logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
        logging.captureWarnings(log_format == "json")
    if level:
        logging.root.setLevel(level.upper())


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # Towline's own lines name their job already.
        job_id = None if hasattr(record, "event") else getattr(record, "job_id", None)
        job = "" if job_id is None else printable(f" [job {job_id} {getattr(record, 'task', '')}]")
        return f"{self.formatTime(record)} {record.levelname} {record.name}{job}: {record.message}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "pid": record.process,
        }
        if trace := self.formatException(record.exc_info) if record.exc_info else record.exc_text:
            line["exception"] = trace
        if record.stack_info:
            line["stack"] = record.stack_info
        extra = {name: value for name, value in vars(record).items() if name not in _STANDARD and name not in line}
        try:
            return json.dumps(line | extra, default=str, allow_nan=False)
        except (TypeError, ValueError, RecursionError):
            return json.dumps(line | {name: _simple(value) for name, value in extra.items()})


def _simple(value: object) -> object:
    return value if value is None or isinstance(value, str | int) else repr(value)
