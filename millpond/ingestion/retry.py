"""Trying again, without filling the log."""

import logging
import time

log = logging.getLogger("millpond.collect")

_FIRST_SECONDS = 0.25
_LONGEST_SECONDS = 2.0
_CALM_SECONDS = 30.0


class Retry:
    """Logs each cause of an outage once, and says how long to wait before the next attempt."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._causes: set[str] = set()
        self._delay = self._last_failure = 0.0

    def failed(self, error: BaseException) -> float:
        cause = explain(error)
        if cause not in self._causes:
            self._causes.add(cause)
            log.warning("%s: %s. Trying again.", self._subject, cause)
        # A connection that keeps breaking as soon as it is made waits like one that fails.
        if time.monotonic() - self._last_failure > _CALM_SECONDS:
            self._delay = 0
        self._last_failure = time.monotonic()
        self._delay = min(max(2 * self._delay, _FIRST_SECONDS), _LONGEST_SECONDS)
        return self._delay

    def succeeded(self) -> None:
        if self._causes:
            log.info("%s: working again.", self._subject)
        self._causes.clear()


def silence_libraries() -> None:
    """They log every failed attempt, with a traceback. We log each cause once."""
    for library in ("asyncua", "asyncuagds", "kafka"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)


def explain(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error).rstrip(".") or type(error).__name__
