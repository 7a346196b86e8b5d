"""Running a job once, or again and again until a signal stops it."""

import logging
import signal
import threading
from collections import Counter
from collections.abc import Callable
from typing import Annotated

import typer

from millpond.core.errors import SetupError

FollowOption = Annotated[
    bool, typer.Option("--follow", help="Keep going as data arrives, until SIGTERM or Ctrl-C.")
]
_PAUSE_SECONDS = 2.0
_FULL_DISK = "No space left on device"


def run_rounds(one_round: Callable[[], Counter[str]], *, follow: bool, verb: str) -> None:
    """Print what each round counted. When following, a signal lets the round in hand finish."""
    stop = threading.Event()
    while not stop.is_set():
        if follow:
            _stop_on_signal(stop)
        counts = _unless_full(one_round, follow)
        listed = ", ".join(f"{count:,} {what}" for what, count in (+counts).items())
        if listed or not follow:
            print(f"{verb} {listed}." if listed else "Nothing new.", flush=True)
        if not follow:
            return
        _stop_on_signal(stop)  # Again, as starting Spark takes SIGINT over.
        stop.wait(_PAUSE_SECONDS)


def _unless_full(one_round: Callable[[], Counter[str]], follow: bool) -> Counter[str]:
    """Run a round. On a full disk a follower waits for room, since a round is safe to repeat."""
    try:
        return one_round()
    except Exception as error:
        if _FULL_DISK not in str(error):  # The words are all that comes through from Spark.
            raise
    advice = f"{_FULL_DISK}. Make room for the lake and in the temporary folder; nothing is lost."
    if not follow:
        raise SetupError(advice)
    logging.getLogger(__name__).warning("%s Trying again.", advice)
    return Counter()


def _stop_on_signal(stop: threading.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
