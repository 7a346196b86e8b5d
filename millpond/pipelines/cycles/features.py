"""Each signal's features by phase, and all signals on one time grid."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from millpond.core.config.cycles import CycleConfig
from millpond.pipelines.cycles.series import Flags, Floats, Signals, Times

_STATISTICS = ("mean", "min", "max")


def measure(
    rule: CycleConfig,
    signals: Signals,
    starts: Times,
    ends: Times,
    spans: Sequence[Mapping[str, tuple[int, int]]],
    extras: Sequence[Mapping[str, float]],
) -> dict[str, pa.Array]:
    """Return the columns `features`, `signals` and `grid` of some cycles.

    `spans` has each cycle's phases, and `extras` its features from elsewhere.
    """
    names = sorted(
        name
        for name, series in signals.items()
        if rule.measures(name) and not np.isnan(series.numbers).all()
    )
    phases = ["cycle", *rule.phases]
    seen = np.array([[phase in cycle for phase in phases] for cycle in spans])
    bounds = [cycle[phase] for cycle in spans for phase in phases if phase in cycle]
    since, until = np.array(bounds, dtype=np.int64).reshape(-1, 2).T

    by_phase = np.full((*seen.shape, 1 + len(_STATISTICS) * len(names)), np.nan)
    if seen.any():
        summaries = [signals[name].summarize(since, until) for name in names]
        by_phase[seen] = np.vstack([(until - since) / 1e6, *summaries]).T
    whats = ["seconds", *(f"{name}_{statistic}" for name in names for statistic in _STATISTICS)]
    extra_names = sorted({name for extra in extras for name in extra})
    extra_values = np.array([[extra.get(name, np.nan) for name in extra_names] for extra in extras])
    features = as_maps(
        [*(f"{phase}_{what}" for phase in phases for what in whats), *extra_names],
        np.hstack([by_phase.reshape(len(spans), -1), extra_values]),
    )

    times = grid_times(starts, ends, rule.grid_points)
    grids = np.empty((len(starts), len(names), rule.grid_points))
    for row, name in enumerate(names):
        grids[:, row] = signals[name].at(times)
    known = ~np.isnan(grids).all(axis=2)
    offsets, listed = _by_row(names, known)
    steps = np.arange(len(listed) + 1, dtype=np.int32) * rule.grid_points
    rows = pa.ListArray.from_arrays(steps, grids[known].ravel())
    return {
        "features": features,
        "signals": pa.ListArray.from_arrays(offsets, listed),
        "grid": pa.ListArray.from_arrays(offsets, rows),
    }


def grid_times(starts: Times, ends: Times, points: int) -> Times:
    """Return the times of each cycle's grid, from its start to one step before its end."""
    return np.asarray(starts[:, None] + (ends - starts)[:, None] * np.arange(points) // points)


def as_maps(names: Sequence[str], values: Floats) -> pa.Array:
    """Return each row of a matrix as a map from its columns' names to its finite values."""
    columns = list({name: column for column, name in enumerate(names)}.values())  # Distinct names.
    values = values[:, columns]
    offsets, keys = _by_row([names[column] for column in columns], np.isfinite(values))
    return pa.MapArray.from_arrays(offsets, keys, values[np.isfinite(values)])


def _by_row(names: Sequence[str], chosen: Flags) -> tuple[pa.Array, pa.Array]:
    """Return the offsets and the items of lists that name each row's chosen columns."""
    offsets = np.append(0, np.cumsum(chosen.sum(axis=1)))
    return pa.array(offsets, pa.int32()), pa.array(names, pa.string()).take(np.nonzero(chosen)[1])
