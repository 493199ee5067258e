"""Collecting the package's warnings, so that a report can show what the terminal showed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class _WarningCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self.messages:
            self.messages.append(record.getMessage())
        logger = logging.getLogger("paddleseg_ext")
        handlers = list(logger.handlers)
        if logger.propagate:
            handlers += logging.root.handlers
        if logging.lastResort and handlers[0] is self and all(isinstance(each, _WarningCollector) for each in handlers):
            logging.lastResort.handle(record)  # A collector must not silence a program that configured no logging.


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives each distinct warning that the package logs inside the block."""
    logger = logging.getLogger("paddleseg_ext")
    collector = _WarningCollector()
    logger.addHandler(collector)
    try:
        yield collector.messages
    finally:
        logger.removeHandler(collector)
