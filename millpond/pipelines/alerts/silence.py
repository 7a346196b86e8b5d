"""Alerts on sources that have gone quiet.

When each source was last heard is kept in the refine's memory, so that a refine with nothing new
can raise one without starting Spark until there is something to write.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from itertools import pairwise

from millpond.pipelines.alerts.episodes import Changes, Subject, alert, stored_alerts
from millpond.pipelines.conditions import instant, one_of, text
from millpond.pipelines.load import Load
from millpond.pipelines.lookup import Row
from millpond.pipelines.tables.files import FILES
from millpond.pipelines.tables.streams import MESSAGES

_KIND = "silent_source"
_MINUTE_US = 60_000_000


def refresh(load: Load, changes: Changes, now_us: int) -> None:
    # By source: when it was last heard, and whether its silence since then has an alert.
    memory: dict[str, list[int]] = load.memory.setdefault("silence", {})
    folders = {folder.name: folder for folder in load.config.folders}
    heard = _heard(load, {source: last for source, (last, _) in memory.items()})
    found: list[Row] = []
    concerned = []
    for source in sorted({*memory, *heard}):
        folder = folders.get(source)
        minutes = folder.silent_minutes if folder else load.config.alerts.silent_minutes
        last, raised = memory.get(source, (None, False))
        times = sorted({*heard.get(source, ()), *filter(None, [last])})
        is_silent = minutes is not None and now_us - times[-1] > minutes * _MINUTE_US
        memory[source] = [times[-1], is_silent]
        subject = Subject(_KIND, folder.asset if folder else None, source=source)
        over = list(silences(subject, times, minutes)) if minutes else []
        if over or is_silent != raised or (is_silent and times[-1] != last):
            concerned.append(f"source = {text(source)} AND start_time >= {instant(times[0])}")
            message = f"{source} has sent nothing for over {minutes or 0:g} minutes"
            found += over + [alert(subject, times[-1], None, 1, message)] * is_silent
    if concerned:
        stored = stored_alerts(load, f"kind = '{_KIND}' AND ({' OR '.join(concerned)})")
        changes.compare(stored, found)


def silences(subject: Subject, times: list[int], minutes: float) -> Iterator[Row]:
    """Yield an alert for each break between these times that is longer than allowed."""
    for start, end in pairwise(times):
        if end - start > minutes * _MINUTE_US:
            message = f"{subject.source} sent nothing for {(end - start) / _MINUTE_US:,.0f} minutes"
            yield alert(subject, start, end, 1, message)


def _heard(load: Load, last_heard: dict[str, int]) -> dict[str, list[int]]:
    """Return, for each source, its first and last time in each minute since it was last heard."""
    watched = [folder.name for folder in load.config.folders if folder.silent_minutes]
    parts = []
    if watched and (files := load.new(FILES)) is not None:
        own = files.where(one_of("source", watched))
        parts.append(own.selectExpr("source", "received_time AS time"))
    if (messages := load.new(MESSAGES)) is not None:
        # A folder of dumped messages is not expected to keep sending.
        streams = messages.where("collected_time IS NOT NULL")
        parts.append(streams.selectExpr("source", "collected_time AS time"))
    if not parts:
        return {}
    from pyspark.sql import functions as F

    time = F.unix_micros("time")
    every = reduce(lambda left, right: left.union(right), parts)
    minutes = every.groupBy("source", F.floor(time / _MINUTE_US)).agg(F.min(time), F.max(time))
    heard: defaultdict[str, list[int]] = defaultdict(list)
    for source, _, *ends in minutes.collect():
        heard[source] += [end for end in ends if end > last_heard.get(source, 0)]
    return heard
