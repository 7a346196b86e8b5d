"""A table file's columns by their roles, a block of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.config.files import COLUMNS
from millpond.core.errors import InputError, suggest
from millpond.core.tables import arrays, grid, match_column, zones
from millpond.core.tables.arrays import Integers
from millpond.core.tables.cells import MISSING, Parsed
from millpond.core.tables.grid import Grid, TextTable
from millpond.core.tables.reading import open_text_table, reading_errors
from millpond.core.tables.times import Clock
from millpond.pipelines.files.extracts import Extract, Habits, Source, Verdicts, present, rejected

_MOST_HELD_ROWS = 5_000_000  # Rows of one repeated hour that may wait in memory for its end.


class Mapping:
    """Where each of a format's roles stands in one file."""

    def __init__(self, source: Source, table: TextTable) -> None:
        self.source, self.table = source, table
        renamed = {role.lower(): name for role, name in source.settings.columns.items()}
        self.places: dict[str, int] = {}
        for role in COLUMNS[source.settings.format]:
            name = renamed.get(role.lower(), role)
            found = match_column(table.names, name)
            if found is not None:
                self.places[role] = table.names.index(found)
            elif role.lower() in renamed:
                raise self.lacks(name, role)
        # A column that the config gave a role does not also play the role that its name suggests.
        claimed = {place for role, place in self.places.items() if role.lower() in renamed}
        self.places = {
            role: place
            for role, place in self.places.items()
            if role.lower() in renamed or place not in claimed
        }

    def require(self, *roles: str) -> None:
        for role in roles:
            if role not in self.places:
                raise self.lacks(role, role)

    def lacks(self, name: str, role: str) -> InputError:
        return InputError(
            f"{self.source.name} has no column '{name}'. {suggest(name, self.table.names)}"
            f' Name it in the config: columns = {{ {role} = "..." }}'
        )


@dataclass
class Block:
    """Consecutive rows of a file, read by role. What can't be read ends up in `verdicts`."""

    grid: Grid
    mapping: Mapping
    habits: Habits
    time_role: str

    @cached_property
    def verdicts(self) -> Verdicts:
        return Verdicts(self.grid)

    def name(self, role: str) -> str:
        place = self.mapping.places.get(role)
        return role if place is None else self.mapping.table.names[place]

    def cells(self, role: str) -> pa.Array:
        place = self.mapping.places.get(role)
        return pa.nulls(len(self.grid), pa.string()) if place is None else self.grid.columns[place]

    def labels(self, role: str, spell: Callable[[str], str] = str) -> pa.Array:
        """Return codes and words, with null for `n/a`, and `12` for an exporter's `12.0`."""
        cells = self.cells(role)
        if cells.null_count == len(cells):
            return cells
        encoded = pc.dictionary_encode(cells)
        written = encoded.dictionary.to_pylist()
        meant = [_label(spell(text)) for text in written]
        return cells if meant == written else pa.array(meant, pa.string()).take(encoded.indices)

    def try_numbers(self, place: int) -> Parsed:
        return self.habits.read_numbers(
            self.grid.columns[place], place in self.mapping.table.numeric
        )

    def numbers(self, role: str) -> pa.Array:
        if (place := self.mapping.places.get(role)) is None:
            return pa.nulls(len(self.grid), pa.float64())
        return self.verdicts.accept(self.name(role), self.cells(role), self.try_numbers(place))

    def time_cells(self, role: str) -> pa.Array:
        return _time_cells(self.grid, self.mapping, role)

    @cached_property
    def clock(self) -> Clock:
        return self.habits.clock(self.time_cells(self.time_role))

    def times(self, *series_roles: str) -> pa.Array:
        """Return each row's time. The roles tell apart series whose rows alternate."""

        def series() -> Integers:
            keys = [*map(self.cells, series_roles), pa.repeat("", len(self.grid))]
            joined = pc.binary_join_element_wise(*keys, "\n", null_handling="replace")
            return arrays.to_numpy(pc.dictionary_encode(joined).indices)

        written = self.time_cells(self.time_role)
        parsed = self.habits.place(self.clock, series)
        return self.verdicts.accept(self.name(self.time_role), written, parsed)

    def details(self) -> dict[str, pa.Array]:
        """Return the columns that a press file and a long table both may have."""
        lower, upper = self.numbers("lower_tolerance"), self.numbers("upper_tolerance")
        inverted = arrays.to_numpy(lower) > arrays.to_numpy(upper)
        self.verdicts.refuse(inverted, "the lower tolerance is above the upper one")
        cycles = arrays.to_numpy(self.numbers("workcycle_counter"))
        counted = (cycles == np.rint(cycles)) & (np.abs(cycles) < 2**53)
        reason = f"{self.name('workcycle_counter')} is not a whole number"
        self.verdicts.refuse(~counted & ~np.isnan(cycles), reason)
        return {
            "unit": self.cells("unit"),
            "lower_tolerance": lower,
            "upper_tolerance": upper,
            "result_state": self.labels("result_state"),
            "workcycle_counter": arrays.from_numpy(
                np.where(counted, cycles, 0).astype(np.int64), counted
            ),
            "line": arrays.from_numpy(self.grid.lines),
        }

    def ends_in_repeated_hour(self) -> bool:
        local = np.flatnonzero(self.clock.known & ~self.clock.zoned)[-1:]
        early, late = zones.candidates(self.clock.micros[local], self.mapping.source.timezone)
        return bool((late - early > 1).any())


