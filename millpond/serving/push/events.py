"""What is pushed: a finished run's readings in chunks, then its end; and each alert once."""

import hashlib
import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from datetime import timedelta

from pydantic_core import to_json

from millpond.core.config.serving import PushConfig
from millpond.core.pages import label
from millpond.pipelines.reader import literal
from millpond.pipelines.tables.alerts import ALERTS
from millpond.pipelines.tables.files import RUNS
from millpond.pipelines.tables.streams import READINGS
from millpond.serving.view import Row, View, among, instant, to_rows

FORMAT = 1
CHUNK_READINGS = 10_000
TABLES = (RUNS, ALERTS)  # Only a commit to one of these can bring an event.
_OVERRUN = timedelta(days=1)  # A run's readings may be stamped later than its stop time.

type Request = tuple[str, bytes]  # An idempotency key, and a body.


@dataclass(frozen=True)
class Alert:
    key: str
    row: Row
    kind = "alerts"

    def requests(self, delivered: Container[str]) -> Iterator[Request]:
        # Slack, Mattermost and Teams show `text`, and read mentions and links in angle brackets.
        line = ": ".join(filter(None, (self.row["asset"], self.row["message"])))
        yield _request(self.key, "alert", text=label(line), **self.row)


@dataclass(frozen=True)
class Run:
    key: str
    row: Row
    view: View
    kind = "runs"

    def requests(self, delivered: Container[str]) -> Iterator[Request]:
        """Yield the chunks that were not yet delivered, then the end, which has the run's key."""
        run = {name: self.row[name] for name in ("run_id", "asset", "process", "start_time")}
        run["revision"] = self.row["sha256"]
        span = self.view.table(READINGS, run["start_time"], self.row["end_time"] + _OVERRUN)
        before_reuse = f"time < {instant(self.row['reused'])}" if self.row["reused"] else "true"
        readings = self.view.query(f"""
            SELECT time, tag, number, text, unit FROM {span} WHERE {before_reuse}
            AND asset = {literal(run["asset"])} AND run_id = {literal(run["run_id"])}
            ORDER BY time, tag, reading_id""")
        if self.row["samples"] and not readings:  # A rebuild is under way, or they have expired.
            return
        chunks = math.ceil(len(readings) / CHUNK_READINGS)
        for chunk in range(1, chunks + 1):
            if (key := f"{self.key}-{chunk}") not in delivered:
                rows = to_rows(readings.slice((chunk - 1) * CHUNK_READINGS, CHUNK_READINGS))
                yield _request(
                    key, "run_readings", **run, chunk=chunk, chunks=chunks, readings=rows
                )
        totals = {"chunks": chunks, "reading_count": len(readings)}
        yield _request(self.key, "run_finished", **run, end_time=self.row["end_time"], **totals)


def waiting(view: View, config: PushConfig, delivered: Container[str]) -> list[Alert | Run]:
    """Return the events that the endpoint has yet to get: alerts first, each kind oldest first."""
    events: list[Alert | Run] = []
    if "alerts" in config.events:
        alerts = view.table(ALERTS, config.since)
        ids = view.query(f"SELECT alert_id FROM {alerts}")["alert_id"].to_pylist()
        new = among("alert_id", (each for each in ids if _key("alert", each) not in delivered))
        rows = view.rows(f"FROM {alerts} WHERE {new} ORDER BY start_time, alert_id")
        events += [Alert(_key("alert", row["alert_id"]), row) for row in rows]
    if "runs" in config.events:
        for row in view.rows(f"""
            SELECT *, lead(start_time) OVER (PARTITION BY asset, run_id ORDER BY start_time)
                AS reused
            FROM {view.table(RUNS, config.since)} QUALIFY finished ORDER BY start_time, asset"""):
            key = _key("run", row["asset"], row["run_id"], row["start_time"], row["sha256"])
            if key not in delivered:
                events.append(Run(key, row, view))
    return events


def _key(*identity: object) -> str:
    return hashlib.sha256(to_json(identity)).hexdigest()[:32]


def _request(key: str, event: str, **fields: object) -> Request:
    body = {"format": FORMAT, "event": event, "idempotency_key": key, **fields}
    return key, to_json(body, inf_nan_mode="strings")
