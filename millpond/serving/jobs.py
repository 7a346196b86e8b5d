"""Running exports and pushes, each on a thread of its own so that none holds another up."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool
from typing import Protocol

from millpond.core.errors import MillpondError
from millpond.serving.engine import Engine

PAUSE_SECONDS = 2.0
LONGEST_PAUSE_SECONDS = 60.0  # After failures the pause doubles, up to this.


class Job(Protocol):
    def run(self, engine: Engine, say: Callable[[str], None] = ...) -> Counter[str]: ...


def run_once(
    jobs: Sequence[Job], engine: Engine, say: Callable[[str], None]
) -> tuple[Counter[str], list[str]]:
    """Return what was done, and the message of each job that failed."""
    counts: Counter[str] = Counter()
    problems = []
    with ThreadPool(len(jobs)) as threads:  # Unlike an executor's, its threads let Ctrl-C end it.
        for running in [threads.apply_async(job.run, (engine, say)) for job in jobs]:
            try:
                counts += running.get()
            except MillpondError as error:
                problems.append(str(error))
    return counts, problems


@contextmanager
def following(jobs: Sequence[Job], engine: Engine, stop: threading.Event) -> Iterator[None]:
    """Repeat the jobs until the block ends. One that fails says so, and tries again later.

    An error that is no user's to mend sets `stop`, and is raised when the block ends.
    """

    def follow(job: Job) -> None:
        pause = 0.0
        try:
            while not stop.wait(pause):
                try:
                    if counts := +job.run(engine):
                        print(summary(counts), flush=True)
                    pause = PAUSE_SECONDS
                except MillpondError as error:
                    print(f"Warning: {error}", file=sys.stderr, flush=True)
                    pause = min(max(2 * pause, PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
        finally:
            stop.set()

    with ThreadPoolExecutor(len(jobs) or 1) as threads:
        running = [threads.submit(follow, job) for job in jobs]
        try:
            yield
        finally:
            stop.set()
    for ended in running:
        ended.result()


def summary(counts: Counter[str]) -> str:
    return "\n".join(f"{count:,} {what}" for what, count in counts.items()) or "Nothing new."