def read_blocks(
    source: Source,
    read: Callable[[Block], Iterator[Extract]],
    time_roles: Sequence[str],
    number_places: Callable[[Mapping], Sequence[int]],
) -> Iterator[Extract]:
    """Yield what `read` makes of each block of a file, and the file's broken lines."""
    with _open(source) as table:
        mapping = Mapping(source, table)
        places = number_places(mapping)
        first = next(table.grids)

        def all_grids() -> Iterator[Grid]:
            yield first
            with _open(source) as again:
                yield from islice(again.grids, 1, None)

        free = [place for place in places if place not in table.numeric]
        habits = Habits(
            source,
            lambda: (pa.concat_arrays([g.columns[p] for p in free]) for g in all_grids() if free),
            lambda: (_time_cells(g, mapping, role) for g in all_grids() for role in time_roles),
            table.usual_decimal,
        )
        block = Block(first, mapping, habits, time_roles[0])
        for following in table.grids:
            # Only the whole of the repeated hour shows where the clocks went back.
            if len(block.grid) < _MOST_HELD_ROWS and block.ends_in_repeated_hour():
                following = grid.join([block.grid, following])
            else:
                yield from _extracts(block, read)
            block = Block(following, mapping, habits, time_roles[0])
        yield from _extracts(block, read)


def _extracts(block: Block, read: Callable[[Block], Iterator[Extract]]) -> Iterator[Extract]:
    yield rejected([(bad.line, f"the line {bad.reason}", bad.raw) for bad in block.grid.broken])
    if len(block.grid):
        yield from read(block)
        yield Extract(rejects=block.verdicts.rejects(block.mapping.table.separator))


@contextmanager
def _open(source: Source) -> Iterator[TextTable]:
    settings = source.settings
    with source.open() as stream, reading_errors(source.name, settings.encoding):
        yield open_text_table(stream, source.name, settings.encoding, settings.sheet)


def _time_cells(rows: Grid, mapping: Mapping, role: str) -> pa.Array:
    """Return a role's cells. A bare time of day gets the `date` column put before it."""
    date, time = (
        None if (place := mapping.places.get(name)) is None else rows.columns[place]
        for name in ("date", role)
    )
    if time is None:
        is_own = date is not None and role in ("dt", "time")
        return date if is_own else pa.nulls(len(rows), pa.string())
    if date is None or not present(time).any():
        return time
    bare = pc.match_substring_regex(time, r"^\d\d?:\d\d")
    return pc.if_else(bare, pc.binary_join_element_wise(date, time, " "), time)


def _label(text: str) -> str | None:
    if MISSING.fullmatch(text):
        return None
    return text[:-2] if text.endswith((".0", ",0")) and text[:-2].isdigit() else text
