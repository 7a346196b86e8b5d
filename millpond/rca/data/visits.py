"""The visits shape, in which a row is a part at a station, and the long shape by way of it."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError, suggest
from millpond.core.tables import arrays, match_column
from millpond.rca import extractors
from millpond.rca.columns import Ints, station_of
from millpond.rca.data import genealogy, journeys, long, maps, values
from millpond.rca.data.source import Attempts, Cohort, Group, Reading, View, Visitor
from millpond.rca.data.stations import Station

NARROW = ("part_id", "station", "time", "end_time", "parents", "name")
_SORTED_BYTES = 500_000_000  # of rows at a time: an Arrow array holds at most 2 GB of names


class Visits:
    """Visits or measurements under their standard column names, with times in microseconds.

    This class holds an Arrow table. On Spark, the methods that touch rows are replaced.
    """

    def __init__(self, table: Any, reading: Reading) -> None:
        self.table, self.reading = table, reading
        self.columns: list[str] = table.schema.names
        self.is_long = "name" in self.columns
        self._names: dict[tuple[str, bool], dict[str, set[str]]] = {}

    def stations(self) -> list[str]:
        """Return the stations, by name."""
        return self._stations

    def later(self, target: Attempts) -> tuple[set[str], set[str]]:
        """Return nothing, as the times of visits already leave out what follows a test."""
        return set(), set()

    def attempts(self, targets: Sequence[str]) -> list[Attempts]:
        """Return the earliest visit of each part that has the test's result."""
        tests = [self._find(target) for target in targets]
        results = self.results(tests)
        station, stations = values.encode(results["station"])
        found = []
        for number, (at, key, _) in enumerate(tests):
            rows = np.flatnonzero(station == stations.to_pylist().index(at))
            names = [each for each in ("part_id", "time", "product") if each in self.columns]
            table = results.select(names).append_column("result", results[f"result_{number}"])
            found.append(Attempts.first(f"{at}.{key}", at, values.take(table, rows)))
        return found

    def visit[T](self, cohort: Cohort, visitor: Visitor[T]) -> list[tuple[int, T]]:
        """Call the visitor with each station's features, and with those of whole journeys."""
        ids, members = self.members(cohort.keys)
        stations, keys, journeyed = self.stations(), None, True
        if cohort.wanted is not None:
            stations = sorted({*cohort.wanted.values()} & {*stations})
            named = [name.removeprefix(f"{at}.") for name, at in cohort.wanted.items()]
            keys = sorted(values.recorded_names(named))
            journeyed = "" in cohort.wanted.values()
        share = 1 / len(self.stations())
        work = partial(_at_station, self.reading, members, cohort.views, keys, share, visitor)
        found = [each for some in self.by_station(ids, stations, keys, work) for each in some]
        if journeyed:
            pieces = self.for_extractors().by_parts(
                cohort, _journeys, narrow=not self.reading.extractors
            )
            for number, view in enumerate(cohort.views):
                group = journeys.merge([each[number] for each in pieces], len(view.rows))
                found.append((number, visitor(number, group)))
        return found

    def extracted(self, cohort: Cohort) -> Group:
        """Return only the extractors' features, for the first view. The visits must be here."""
        view = cohort.views[0]
        return journeys.merge([_extracted(self, cohort.keys, view)], len(view.rows))

    def for_extractors(self) -> Self:
        """Return the table with no more of its numbers than the extractors read."""
        names = extractors.names_read(self.reading.extractors)
        if names is None or self.is_long or not self.reading.extractors:
            return self
        pruned = type(self)(self.with_numbers(names), self.reading)
        pruned._links = self._links
        return pruned

    def members(self, keys: pa.Array) -> tuple[pa.Array, genealogy.Members]:
        """Return the ids of these parts and of all that went into them, and how they belong."""
        return self._links.members(keys) if self._links else (keys, genealogy.alone(len(keys)))

    def finished_parts(self) -> pa.Array:
        """Return the ids of the parts that went into no other, sorted."""
        ids = self.distinct("part_id")
        if self._links:
            ids = values.take(ids, np.flatnonzero(values.places_in(ids, self._links.parents()) < 0))
        return ids.sort()

    def visits_of(self, ids: pa.Array) -> pa.Table:
        """Return these parts' visits, with each one's place among the ids as `member`."""
        table, member = self._with_members(ids)
        return table if member.min(initial=0) >= 0 else table.filter(arrays.from_numpy(member >= 0))

    # The methods from here to `widened` are the ones that touch all rows.

    def distinct(self, column: str) -> pa.Array:
        """Return a column's distinct values."""
        return pc.unique(self.table[column])

    def with_numbers(self, names: list[str]) -> Any:
        """Return the table with only these names in `numbers`."""
        kept = [maps.only(each, names) for each in self.table["numbers"].chunks]
        return self.table.set_column(
            self.columns.index("numbers"), "numbers", pa.chunked_array(kept)
        )

    def joinings(self) -> pa.Table:
        """Return `part_id`, `time` and `parents` of the visits that have parents."""
        some = arrays.to_numpy(pc.list_value_length(self.table["parents"])) > 0
        return self.table.select(["part_id", "time", "parents"]).filter(arrays.from_numpy(some))

    def names(self, station: str, *, quick: bool) -> dict[str, set[str]]:
        """Return a station's names, with the columns that each is in. `quick` may miss some."""
        holders = ["name"] if self.is_long else ["labels", "numbers"]
        rows = np.flatnonzero(self._at([station]))[: 100 if quick else None]
        table = self.table.select(holders).slice(0, rows[-1] + 1)
        found: dict[str, set[str]] = {}
        for holder in holders:
            chosen = arrays.whole(table[holder].filter(_mask(rows, len(table))))
            for name in pc.unique(chosen if self.is_long else maps.entries(chosen)[1]).to_pylist():
                found.setdefault(name, set()).add(holder)
        return found

    def results(self, tests: Sequence[tuple[str, str, set[str]]]) -> pa.Table:
        """Return the rows at the tests' stations, with the result of test N as `result_N`."""
        table = self.table.filter(arrays.from_numpy(self._at([test[0] for test in tests])))
        for number, (_, key, holders) in enumerate(tests):
            name = arrays.strings([key])[0]
            if self.is_long:
                blank = pa.nulls(1, table["value"].type)[0]
                found = [pc.if_else(pc.equal(table["name"], name), table["value"], blank)]
            else:
                found = [pc.map_lookup(table[each], name, "first") for each in sorted(holders)]
            result = pc.coalesce(*(each.cast(found[0].type) for each in found))
            table = table.append_column(f"result_{number}", result)
        return table

    def by_station[T](
        self,
        ids: pa.Array,
        stations: list[str],
        keys: list[str] | None,
        work: Callable[[str, Iterable[pa.RecordBatch]], T],
    ) -> list[T]:
        """Do some work on each station's visits by these parts. It needs only `keys` of numbers."""
        table, member = self._with_members(ids)
        station = values.places_in(table["station"], arrays.strings(stations))
        station[member < 0] = -1
        batches: list[list[pa.RecordBatch]] = [[] for _ in stations]
        step = len(table) * _SORTED_BYTES // table.nbytes + 1
        for start in range(0, len(table), step):
            some = station[start : start + step]
            rows = np.argsort(some, kind="stable")[np.count_nonzero(some < 0) :]
            ordered = values.take(table.slice(start, step), rows)
            edges = np.searchsorted(some[rows], np.arange(len(stations) + 1))
            for own, (first, end) in zip(batches, pairwise(edges), strict=True):
                own += ordered[first:end].to_batches() if end > first else ()
        return [work(name, own) for name, own in zip(stations, batches, strict=True) if own]

    def by_parts[T](self, cohort: Cohort, work: "Work[T]", *, narrow: bool) -> list[T]:
        """Do some work on batches of whole parts. It gets their positions in each view, too."""
        names = [each for each in self._visits.column_names if each in NARROW or not narrow]
        batch = Visits(self._visits.select(names), self.reading)
        batch._links = self._links
        return [work(batch, cohort, [np.arange(len(view.rows)) for view in cohort.views])]

    def map_parts(self, cohort: Cohort, work: "Work[pa.Table]", schema: pa.Schema) -> Any:
        """Like `by_parts`, for work that gives rows, which stay on the table's engine."""
        return self.by_parts(cohort, work, narrow=False)[0]

    def local_batches(self, cohort: Cohort) -> "Iterator[tuple[Visits, Cohort]]":
        """Bring batches of whole parts into this process, one at a time."""
        yield self, cohort

    def widened(self, matrix: Any) -> Any:
        """Return a table from `map_parts` with a column for each name in its maps."""
        numbers = maps.numbers(matrix["numbers"].chunks)
        columns = {name: arrays.from_numpy(each, ~np.isnan(each)) for name, each in numbers.items()}
        labels = arrays.whole(matrix["labels"])
        columns |= maps.texts(labels)
        ordered = in_process_order(columns, maps.last_places(labels))
        kept = {name: matrix[name] for name in ("part_id", "time", "target")}
        return pa.table(kept | {name: columns[name] for name in ordered})

    @cached_property
    def _stations(self) -> list[str]:
        spellings: dict[str, str] = {}
        for name in sorted(self.distinct("station").to_pylist()):
            plain = unicodedata.normalize("NFKC", name).casefold().strip(" .")
            if (other := spellings.setdefault(plain, name)) != name:
                raise InputError(
                    f"One station is spelled '{other}' and '{name}'. Make them the same."
                )
        if not spellings:
            raise InputError("The table has no rows with a part id, a station and a time.")
        return list(spellings.values())

    @cached_property
    def _visits(self) -> pa.Table:
        return long.as_visits(self.table) if self.is_long else self.table

    @cached_property
    def _links(self) -> genealogy.Links | None:
        joinings = self.joinings() if "parents" in self.columns else ()
        return genealogy.Links(joinings) if len(joinings) else None

    def _with_members(self, ids: pa.Array) -> tuple[pa.Table, Ints]:
        member = values.places_in(self._visits["part_id"], ids)
        return self._visits.append_column("member", arrays.from_numpy(member)), member

    def _at(self, stations: list[str]) -> arrays.Mask:
        return arrays.to_numpy(pc.is_in(self.table["station"], value_set=arrays.strings(stations)))

    def _find(self, target: str) -> tuple[str, str, set[str]]:
        """Return a target's station and name as the table spells them, and where it is held."""
        dots = [place for place, letter in enumerate(target) if letter == "."]
        for dot in reversed(dots):
            if station := match_column(self.stations(), target[:dot]):
                for quick in (True, False):
                    if (station, quick) not in self._names:
                        self._names[station, quick] = self.names(station, quick=quick)
                    names = self._names[station, quick]
                    if key := match_column(names, target[dot + 1 :]):
                        return station, key, names[key]
                known = (f"{station}.{name}" for name in sorted(names))
                raise InputError(f"There is no '{target}' in the table. {suggest(target, known)}")
        wanted = target.partition(".")[0]
        raise InputError(
            f"A target is named station.parameter, and there is no station '{wanted}'."
            f" {suggest(wanted, self.stations())}"
        )


