"""The usual shot curve of a machine and die, and how far a shot or an hour lies from it.

The usual curve is the median of the die's first complete cycles by time. That doesn't depend on
the order of loading, and once those cycles are in, new ones leave it and all older distances alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from millpond.core.config.cycles import CycleConfig
from millpond.pipelines.conditions import HOUR_US, Span
from millpond.pipelines.cycles.features import as_maps
from millpond.pipelines.cycles.series import Floats
from millpond.pipelines.tables.cycles import CYCLE_DRIFT, FINGERPRINTS

CHANNELS = ("path", "velocity", "pressure")
SHOT_COLUMNS = ("shot_time", *(f"shot_{channel}" for channel in CHANNELS))
FEWEST_CYCLES = 10

_DISTANCES = ("shot_distance", *(f"shot_{channel}_distance" for channel in CHANNELS))
_MOST_POINTS = 2048
_BAND = 3.0  # Robust standard deviations to each side.
_MAD_TO_SIGMA = 1.4826
# Of a channel's range. A quantised sensor at rest has no scatter, and one step is no fault.
_LEAST_SIGMA = 0.002
# An edge that comes a few milliseconds late is hundreds of deviations off for a moment, which
# would outweigh a change of shape.
_MOST_DEVIATIONS = 10.0

type Die = tuple[str, str]  # Asset and die.


@dataclass(frozen=True)
class Fingerprint:
    """`usual`, `lower` and `upper` are 3 by N: path, velocity and pressure at `seconds`."""

    seconds: Floats
    usual: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def from_rows(cls, rows: pa.Table) -> Self:
        """Read one die's rows of gold.fingerprints."""
        by_channel = {row["channel"]: row for row in rows.to_pylist()}
        return cls(
            np.array(by_channel["path"]["seconds"]),
            *(
                np.array([by_channel[channel][edge] for channel in CHANNELS])
                for edge in ("usual", "lower", "upper")
            ),
        )

    def align(self, shot: Floats) -> Floats:
        """Return a shot (4 by any) at this fingerprint's times (3 by N)."""
        return _resample(shot, self.seconds)

    def distances(self, curves: Floats) -> Floats:
        """Return each channel's root mean square deviation, in units of the usual scatter."""
        deviations = np.abs(curves - self.usual) / ((self.upper - self.usual) / _BAND)
        return np.asarray(np.sqrt(np.mean(np.minimum(deviations, _MOST_DEVIATIONS) ** 2, axis=-1)))


def shots_of(rows: pa.Table) -> Iterator[Floats | None]:
    """Yield each row's shot as a matrix of time, path, velocity and pressure."""
    for batch in rows.select(SHOT_COLUMNS).to_batches():
        offsets = [np.asarray(column.offsets) for column in batch.columns]
        values = [np.asarray(column.values) for column in batch.columns]
        for row, present in enumerate(batch["shot_time"].is_valid().to_pylist()):
            parts = [v[o[row] : o[row + 1]] for v, o in zip(values, offsets, strict=True)]
            yield np.stack(parts) if present else None


