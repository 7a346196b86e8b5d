"""Features that need all of a part's visits together: waiting times, route, and extractors'."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from millpond.core.tables import arrays
from millpond.rca.columns import Column, Ints, station_of
from millpond.rca.data import maps, values
from millpond.rca.data.genealogy import Members
from millpond.rca.data.source import Group, View
from millpond.rca.data.stations import pick
from millpond.rca.extractors import Found

WAITING, ROUTE = "waiting_time", "route"
_LONGEST_ROUTE = 120  # characters


@dataclass(frozen=True, eq=False)
class Piece:
    """Features of some of a view's parts, by their positions in it."""

    positions: Ints
    features: dict[str, pa.Array]
    stations: dict[str, str] = field(default_factory=dict)  # of the built-in features
    errors: dict[str, pa.Array] = field(default_factory=dict)


def journey(visits: pa.Table, members: Members, view: View) -> Iterator[Column]:
    """Yield the seconds that each part waited before each station, and its route to the test."""
    member, time = (arrays.to_numpy(visits[each]).astype(np.int64) for each in ("member", "time"))
    station, distinct = values.encode(visits["station"])
    names = sorted(distinct.to_pylist())
    station = values.places_in(distinct, arrays.strings(names))[station]
    order = np.lexsort((station, time, member))
    member, time, station = member[order], time[order], station[order]
    left = time.astype(np.float64)
    if "end_time" in visits.column_names:
        left = np.fmax(left, values.as_floats(visits["end_time"])[order])
    waited = np.where(values.changes(member), np.nan, time - np.roll(left, 1)) / 1e6
    by_station = np.argsort(station, kind="stable")
    ends = np.searchsorted(station[by_station], np.arange(1, len(names) + 1))
    for name, rows in zip(names, np.split(by_station, ends), strict=False):
        picks = pick(member[rows], time[rows], members, view)
        if len(picks.visit):
            yield from picks.gather([Column(f"{name}.{WAITING}", name, waited[rows])])
    yield _route(member, time, station, names, view)


def of_extractors(features: Found, errors: Found, parts: int) -> Piece:
    """Return what extractors gave for all of a view's parts."""
    maps.check_names(features)
    found, said = (
        {name: _sparse(each, parts) for name, each in named.items()} for named in (features, errors)
    )
    return Piece(np.arange(parts), found, errors=said)


def merge(pieces: Sequence[Piece], parts: int) -> Group:
    """Return pieces, which between them hold each of a view's parts at most once, as a group."""
    stations = {name: station for piece in pieces for name, station in piece.stations.items()}
    sizes = [len(piece.positions) for piece in pieces]
    rows = np.full(parts, -1)
    if pieces:
        rows[np.concatenate([piece.positions for piece in pieces])] = np.arange(sum(sizes))
    columns = []
    for name, array in sorted(maps.joined([piece.features for piece in pieces], sizes).items()):
        if column := values.as_column(name, stations.get(name, station_of(name)), array):
            found = np.append(column.values, np.nan)[rows]
            columns.append(Column(name, column.station, found, column.levels, name in stations))
    said = maps.joined([piece.errors for piece in pieces], sizes)
    return Group(
        columns, 0.25, errors={name: values.take(each, rows) for name, each in said.items()}
    )


def _sparse(found: dict[int, float | str], length: int) -> pa.Array:
    rows = np.full(length, -1)
    rows[list(found)] = np.arange(len(found))
    if all(isinstance(value, float) for value in found.values()):
        return values.take(arrays.from_numpy(np.array(list(found.values()))), rows)
    texts = [each if isinstance(each, str) else f"{each:.15g}" for each in found.values()]
    return values.take(arrays.strings(texts), rows)


def _route(member: Ints, time: Ints, station: Ints, names: list[str], view: View) -> Column:
    """Tell routes apart by a sum of hashes, so that each distinct one is spelled only once."""
    cutoff = np.full(
        max(member.max(initial=0), view.rows.max(initial=0)) + 1, np.iinfo(np.int64).min
    )
    cutoff[view.rows] = view.cutoff
    known = time <= cutoff[member]
    member, station = member[known], station[known]
    starts = np.flatnonzero(values.changes(member))
    lengths = np.diff(starts, append=len(member))
    step = np.arange(len(member)) - np.repeat(starts, lengths)
    hashes = (station + 1) * 0x2545F4914F6CDD1D ^ (step + 1) * 0x1B873593CC9E2D51
    sums = np.add.reduceat((hashes ^ hashes >> 29) * 0x3C79AC492BA7B653, starts)
    _, first, kind = np.unique(sums, return_index=True, return_inverse=True)
    levels = []
    for start, length in zip(starts[first], lengths[first], strict=True):
        text = " > ".join(names[each] for each in station[start : start + length].tolist())
        if len(text) > _LONGEST_ROUTE:
            text = f"{text[:_LONGEST_ROUTE]}... ({length} visits, {zlib.crc32(text.encode()):08x})"
        levels.append(text)
    route = np.full(len(cutoff), np.nan)
    route[member[starts]] = kind
    return Column(ROUTE, "", route[view.rows], tuple(levels))
