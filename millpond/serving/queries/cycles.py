"""Production cycles."""

from datetime import datetime, timedelta

import pyarrow as pa

from millpond.core.config import Config
from millpond.pipelines.reader import literal
from millpond.pipelines.tables.cycles import CYCLE_MATRICES, CYCLES, FINGERPRINTS
from millpond.pipelines.tables.signals import SIGNALS
from millpond.serving.parameters import Span
from millpond.serving.queries.freshness import last_times
from millpond.serving.view import NotFoundError, Row, View, among, instant, under

NEAR = timedelta(days=1)  # A cycle lies within this of the part that it made.


def listing(view: View, asset: str, span: Span, count: int, order: str = "newest") -> str:
    """Return SQL for cycles, the newest or the most unusual first. It holds for `count` rows."""
    chosen = under([asset]) if asset else "true"
    if order == "unusual":
        return f"""
            FROM {view.table(CYCLES, span.start, span.end)} WHERE {chosen}
            ORDER BY distance DESC NULLS LAST, start_time DESC, asset"""
    rows = view.newest(CYCLES, chosen, span.start, span.end, count)
    return f"FROM {rows} ORDER BY start_time DESC, asset"


def distances(view: View, asset: str, span: Span, count: int) -> pa.Table:
    """Return the newest cycles that have a distance from the usual curve."""
    scored = f"{under([asset])} AND distance IS NOT NULL"
    return view.query(f"""
        SELECT start_time, distance FROM {view.newest(CYCLES, scored, span.start, span.end, count)}
        ORDER BY start_time DESC LIMIT {count}""")


def machines(view: View) -> list[Row]:
    """Return each machine that has cycles, with when its last one began."""
    return view.rows(f"FROM {last_times(view, CYCLES)} ORDER BY asset")


def find(view: View, asset: str, start: datetime) -> Row:
    """Return a cycle with its matrices."""
    cycle, matrices = (
        view.rows(f"FROM {view.table(table, start, start)} WHERE asset = {literal(asset)}")
        for table in (CYCLES, CYCLE_MATRICES)
    )
    if not cycle:
        raise NotFoundError(f"No cycle of '{asset}' began at {start.isoformat()}.")
    return (matrices[0] if matrices else dict.fromkeys(CYCLE_MATRICES.names)) | cycle[0]


def usual_curves(view: View, cycle: Row) -> dict[str, Row]:
    """Return the fingerprint of a cycle's machine and die, by channel."""
    rows = view.rows(f"""
        FROM {view.table(FINGERPRINTS)}
        WHERE asset = {literal(cycle["asset"])} AND die = {literal(cycle["die"] or "")}""")
    return {row["channel"]: row for row in rows}


def shot_units(view: View, config: Config, asset: str) -> dict[str, str | None]:
    """Return the unit of each channel of a machine's shot curve."""
    rows = view.rows(f"SELECT tag, unit FROM {view.table(SIGNALS)} WHERE asset = {literal(asset)}")
    units = {row["tag"]: row["unit"] for row in rows}
    return {
        channel: units.get(getattr(machine.shot, channel))
        for machine in config.cycles
        if machine.asset == asset and machine.shot
        for channel in ("path", "velocity", "pressure")
    }


def neighbours(view: View, cycle: Row) -> Row:
    """Return when the cycles before and after this one began."""
    start = cycle["start_time"]
    return view.rows(f"""
        SELECT max(start_time) FILTER (start_time < {instant(start)}) AS before,
            min(start_time) FILTER (start_time > {instant(start)}) AS after
        FROM {view.table(CYCLES, start - NEAR, start + NEAR)}
        WHERE asset = {literal(cycle["asset"])}""")[0]


def that_made(view: View, parts: list[Row]) -> list[Row]:
    """Return the cycles that made these rows of silver.parts."""
    times = [part["begin_time"] for part in parts]
    return view.rows(f"""
        FROM (
            SELECT unnest(part_uids) AS uid, asset, start_time
            FROM {view.table(CYCLES, min(times) - NEAR, max(times) + NEAR)})
        WHERE {among("uid", (part["uid"] for part in parts))} ORDER BY start_time""")
