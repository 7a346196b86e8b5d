"""Which of a table's columns are the keys, the time and the values."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError, suggest
from millpond.core.tables import find_column, match_column
from millpond.core.tables.times import AMBIGUOUS, read_clock
from millpond.forecasting.arrays import Integers
from millpond.forecasting.hierarchy import TOTAL, Structure, parse_structure

type Names = str | Sequence[str]
type Hierarchies = str | Mapping[str, str]

ANY, BLANK = "", "(blank)"
# The names of the result's own columns. A key that has one of them gets `_key` added.
RESERVED = ("level", "period", "forecast", "lower", "upper", "model", "status")


@dataclass(frozen=True)
class Reading:
    """What the user said about how times and numbers are written."""

    timezone: str | None = None
    day_first: bool | None = None
    decimal: str | None = None
    fiscal_year_start: int = 1


@dataclass(frozen=True)
class Kpi:
    """One of the measures, by its place, or one measure over another."""

    name: str
    numerator: int
    denominator: int | None = None


@dataclass(frozen=True)
class Layout:
    """The table's shape. A wide one has no `time`; its `columns` are periods, dated by `headers`.

    Inside a run the keys are called k0, k1, ..., so that no name of a user's can clash with ours.
    `structures` use these slots, and are by the value of the first `by` key, with ANY for the rest.
    """

    keys: tuple[str, ...]
    by: tuple[str, ...]
    structures: Mapping[str, Structure]
    time: str | None
    columns: tuple[str, ...]
    headers: tuple[np.datetime64, ...]
    measures: tuple[str, ...]
    kpis: tuple[Kpi, ...]
    unused: tuple[str, ...]
    reading: Reading

    @property
    def slots(self) -> list[str]:
        return [f"k{place}" for place in range(len(self.keys))]

    @property
    def by_slots(self) -> list[str]:
        return self.slots[: len(self.by)]

    @cached_property
    def levels(self) -> list[tuple[str, ...]]:
        """The levels of all structures, from the total down. A level's place here is its depth."""
        every = (level for structure in self.structures.values() for level in structure.levels)
        return sorted(dict.fromkeys(every), key=len)

    def depths(self, structure: Structure) -> list[int]:
        """Return a structure's levels, of which the last is the leaves'."""
        return sorted(map(self.levels.index, structure.levels))

    def level_name(self, level: tuple[str, ...]) -> str:
        return "/".join(map(self.result_keys.__getitem__, level)) or TOTAL

    @property
    def totals(self) -> bool:
        return any(structure.totals and structure.keys for structure in self.structures.values())

    @property
    def labels(self) -> list[str]:
        """The keys' names in the result."""
        taken = (*RESERVED, TOTAL, *(["kpi"] if len(self.kpis) > 1 else []))
        return [f"{key}_key" if key.lower() in taken else key for key in self.keys]

    @property
    def result_keys(self) -> dict[str, str]:
        """The columns that identify a series in the result, by their names inside a run."""
        kpi = {"kpi": "kpi"} if len(self.kpis) > 1 else {}
        return dict(zip(self.slots, self.labels, strict=True)) | kpi

    def structure_of(self, group: str) -> Structure:
        if (structure := self.structures.get(group, self.structures.get(ANY))) is None:
            raise InputError(f"No hierarchy is given for {self.by[0]} '{group}'.")
        return structure

    def by_structure(self, keys: pa.Table) -> Iterator[tuple[Structure, Integers]]:
        """Yield each structure that these rows have, with its rows."""
        if not self.by:
            yield self.structures[ANY], np.arange(len(keys))
            return
        companies: dict[Structure, list[str]] = {}
        for company in pc.unique(keys["k0"]).to_pylist():
            companies.setdefault(self.structure_of(company), []).append(company)
        for structure, names in companies.items():
            yield structure, np.flatnonzero(pc.is_in(keys["k0"], pa.array(names)))

    def users_of(self, slot: str) -> tuple[bool, list[str]]:
        """Tell whether companies have this key as a rule, and which ones are exceptions."""
        has = {name: slot in (*self.by_slots, *each.keys) for name, each in self.structures.items()}
        usual = has.get(ANY, True)
        return usual, [company for company in has if has[company] != usual]


def split_names(names: Names | None) -> list[str]:
    parts = names.split(",") if isinstance(names, str) else names or ()
    return [name for part in parts if (name := part.strip())]


def key_names(hierarchy: Hierarchies | None, keys: Names | None, by: Names | None) -> list[str]:
    """Return the key columns as the user typed them, which a reader must keep as text."""
    structures = _structures(hierarchy, keys).values()
    return [*split_names(by), *(key for structure in structures for key in structure.keys)]


