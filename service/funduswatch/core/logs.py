"""Structured logs that cannot carry a patient's name by accident.

File names and DICOM values turn up in the text of exceptions, warnings and other libraries' log
records. None of that text is written: the log keeps the kind of event and the place in the code.
"""

import logging
import os
import sys
import threading
import traceback
import warnings
from types import TracebackType
from typing import Any, TextIO

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor, WrappedLogger


def get_logger() -> FilteringBoundLogger:
    """A logger for a module's top level. Give it ids and counts, never names or source paths."""
    logger: FilteringBoundLogger = structlog.get_logger()
    return logger


def configure_logging(
    level: str = "info", log_format: str = "auto", stream: TextIO | None = None
) -> None:
    """Send this process's logs to standard error: readable on a terminal, JSON anywhere else."""
    stream = stream or sys.stderr
    readable = log_format == "console" or (log_format == "auto" and stream.isatty())
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(
            colors=stream.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
        if readable
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(
                fmt="%H:%M:%S" if readable else "iso", utc=not readable
            ),
            structlog.processors.ExceptionRenderer(lambda info: describe_exception(info[1])),
            _withhold_exception_values,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(stream),
    )
    logging.basicConfig(handlers=[_LibraryHandler()], level=logging.WARNING, force=True)
    warnings.showwarning = _log_warning
    sys.excepthook = _log_uncaught
    threading.excepthook = lambda hook: _log_uncaught(hook.exc_type, hook.exc_value, None)
    sys.unraisablehook = lambda hook: _log_uncaught(hook.exc_type, hook.exc_value, None)


def goes_to_journal() -> bool:
    """Whether standard output is systemd's journal, which names that stream by device and inode."""
    if not (stream := os.environ.get("JOURNAL_STREAM")):
        return False
    status = os.fstat(1)
    return stream == f"{status.st_dev}:{status.st_ino}"


def describe_exception(error: BaseException | None) -> str:
    """A traceback with its causes, showing code and types but no message and no variable."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return "\nwhich led to\n".join(
        "".join(traceback.format_tb(link.__traceback__)) + name_exception(link)
        for link in reversed(chain)
    )


def name_exception(error: BaseException) -> str:
    """The exception's type, with the system's or SQLite's own fixed words for it."""
    name = type(error).__name__
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return f"{name}: {os.strerror(error.errno)}"
    code = getattr(getattr(error, "orig", error), "sqlite_errorname", None)
    return f"{name}: {code}" if code else name


def _withhold_exception_values(_logger: WrappedLogger, _level: str, event: EventDict) -> EventDict:
    return {
        key: name_exception(value) if isinstance(value, BaseException) else value
        for key, value in event.items()
    }


class _LibraryHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        get_logger().log(
            logging.ERROR if record.levelno >= logging.ERROR else logging.WARNING,
            "library message",
            library=record.name,
            at=f"{record.pathname}:{record.lineno}",
            exc_info=record.exc_info,
        )


def _log_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: Any = None,
    line: str | None = None,
) -> None:
    get_logger().warning("library warning", kind=category.__name__, at=f"{filename}:{lineno}")


def _log_uncaught(
    kind: type[BaseException], error: BaseException | None, _trace: TracebackType | None
) -> None:
    if kind is not SystemExit:
        get_logger().error("uncaught exception", exc_info=error)
