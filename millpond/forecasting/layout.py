"""Which of a table's columns are the keys, the time and the values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from millpond.core.errors import InputError
from millpond.core.tables import find_column, match_column, try_times
from millpond.core.tables.times import AMBIGUOUS
from millpond.forecasting.arrays import Floats
from millpond.forecasting.hierarchy import TOTAL, Structure, parse_structure

type Names = str | Sequence[str]
type Hierarchies = str | Mapping[str, str]

ANY = ""
# The names of the result's own columns. A key that has one of them gets `_key` added.
RESERVED = ("level", "period", "forecast", "lower", "upper", "model", "status")
_RATIO = re.compile(
    r"(^|[^a-z])(yield|margin|ratio|rate|share|pct|percent(age)?|oee|fpy)s?($|[^a-z])|%"
)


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
    `structures` is by the value of the first `by` key, with ANY for the rest.
    """

    keys: tuple[str, ...]
    by: tuple[str, ...]
    structures: Mapping[str, Structure]
    time: str | None
    columns: tuple[str, ...]
    headers: tuple[np.datetime64, ...]
    measures: tuple[str, ...]
    kpis: tuple[Kpi, ...]

    @property
    def slots(self) -> list[str]:
        return [f"k{place}" for place in range(len(self.keys))]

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
    day_first: bool | None,
) -> Layout:
    groups = tuple(find_column(names, name) for name in split_names(by))
    structures = {}
    for group, typed in _structures(hierarchy, keys).items():
        chains = tuple(tuple(find_column(names, key) for key in chain) for chain in typed.chains)
        structures[group] = Structure(chains, typed.totals)
        used = [*groups, *structures[group].keys]
        if twice := [key for key in used if used.count(key) > 1]:
            raise InputError(f"The key '{twice[0]}' is named twice.")
        if group != ANY and not groups:
            raise InputError(f"A hierarchy is given for '{group}'. Name its column with --by.")
    every = tuple(dict.fromkeys([*groups, *(key for s in structures.values() for key in s.keys)]))
    rest = [name for name in names if name not in every]

    if not (time and match_column(names, time)) and (wide := _period_columns(rest, day_first)):
        name = (split_names(value) or ["value"])[0]
        shape = None, tuple(wide), tuple(wide.values()), (name,), (Kpi(name, 0),)
        return Layout(every, groups, structures, *shape)
    if not time or not value:
        raise InputError(
            "Name the columns with --time and --value, or give a column for each period."
        )
    time = find_column(names, time)
    measures, kpis = _kpis(names, value)
    if clash := [name for name in (time, *measures) if name in every or name == time in measures]:
        raise InputError(f"The column '{clash[0]}' can be only one of time, value and key.")
    return Layout(every, groups, structures, time, measures, (), measures, kpis)


def _period_columns(names: list[str], day_first: bool | None) -> dict[str, np.datetime64]:
    """Return the headers that are periods, with their days, if there are at least two."""
    parsed = try_times(pa.array(names, pa.string()), day_first=day_first)
    for row in parsed.problems.get(AMBIGUOUS, ()):
        raise InputError(f"The header '{names[row]}' {AMBIGUOUS}.")
    days = parsed.values.to_numpy(zero_copy_only=False).astype("M8[D]")
    found = {name: day for name, day in zip(names, days, strict=True) if not np.isnat(day)}
    # A subtotal such as "2026" or "Q1 2026" among months would be added to its first month.
    if len(set(found.values())) < len(found):
        same = [name for name, day in found.items() if list(found.values()).count(day) > 1]
        raise InputError(
            f"The columns '{same[0]}' and '{same[-1]}' overlap with other periods. "
            "Remove the columns of subtotals."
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


def refuse_summed_ratio(name: str, amounts: Floats) -> None:
    """Stop before adding up a column whose name and size both say that it is a ratio."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    limit = 100 if re.search("%|pct|percent|yield|oee|fpy", words) else 1
    if _RATIO.search(words) and not (np.abs(amounts) > limit).any():
        raise InputError(
            f"'{name}' looks like a ratio, which can't be summed. Give its numerator and "
            "denominator, as in --value good/total. If it is an amount, rename the column."
        )
