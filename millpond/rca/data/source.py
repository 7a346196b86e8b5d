"""What the analysis asks of a table, whatever its shape and wherever it lives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.tables import arrays, cells
from millpond.rca.columns import Column, Ints, Tolerances
from millpond.rca.data import values
from millpond.rca.extractors import Extractor

NEVER = np.iinfo(np.int64).max  # the cutoff of a view that sees every visit
_BY_VISITS = "the visits' times"


@dataclass(frozen=True)
class Reading:
    """How to read a table. `row_order` says whether its rows may stand in for time."""

    part_id: str | None = None
    time: str | None = None
    tolerances: Tolerances = field(default_factory=dict)
    extractors: Sequence[Extractor] = ()
    timezone: str = "UTC"
    row_order: bool = True


@dataclass(frozen=True, eq=False)
class Attempts:
    """Each part's first attempt at a test, in order of time.

    `key` finds the part in the table. `time` is in microseconds since 1970 if `has_clock`, and
    else only gives the order. `time_source` says in words where it came from.
    """

    name: str
    station: str
    key: pa.Array
    part_id: pa.Array
    time: Ints
    result: pa.Array
    product: pa.Array | None = None
    has_clock: bool = True
    time_source: str = ""

    @staticmethod
    def first(name: str, station: str, visits: pa.Table) -> "Attempts":
        """Return each part's earliest visit with a `result`, or its earliest if none has one."""
        part, time = values.encode(visits["part_id"])[0], arrays.to_numpy(visits["time"])
        result = arrays.whole(visits["result"])
        result = result if values.is_number(result.type) else cells.tidy(result)
        order = np.lexsort((time, arrays.to_numpy(result.is_null(nan_is_null=True)), part))
        rows = order[values.changes(part[order])]
        ids = values.take(arrays.whole(visits["part_id"]), rows)
        # Among parts of one time, the order of their serial numbers is the best guess.
        order = arrays.to_numpy(pc.sort_indices(ids)).astype(np.int64)
        order = order[
            np.lexsort((arrays.to_numpy(pc.binary_length(ids))[order], time[rows][order]))
        ]
        ids, rows = values.take(ids, order), rows[order]
        has_product = "product" in visits.column_names
        product = values.take(arrays.whole(visits["product"]), rows) if has_product else None
        chosen = values.take(result, rows)
        return Attempts(name, station, ids, ids, time[rows], chosen, product, True, _BY_VISITS)


@dataclass(frozen=True, eq=False)
class View:
    """One target's parts, as rows of a cohort, each seen as it was at its cutoff time."""

    rows: Ints
    cutoff: Ints
    has_clock: bool = True


@dataclass(frozen=True, eq=False)
class Cohort:
    """The parts of one scan.

    If only some features are needed, `wanted` maps each to the station of the group that it came
    in, which is empty for a group of no station.
    """

    keys: pa.Array
    views: Sequence[View]
    wanted: Mapping[str, str] | None = None

    @staticmethod
    def of(chosen: Sequence[tuple[Attempts, Ints]]) -> "Cohort":
        """Return the parts in these rows of any of these tests, with each test's view of them."""
        keys = [values.take(attempts.key, rows) for attempts, rows in chosen]
        place, distinct = values.encode(pa.concat_arrays(keys))
        places = np.split(place, np.cumsum([len(each) for each in keys]))
        views = [
            View(at, attempts.time[rows], attempts.has_clock)
            for at, (attempts, rows) in zip(places, chosen, strict=False)
        ]
        return Cohort(distinct, views)


@dataclass(frozen=True, eq=False)
class Group:
    """Features that are read together, such as a station's. `share` is roughly theirs of all.

    `lead_time` is the usual number of seconds from the station to the test.
    """

    columns: list[Column]
    share: float
    station: str = ""
    lead_time: float | None = None
    is_feeder: bool = False  # Sub-assemblies or lots pass it, and not the part itself.
    aside: dict[str, str] = field(default_factory=dict)
    errors: dict[str, pa.Array] = field(default_factory=dict)  # by extractor, for each part


type Visitor[T] = Callable[[int, Group], T]


class Source(Protocol):
    """A table of parts."""

    def stations(self) -> list[str]:
        """Return the stations, in the order of the columns where that means anything."""

    def attempts(self, targets: Sequence[str]) -> list[Attempts]:
        """Return the first attempts at these tests."""

    def visit[T](self, cohort: Cohort, visitor: Visitor[T]) -> list[tuple[int, T]]:
        """Call the visitor, near the data, with each view's number and each group of features."""

    def later(self, target: Attempts) -> tuple[set[str], set[str]]:
        """Return the stations known to follow a test, and the features that only may."""
