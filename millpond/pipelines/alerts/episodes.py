"""Joining events that are close in time into episodes, and comparing those with gold.alerts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from millpond.pipelines.conditions import instant, one_of
from millpond.pipelines.load import Load
from millpond.pipelines.lookup import Row, rows_where
from millpond.pipelines.tables.alerts import ALERTS

# The longest break within an episode: a day's last reading may run on into the next day's first.
_REACH_US = 2 * 86_400_000_000


class Subject(NamedTuple):
    """What an alert is about."""

    kind: str
    asset: str | None
    tag: str | None = None
    source: str | None = None
    finding_id: str | None = None


@dataclass(frozen=True)
class Event:
    """Something that happened `count` times. The worst of an episode lends it its `detail`."""

    subject: Subject
    start: int
    end: int
    count: int
    detail: str
    excess: float = 0.0
    opens_day: bool = False
    closes_day: bool = False


@dataclass
class Changes:
    """The alerts to write, how many of them are new, and the ids of those to withdraw."""

    rows: list[Row] = field(default_factory=list)
    gone: set[str] = field(default_factory=set)
    new: int = 0

    def compare(self, stored: Iterable[Row], found: Iterable[Row]) -> None:
        before = {row["alert_id"]: row for row in stored}
        now = {row["alert_id"]: row for row in found}
        self.rows += [row for alert_id, row in now.items() if row != before.get(alert_id)]
        self.gone |= before.keys() - now.keys()
        self.new += len(now.keys() - before.keys())


def alert(subject: Subject, start: int, end: int | None, count: int, message: str) -> Row:
    alert_id = blake2b(repr((*subject, start)).encode(), digest_size=12).hexdigest()
    times = {"start_time": start, "end_time": end}
    return {"alert_id": alert_id, **subject._asdict(), **times, "count": count, "message": message}


def stored_alerts(load: Load, where: str) -> list[Row]:
    return rows_where(load.lake, ALERTS, where)


def episodes(events: Iterable[Event], quiet_us: float) -> list[list[Event]]:
    """Group each subject's events. An episode ends when nothing happens for `quiet_us`."""
    by_subject = defaultdict(list)
    for event in sorted(events, key=lambda event: (event.start, event.end, event.detail)):
        by_subject[event.subject].append(event)
    found: list[list[Event]] = []
    for first, *others in by_subject.values():
        found.append([first])
        latest = first
        for event in others:
            unbroken = latest.closes_day and event.opens_day
            if event.start - latest.end > (_REACH_US / 2 if unbroken else quiet_us):
                found.append([])
            found[-1].append(event)
            latest = max(event, latest, key=lambda event: event.end)
    return found


def _as_alert(events: Sequence[Event], wording: str) -> Row:
    subject, count = events[0].subject, sum(event.count for event in events)
    worst = max(events, key=lambda event: event.excess)
    message = wording.format(
        subject=subject, count=count, s="s" * (count != 1), detail=worst.detail
    )
    end = max(event.end for event in events)
    return alert(subject, events[0].start, end, count, " ".join(message.split()))


def update(
    load: Load,
    changes: Changes,
    wordings: dict[str, str],
    since_us: int,
    read_events: Callable[[str], Iterable[Event]],
) -> None:
    """Work out anew the alerts of these kinds that events from `since_us` on can change.

    `read_events` is given an SQL time, and returns at least the events that end after it.
    """
    horizon = max(since_us - _REACH_US, 0)
    stored = stored_alerts(load, f"{one_of('kind', wordings)} AND end_time >= {instant(horizon)}")
    # An episode that reaches past the horizon is read from its own beginning.
    starts: dict[Subject, int] = {}
    for row in stored:
        subject = Subject(*(row[name] for name in Subject._fields))
        starts[subject] = min(starts.get(subject, horizon), row["start_time"])
    events = read_events(instant(min([horizon, *starts.values()])))
    concerned = (event for event in events if event.end >= starts.get(event.subject, horizon))
    found = episodes(concerned, load.config.alerts.quiet_minutes * 60e6)
    changes.compare(stored, (_as_alert(some, wordings[some[0].subject.kind]) for some in found))