def fit(baseline: pa.Table) -> pa.Table:
    """Return the rows of gold.fingerprints for one die, from its first complete cycles."""
    shots = [shot for shot in shots_of(baseline) if shot is not None]
    if len(shots) < FEWEST_CYCLES:
        return FINGERPRINTS.arrow_schema.empty_table()
    points = min(int(np.median([shot.shape[1] for shot in shots])), _MOST_POINTS)
    seconds = np.linspace(0, np.median([shot[0, -1] for shot in shots]), points)
    curves = np.stack([_resample(shot, seconds) for shot in shots])
    usual = np.median(curves, axis=0)
    sigma = _MAD_TO_SIGMA * np.median(np.abs(curves - usual), axis=0)
    # The widest nearby, so that the scatter of an edge's timing also covers its foot and shoulder.
    reach = max(1, points // 200)
    padded = np.pad(sigma, ((0, 0), (reach, reach)), mode="edge")
    sigma = sliding_window_view(padded, 2 * reach + 1, axis=1).max(axis=2)
    size = np.maximum(np.ptp(usual, axis=1), 1e-6 * np.maximum(np.abs(usual).max(axis=1), 1))
    half = _BAND * np.maximum(sigma, _LEAST_SIGMA * size[:, None])
    shared = {
        **baseline.select(["asset", "die"]).slice(0, 1).to_pylist()[0],
        "cycles": len(shots),
        "start_time": pc.min(baseline["start_time"]).value,
        "end_time": pc.max(baseline["start_time"]).value,
        "seconds": seconds,
    }
    rows = [
        {**shared, "channel": name, "usual": middle, "lower": middle - by, "upper": middle + by}
        for name, middle, by in zip(CHANNELS, usual, half, strict=True)
    ]
    return pa.Table.from_pylist(rows, FINGERPRINTS.arrow_schema)


def by_die(rows: pa.Table) -> dict[Die, Fingerprint]:
    """Read rows of gold.fingerprints."""
    indices: dict[Die, list[int]] = {}
    for index, die in enumerate(_dies(rows)):
        indices.setdefault(die, []).append(index)
    return {die: Fingerprint.from_rows(rows.take(taken)) for die, taken in indices.items()}


def unsettled(
    kept: pa.Table,
    firsts_us: Mapping[Die, int],
    stale: Sequence[Span],
    rules: Mapping[str, CycleConfig],
) -> set[Die]:
    """Return the dies whose first cycles may have changed, so that they must be fitted again.

    `kept` is the stored fingerprints, and `firsts_us` each die's first usable stale shot.
    """
    dies = set(firsts_us)
    for die, count, start, end in zip(
        _dies(kept), kept["cycles"], kept["start_time"], kept["end_time"], strict=True
    ):
        asset = die[0]
        if any(
            s.asset == asset and s.start_us <= end.value and s.end_us >= start.value for s in stale
        ):
            dies.add(die)
        elif count.as_py() == rules[asset].usual_cycles and firsts_us.get(die, 0) > end.value:
            dies.discard(die)
    return dies


def score(cycles: pa.Table, fingerprints: Mapping[Die, Fingerprint]) -> pa.Table:
    """Return cycles with `distance` and the distances among their `features` worked out anew."""
    distances = np.full((len(cycles), len(_DISTANCES)), np.nan)
    for row, (die, shot) in enumerate(zip(_dies(cycles), shots_of(cycles), strict=True)):
        if shot is not None and (fingerprint := fingerprints.get(die)):
            distances[row, 1:] = fingerprint.distances(fingerprint.align(shot))
    distances[:, 0] = distances[:, 1:].max(axis=1)
    features = _overwrite(cycles["features"].combine_chunks(), as_maps(_DISTANCES, distances))
    columns = {"features": features, "distance": pa.array(distances[:, 0], from_pandas=True)}
    for name, column in columns.items():
        cycles = cycles.set_column(cycles.column_names.index(name), name, column)
    return cycles


def drift(hour: pa.Table, fingerprints: Mapping[Die, Fingerprint]) -> pa.Table:
    """Return the row of gold.cycle_drift for one die's complete cycles of one hour."""
    asset, die = next(_dies(hour))
    if (fingerprint := fingerprints.get((asset, die))) is None:
        return CYCLE_DRIFT.arrow_schema.empty_table()
    curves = [fingerprint.align(shot) for shot in shots_of(hour) if shot is not None]
    median = np.median(curves, axis=0)
    distances = fingerprint.distances(median)
    furthest = int(np.argmax(distances))
    outside = (median < fingerprint.lower) | (median > fingerprint.upper)
    row = {
        "asset": asset,
        "die": die,
        "hour": hour["start_time"][0].value // HOUR_US * HOUR_US,
        "cycles": len(curves),
        "drift": distances[furthest],
        "channel": CHANNELS[furthest],
        "outside_band": outside[furthest].mean(),
    }
    return pa.Table.from_pylist([row], CYCLE_DRIFT.arrow_schema)


def _dies(rows: pa.Table) -> Iterator[Die]:
    return zip(rows["asset"].to_pylist(), rows["die"].to_pylist(), strict=True)


def _resample(shot: Floats, seconds: Floats) -> Floats:
    return np.stack([np.interp(seconds, shot[0], channel) for channel in shot[1:]])


def _overwrite(features: pa.MapArray, distances: pa.MapArray) -> pa.MapArray:
    """Return each row's features with these distances in the place of any that it had."""
    entries = pa.list_(pa.struct([features.type.key_field, features.type.item_field]))
    old, new = features.cast(entries), distances.cast(entries)
    kept = pc.invert(pc.is_in(old.flatten().field(0), pa.array(_DISTANCES)))
    rows = np.append(old.value_parent_indices().filter(kept), new.value_parent_indices())
    merged = pa.concat_arrays([old.flatten().filter(kept), new.flatten()])
    merged = merged.take(np.argsort(rows, kind="stable"))
    offsets = np.append(0, np.cumsum(np.bincount(rows, minlength=len(features))))
    return pa.MapArray.from_arrays(pa.array(offsets, pa.int32()), merged.field(0), merged.field(1))
