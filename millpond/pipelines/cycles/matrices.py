"""Cycles as NumPy arrays, read with no JVM."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError
from millpond.pipelines.catalogue.where import conditions
from millpond.pipelines.cycles.fingerprint import SHOT_COLUMNS, Fingerprint, shots_of
from millpond.pipelines.cycles.series import Floats
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.tables.cycles import CYCLE_MATRICES, CYCLES, FINGERPRINTS
from millpond.pipelines.tables.schema import Table


@dataclass(frozen=True)
class Cycle:
    """`shot` is 4 by N: time, path, velocity and pressure. `grid` is `signals` by `seconds`."""

    asset: str
    start_time: datetime
    die: str
    complete: bool
    shot: Floats | None
    signals: list[str]
    seconds: Floats
    grid: Floats


def read_cycles(
    reader: LakeReader,
    asset: str,
    *,
    start: datetime | None = None,
    end: datetime | None = None,
    die: str | None = None,
) -> list[Cycle]:
    """Return a machine's cycles that begin from `start` to before `end`, in order of time."""
    return _cycles(_read(reader, CYCLE_MATRICES, None, _where(asset, start, end, die)))


def read_cycle(reader: LakeReader, asset: str, start_time: datetime) -> Cycle:
    """Return the cycle that has this key in silver.cycles."""
    after = start_time + timedelta(microseconds=1)
    if found := read_cycles(reader, asset, start=start_time, end=after):
        return found[0]
    raise InputError(f"No cycle of {asset} begins at {start_time}. See silver.cycles.")


def shot_curves(
    reader: LakeReader,
    asset: str,
    *,
    start: datetime | None = None,
    end: datetime | None = None,
    die: str | None = None,
) -> dict[datetime, Floats]:
    """Return a machine's shot curves (4 by N) by the start of their cycle, in order of time."""
    columns = ["start_time", *SHOT_COLUMNS]
    rows = _read(reader, CYCLE_MATRICES, columns, _where(asset, start, end, die))
    shots = zip(rows["start_time"].to_pylist(), shots_of(rows), strict=True)
    return {time: shot for time, shot in shots if shot is not None}


def read_features(
    reader: LakeReader,
    asset: str,
    *,
    start: datetime | None = None,
    end: datetime | None = None,
    die: str | None = None,
) -> pa.Table:
    """Return a row for each cycle, with a column for each feature."""
    columns = ["start_time", "counter", "die", "complete", "part_aid"]
    rows = _read(reader, CYCLES, [*columns, "features"], _where(asset, start, end, die))
    features = rows["features"].combine_chunks()
    entries = features.cast(
        pa.list_(pa.struct([features.type.key_field, features.type.item_field]))
    )
    keys, values = entries.flatten().flatten()
    names = pc.unique(keys).sort()
    matrix = np.full((len(names), len(rows)), np.nan)
    matrix[pc.index_in(keys, names), entries.value_parent_indices()] = values
    wide = {
        name: pa.array(row, from_pandas=True)
        for name, row in zip(names.to_pylist(), matrix, strict=True)
    }
    return pa.table({**{name: rows[name] for name in columns}, **wide})


def read_fingerprint(reader: LakeReader, asset: str, die: str = "") -> Fingerprint | None:
    """Return a die's usual curve and band, or None while it has too few complete cycles."""
    rows = reader.read(FINGERPRINTS, where=_where(asset, None, None, die))
    return Fingerprint.from_rows(rows) if len(rows) else None


def _cycles(rows: pa.Table) -> list[Cycle]:
    facts = rows.select(["asset", "start_time", "end_time", "die", "complete", "signals"])
    cycles = []
    for row, shot, lists in zip(facts.to_pylist(), shots_of(rows), rows["grid"], strict=True):
        values = np.asarray(lists.values.flatten())
        points = len(values) // max(len(row["signals"]), 1)
        length = (row.pop("end_time") - row["start_time"]).total_seconds()
        seconds = np.linspace(0, length, points, endpoint=False)
        grid = values.reshape(len(row["signals"]), points)
        cycles.append(Cycle(**row, shot=shot, seconds=seconds, grid=grid))
    return cycles


def _read(reader: LakeReader, table: Table, columns: list[str] | None, where: str) -> pa.Table:
    return reader.read(table, columns, where).sort_by("start_time")


def _where(asset: str, start: datetime | None, end: datetime | None, die: str | None) -> str:
    return conditions("start_time", start, end, asset=asset, die=die)