type Work[T] = Callable[[Visits, Cohort, list[Ints]], T]


def graphs_of(source: Visits, keys: pa.Array, view: View) -> Iterator[Any]:
    """Yield the graph of each part of a view, from visits that are in this process."""
    from millpond.rca.data import graphs

    ids, members = source.members(keys)
    return graphs.build(source.visits_of(ids), members, keys, view.rows, view.cutoff)


def in_process_order(names: Iterable[str], label_places: Mapping[str, int]) -> list[str]:
    """Sort features by station. Every part's labels say `visited` for each, in the line's order."""
    return sorted(names, key=lambda n: (label_places.get(f"{station_of(n)}.visited", -1), n))


def _mask(rows: Ints, length: int) -> pa.Array:
    return arrays.from_numpy(np.bincount(rows, minlength=length) > 0)


def _at_station[T](
    reading: Reading,
    members: genealogy.Members,
    views: Sequence[View],
    keys: list[str] | None,
    share: float,
    visitor: Visitor[T],
    name: str,
    batches: Iterable[pa.RecordBatch],
) -> list[tuple[int, T]]:
    station = Station(name, batches, reading, keys)
    return [(n, visitor(n, station.group(members, view, share))) for n, view in enumerate(views)]


def _journeys(source: Visits, cohort: Cohort, positions: list[Ints]) -> list[journeys.Piece]:
    ids, members = source.members(cohort.keys)
    visits, pieces = source.visits_of(ids), []
    for view, places in zip(cohort.views, positions, strict=True):
        columns = list(journeys.journey(visits, members, view))
        own = _extracted(source, cohort.keys, view)
        features = {column.name: values.as_array(column) for column in columns} | own.features
        if cohort.wanted is not None:  # These may be all the parts, and their stations hundreds.
            features = {name: each for name, each in features.items() if name in cohort.wanted}
        stations = {column.name: column.station for column in columns}
        pieces.append(journeys.Piece(places, features, stations, own.errors))
    return pieces


def _extracted(source: Visits, keys: pa.Array, view: View) -> journeys.Piece:
    marked = source.reading.extractors
    found = extractors.run(marked, graphs_of(source, keys, view) if marked else ())
    return journeys.of_extractors(*found, len(view.rows))
