"""When each machine or signal was last heard, without reading a table anew at each commit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from weakref import WeakKeyDictionary

import pyarrow as pa

from millpond.pipelines.tables.schema import Table
from millpond.serving.engine import Engine
from millpond.serving.view import View, under

SURVEY_ROWS = 200_000_000  # How far back in a table a server looks.
# Files are read in groups of about this size. All but the last group stay as they are.
_GROUP_ROWS, _GROUP_FILES = 1_000_000, 32

type _Groups = dict[frozenset[str], pa.Table]

_full_groups: WeakKeyDictionary[Engine, defaultdict[str, _Groups]] = WeakKeyDictionary()


def last_times(view: View, table: Table) -> str:
    """Return SQL for the `last_time` of each asset in a table; in one with tags, of each signal."""
    name = f"last_of_{table.name}"
    surveyed = view.engine.keep(name, [view.snapshot(table)], lambda: _survey(view, table))
    seen = under(view.assets) if view.assets else "true"
    return f"(FROM {view.hold(name, surveyed)} WHERE {seen})"


def _survey(view: View, table: Table) -> pa.Table:
    """Find last times for all assets, whoever asks."""
    snapshot = view.snapshot(table)
    counts = [rows or 0 for rows in snapshot.statistic("num_records")]
    sizes = dict(zip(snapshot.files, counts, strict=True))
    newer = zip(snapshot.files, accumulate(counts, initial=0), strict=False)
    wanted = [name for name, rows in newer if rows < SURVEY_ROWS]
    by_table = _full_groups.setdefault(view.engine, defaultdict(dict))
    full = {
        files: found
        for files, found in by_table[table.name].items()
        if files <= sizes.keys() and min(map(snapshot.place, files)) < len(wanted)
    }
    keys = "asset, tag" if "tag" in table.names else "asset"

    def newest(rows: str, time: str | None) -> pa.Table:
        return view.query(f"SELECT {keys}, max({time}) AS last_time FROM {rows} GROUP BY ALL")

    known = set().union(*full)
    found = [newest(view.files(table, ()), table.time), *full.values()]
    for files, is_full in _grouped([name for name in wanted[::-1] if name not in known], sizes):
        found.append(newest(view.engine.scan(table, files), table.time))
        if is_full:
            full[frozenset(files)] = found[-1]
    by_table[table.name] = full
    return newest(view.hold("groups", pa.concat_tables(found)), "last_time")


def _grouped(files: Sequence[str], sizes: dict[str, int]) -> Iterator[tuple[list[str], bool]]:
    group: list[str] = []
    for name in files:
        group.append(name)
        if len(group) == _GROUP_FILES or sum(map(sizes.__getitem__, group)) >= _GROUP_ROWS:
            yield group, True
            group = []
    if group:
        yield group, False
