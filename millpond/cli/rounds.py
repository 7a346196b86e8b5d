"""Running a job once, or again and again until a signal stops it."""

import signal
import threading
from collections import Counter
from collections.abc import Callable
from typing import Annotated

import typer

FollowOption = Annotated[
    bool, typer.Option("--follow", help="Keep going as data arrives, until SIGTERM or Ctrl-C.")
]
_PAUSE_SECONDS = 2.0


def run_rounds(one_round: Callable[[], Counter[str]], *, follow: bool, verb: str) -> None:
    """Print what each round counted. When following, a signal lets the round in hand finish."""
    stop = threading.Event()
    while not stop.is_set():
        if follow:
            _stop_on_signal(stop)
        listed = ", ".join(f"{count:,} {what}" for what, count in (+one_round()).items())
        if listed or not follow:
            print(f"{verb} {listed}." if listed else "Nothing new.", flush=True)
        if not follow:
            return
        _stop_on_signal(stop)  # Again, as starting Spark takes SIGINT over.
        stop.wait(_PAUSE_SECONDS)


def _stop_on_signal(stop: threading.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
