"""The long shape, in which a row is a measurement, turned into visits."""

import numpy as np
import pyarrow as pa

from millpond.core.tables import arrays, cells, try_numbers
from millpond.rca.columns import Floats
from millpond.rca.data import maps, values
from millpond.rca.data.values import changes

VISIT_GAP = 60_000_000  # microseconds without a measurement that end a visit


def as_visits(rows: pa.Table) -> pa.Table:
    """Group measurements into visits. A pause, or a name measured again later, starts another.

    Without the column `value`, the visits get no maps.
    """
    part, station, name = (values.encode(rows[each])[0] for each in ("part_id", "station", "name"))
    time = arrays.to_numpy(rows["time"])
    order = np.lexsort((time, station, part))
    part, station, name, time = part[order], station[order], name[order], time[order]
    stay = np.cumsum(changes(part) | changes(station) | (np.diff(time, prepend=0) > VISIT_GAP))

    by_name = np.argsort(stay * (name.max(initial=0) + 1) + name, kind="stable")
    first = changes(stay[by_name]) | changes(name[by_name])
    again = np.cumsum(~first & changes(time[by_name]))
    attempt = np.empty_like(again)
    attempt[by_name] = again - np.maximum.accumulate(np.where(first, again, 0))
    by_visit = np.argsort(stay * (attempt.max(initial=0) + 1) + attempt, kind="stable")
    begins = changes(stay[by_visit]) | changes(attempt[by_visit])
    order, time, starts = order[by_visit], time[by_visit], np.flatnonzero(begins)

    kept = [each for each in rows.column_names if each not in ("name", "value", "end_time")]
    visits = values.take(rows.select(kept), order[starts])
    ends = np.maximum.reduceat(time, starts) if len(starts) else time
    visits = visits.append_column("end_time", arrays.from_numpy(ends))
    if "value" not in rows.column_names:
        return visits
    visit = np.cumsum(begins) - 1
    names = values.take(arrays.whole(rows["name"]), order)
    numbers, texts = split_values(values.take(arrays.whole(rows["value"]), order))
    for column, items in (
        ("numbers", arrays.from_numpy(numbers, ~np.isnan(numbers))),
        ("labels", texts),
    ):
        used = np.flatnonzero(arrays.to_numpy(items.is_valid()))
        built = maps.build(
            len(starts), visit[used], values.take(names, used), values.take(items, used)
        )
        visits = visits.append_column(column, built)
    return visits


def split_values(recorded: pa.Array) -> tuple[Floats, pa.Array]:
    """Return the values that are numbers, and the others as text."""
    if values.is_number(recorded.type):
        return values.as_floats(recorded), pa.nulls(len(recorded), pa.string())
    parsed = try_numbers(recorded.cast(pa.string()), usual=".")
    return values.as_floats(parsed.values), arrays.null_where(cells.tidy(recorded), ~parsed.bad)
