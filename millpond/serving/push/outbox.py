"""Delivery to one endpoint, at least once and with an idempotency key.

The outbox is what the lake's tables hold, less what the ledger has as delivered. Loading never
writes to it, so no endpoint can hold loading up, and a crash can't part an event from its data.
"""

import threading
from collections import Counter
from collections.abc import Callable

import duckdb
import httpx

from millpond.core.config.serving import PushConfig
from millpond.core.errors import SetupError
from millpond.pipelines.leases import lease
from millpond.serving.engine import Engine
from millpond.serving.push import events
from millpond.serving.push.ledger import Ledger
from millpond.serving.view import View

TIMEOUT_SECONDS = 30.0
RETRY_SECONDS = (0.5, 1.0, 2.0, 4.0)  # Between the tries of one request.
LONGEST_WAIT_SECONDS = 60.0  # Of those that an endpoint asks for with Retry-After.
MAX_REFUSALS = 3  # In one round; more suggests that the endpoint refuses everything.
PATIENCE_ROUNDS = 3  # An event refused this often goes to the back, to hold no other up.
_BUSY = (408, 425, 429, 502, 503, 504)  # These say nothing of the event, so the order is kept.


class _UndeliveredError(Exception):
    """Its text never holds the URL, which for a chat's webhook is the secret."""


class _RefusedError(_UndeliveredError):
    """The endpoint is up, and won't take this request."""


class Outbox:
    """One `[[push]]` section."""

    def __init__(self, config: PushConfig, stop: threading.Event) -> None:
        self.config = config
        self._stop = stop
        self._emptied_at: list[int | None] | None = None  # The tables' versions then.

    def run(self, engine: Engine, say: Callable[[str], None] = lambda _: None) -> Counter[str]:
        """Send what is waiting. A SetupError says what is left, which the next run sends."""
        with View(engine, self.config.assets) as view:
            versions = [view.snapshot(table).version for table in events.TABLES]
            if versions == self._emptied_at:
                return Counter()
            say(f"Pushing to {self.config.name}")
            try:
                with lease(engine.storage, f"push-{self.config.name}"):
                    counts = self._drain(view, Ledger(engine.storage, self.config.name))
            except (duckdb.IOException, OSError) as error:
                engine.forget()
                raise SetupError(f"The outbox of {self.config.name} failed: {error}") from None
        self._emptied_at = versions
        return counts

    def _drain(self, view: View, ledger: Ledger) -> Counter[str]:
        waiting = events.waiting(view, self.config, ledger.delivered)
        waiting.sort(key=lambda event: ledger.failures.get(event.key, 0) // PATIENCE_ROUNDS)
        counts: Counter[str] = Counter()
        problems: list[_UndeliveredError] = []
        headers = {name: value.get_secret_value() for name, value in self.config.headers.items()}
        with httpx.Client(headers=headers, timeout=TIMEOUT_SECONDS) as client:
            for event in waiting:
                try:
                    for key, body in event.requests(ledger.delivered):
                        if self._stop.is_set():
                            return counts
                        self._send(client, key, body)
                        ledger.record_delivery(key)
                    counts[f"{event.kind} pushed to {self.config.name}"] += (
                        event.key in ledger.delivered
                    )
                except _UndeliveredError as problem:
                    problems.append(problem)
                    if not isinstance(problem, _RefusedError):
                        break
                    ledger.record_failure(event.key)
                    if len(problems) == MAX_REFUSALS:
                        break
        if problems:
            raise SetupError(
                f"The endpoint {self.config.name} {problems[-1]}. Of {len(waiting):,} events, "
                f"{len(waiting) - counts.total():,} stay in the outbox and will be sent later."
            )
        return counts

    def _send(self, client: httpx.Client, key: str, body: bytes) -> None:
        url = self.config.url.get_secret_value()
        headers = {"Content-Type": "application/json", "Idempotency-Key": key}
        for pause in (*RETRY_SECONDS, None):
            asked = ""
            try:
                # Streamed, so that an answer of any length is not waited for.
                with client.stream("POST", url, content=body, headers=headers) as answer:
                    status, asked = answer.status_code, answer.headers.get("Retry-After", "")
                if answer.is_success:
                    return
                kind = _UndeliveredError if status in _BUSY else _RefusedError
                problem = kind(f"answered {status}")
                if status < 500 and status not in _BUSY:
                    raise problem
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                problem = _UndeliveredError(f"can't be reached ({type(error).__name__})")
            wanted = min(float(asked), LONGEST_WAIT_SECONDS) if asked.isdecimal() else 0
            if pause is None or self._stop.wait(max(pause, wanted)):
                raise problem