def _structures(hierarchy: Hierarchies | None, keys: Names | None) -> dict[str, Structure]:
    if hierarchy is not None and keys:
        raise InputError(
            "Give a hierarchy or keys, not both. For a hierarchy for each company, use --by."
        )
    if hierarchy is None:
        return {ANY: Structure((tuple(split_names(keys)),), totals=False)}
    texts = {ANY: hierarchy} if isinstance(hierarchy, str) else hierarchy
    return {str(group): parse_structure(text) for group, text in texts.items()}


def find_layout(
    names: list[str],
    time: str | None,
    value: Names | None,
    hierarchy: Hierarchies | None,
    keys: Names | None,
    by: Names | None,
    reading: Reading,
) -> Layout:
    groups = tuple(find_column(names, name) for name in split_names(by))
    structures = {}
    for group, typed in _structures(hierarchy, keys).items():
        for key in typed.keys:
            if re.search("[,;>+]", key) and not match_column(names, key):
                raise InputError(
                    f"There is no column '{key}'. Nest keys with / and cross them with *."
                )
        chains = tuple(tuple(find_column(names, key) for key in chain) for chain in typed.chains)
        structures[group] = Structure(chains, typed.totals)
        used = [*groups, *structures[group].keys]
        if twice := [key for key in used if used.count(key) > 1]:
            raise InputError(f"The key '{twice[0]}' is named twice.")
        if group != ANY and not groups:
            raise InputError(f"A hierarchy is given for '{group}'. Name its column with --by.")
    every = tuple(dict.fromkeys([*groups, *(key for s in structures.values() for key in s.keys)]))
    slot = {key: f"k{place}" for place, key in enumerate(every)}
    for group, named in structures.items():
        chains = tuple(tuple(slot[key] for key in chain) for chain in named.chains)
        structures[group] = Structure(chains, named.totals)
    rest = [name for name in names if name not in every]

    if not (time and match_column(names, time)) and (wide := _period_columns(rest, reading)):
        if len(kpi_names := split_names(value) or ["value"]) > 1 or "/" in kpi_names[0]:
            raise InputError(
                "A table with a column for each period holds one KPI. If a column names the "
                "rows' KPIs, give it to --by; a ratio needs a row for each period."
            )
        shape = None, tuple(wide), tuple(wide.values()), (kpi_names[0],), (Kpi(kpi_names[0], 0),)
        unused = tuple(name for name in rest if name not in wide)
        return Layout(every, groups, structures, *shape, unused, reading)
    if not time or not value:
        raise InputError(
            "Name the columns with --time and --value, or head a column for each period with "
            f"its year, as in Jan 2027. {suggest('', rest)}"
        )
    time = find_column(names, time)
    measures, kpis = _kpis(names, value)
    if clash := [name for name in (time, *measures) if name in every or name == time in measures]:
        raise InputError(f"The column '{clash[0]}' can be only one of time, value and key.")
    unused = tuple(name for name in rest if name not in (time, *measures))
    return Layout(every, groups, structures, time, measures, (), measures, kpis, unused, reading)


def _period_columns(names: list[str], reading: Reading) -> dict[str, np.datetime64]:
    """Return the headers that are periods, with their days, if there are at least two.

    Years and quarters among shorter periods are subtotals, which the reader leaves out.
    """
    clock = read_clock(
        pa.array(names, pa.string()),
        day_first=reading.day_first,
        fiscal_year_start=reading.fiscal_year_start,
    )
    for row in clock.problems.get(AMBIGUOUS, ()):
        raise InputError(f"The header '{names[row]}' {AMBIGUOUS}.")
    days = clock.micros.astype("M8[us]").astype("M8[D]")
    found = {names[place]: days[place] for place in np.flatnonzero(clock.known)}
    first_of: dict[np.datetime64, str] = {}
    for name, day in found.items():
        # The reader numbers a heading that is repeated.
        if first_of.setdefault(day, name) != name or f"{name}_2" in names:
            raise InputError(
                f"There are two columns for '{name}'. Keep one block of periods, with the actuals."
            )
    return found if len(found) > 1 else {}


def _kpis(names: list[str], value: Names) -> tuple[tuple[str, ...], tuple[Kpi, ...]]:
    measures: dict[str, int] = {}
    kpis = []
    whole = isinstance(value, str) and match_column(names, value)
    for text in dict.fromkeys([whole] if whole else split_names(value)):
        parts = [text] if match_column(names, text) else text.split("/", 1)
        columns = [find_column(names, part.strip()) for part in parts]
        places = [measures.setdefault(column, len(measures)) for column in columns]
        kpis.append(Kpi("/".join(columns), *places))
    return tuple(measures), tuple(kpis)
