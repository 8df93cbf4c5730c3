"""The server's log: a line of JSON for each record, with no memory's text."""

import logging
import re
import threading
import traceback
from datetime import UTC, datetime
from typing import Any

import msgspec

_PLACEHOLDER = re.compile("%[a-z]")
_KIND_FIRST = re.compile(r"[A-Z][A-Za-z]*(?=: )")


class JsonLines(logging.Formatter):
    """An error may quote what a caller wrote. So a traceback's, and whatever is logged with %r, show only a type."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record).encode(errors="replace").decode(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]) is not None:
            frames = traceback.extract_tb(error.__traceback__)
            line |= {"error": type(error).__name__, "at": [f"{each.filename}:{each.lineno}" for each in frames]}
        return msgspec.json.encode(line).decode()


def log_as_json(*, with_calls: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_fault
    logging.getLogger("worlddb.calls").setLevel(logging.INFO if with_calls else logging.WARNING)


def _log_thread_fault(fault: threading.ExceptHookArgs) -> None:
    logging.getLogger("worlddb").error("A thread failed unexpectedly.", exc_info=fault.exc_value)


def _message(record: logging.LogRecord) -> str:
    template = str(record.msg)
    if "%r" not in template or not isinstance(record.args, tuple):
        return record.getMessage()
    given = iter(record.args)
    return _PLACEHOLDER.sub(lambda found: (_kind if found[0] == "%r" else str)(next(given, "")), template)


def _kind(value: object) -> str:
    if isinstance(value, BaseException):
        return type(value).__name__
    return found[0] if (found := _KIND_FIRST.match(str(value))) else "(withheld)"
