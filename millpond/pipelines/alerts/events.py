"""Alerts on the rows of other tables: rejects, gaps, restarts, unusual images and findings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from millpond.pipelines.alerts.episodes import Changes, Event, Subject, alert, stored_alerts, update
from millpond.pipelines.kpis.days import settings_changed
from millpond.pipelines.load import Load
from millpond.pipelines.lookup import rows_where
from millpond.pipelines.tables.causes import CAUSES
from millpond.pipelines.tables.files import IMAGES
from millpond.pipelines.tables.parts import RESTARTS
from millpond.pipelines.tables.schema import Table
from millpond.pipelines.tables.streams import GAPS, REJECTS

_PLACE_OF_REJECT = "if(startswith(reason, file), NULL, file || coalesce(', line ' || line, ''))"


@dataclass(frozen=True)
class _Kind:
    """How a table's rows become events. All but the first three fields are Spark SQL."""

    name: str
    table: Table
    wording: str
    source: str
    detail: str
    start: str = "time"
    end: str = "time"
    excess: str = "0"
    where: str = "true"


def _kinds(load: Load) -> list[_Kind]:
    return [
        _Kind(
            "rejects",
            REJECTS,
            "{count:,} reject{s} from {subject.source}, such as: {detail}",
            source="source",
            detail=f"left(concat_ws(': ', {_PLACE_OF_REJECT}, reason), 300)",
        ),
        _Kind(
            "gap",
            GAPS,
            "Samples from {subject.source} are missing in {count:,} gap{s}: {detail}",
            source="source",
            detail="reason",
            start="coalesce(start_time, end_time)",
            end="end_time",
        ),
        _Kind(
            "restart",
            RESTARTS,
            "{count:,} part{s} at {subject.asset} began again early, without: {detail}",
            source="cast(NULL AS STRING)",
            detail="missing",
        ),
        _Kind(
            "unusual_image",
            IMAGES,
            "{count:,} unusual picture{s} from {subject.source}: {detail}",
            source="camera",
            detail="name || ' scores ' || round(score, 1)",
            excess="score",
            where=f"score >= {load.config.alerts.image_score}",
        ),
    ]


def refresh(load: Load, changes: Changes) -> None:
    settings = load.config.alerts
    everything = settings_changed(load, "events", settings.quiet_minutes, settings.image_score)
    for kind in _kinds(load):
        starts = [0] if everything else [span.start_us for span in load.touched(kind.table)]
        if starts and load.lake.exists(kind.table):
            wordings = {kind.name: kind.wording}
            update(load, changes, wordings, min(starts), partial(_events, load, kind))
    _findings(load, changes)


def _events(load: Load, kind: _Kind, since: str) -> Iterator[Event]:
    """Yield a table's rows, those of one minute as one event."""
    from pyspark.sql import functions as F

    rows = load.lake.read(kind.table)
    start, end = F.unix_micros(F.expr(kind.start)), F.unix_micros(F.expr(kind.end))
    # The minute that `since` falls in is read whole, so that an event never depends on it.
    recent = f"{kind.where} AND {kind.end} >= {since} - INTERVAL 1 MINUTE"
    worst = F.min(F.expr(f"struct(-{kind.excess} AS order, coalesce({kind.detail}, '') AS detail)"))
    minutes = rows.where(recent).groupBy(
        "asset", F.expr(kind.source).alias("subject"), F.floor(end / 60e6)
    )
    found = minutes.agg(F.min(start), F.max(end), F.count("*"), worst).collect()
    for asset, source, _, first, last, count, (order, detail) in found:
        yield Event(Subject(kind.name, asset, source=source), first, last, count, detail, -order)


def _findings(load: Load, changes: Changes) -> None:
    """Follow gold.causes, which an analysis writes between refines."""
    memory = load.memory.setdefault("alerts", {})
    if (version := load.lake.version(CAUSES)) == memory.get("causes"):
        return
    memory["causes"] = version
    found = []
    for row in rows_where(load.lake, CAUSES, "verdict <> 'lead'"):
        subject = Subject("finding", row["asset"], finding_id=row["finding_id"])
        message = f"New finding for {row['target']} ({row['verdict']}): {row['rule']}"
        time = row["first_found"] or row["analysis_time"]
        found.append(alert(subject, time, time, 1, message))
    changes.compare(stored_alerts(load, "kind = 'finding'"), found)
