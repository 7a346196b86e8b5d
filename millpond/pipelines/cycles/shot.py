"""The features of a die-casting shot, from its curve alone and in the machine's own units.

The plunger first moves slowly to gather the melt, switches over to the fast second phase that
fills the die, and stops; the intensifier then raises the pressure while the metal freezes.
"""

from typing import NamedTuple

import numpy as np

from millpond.pipelines.cycles.series import Flags, Floats

FEWEST_SAMPLES = 8


class Shot(NamedTuple):
    """A shot curve. `time` is in seconds from 0, and rises."""

    time: Floats
    path: Floats
    velocity: Floats
    pressure: Floats
    counter_pressure: Floats | None = None


def clean_shot(time: Floats, *channels: Floats) -> Shot | None:
    """Return the usable samples, or None if they are too few.

    Controllers pad a buffer of fixed length with zeros, so time must keep rising.
    """
    matrix = np.stack([time, *channels])
    matrix = matrix[:, np.isfinite(matrix).all(axis=0)]
    matrix = matrix[:, np.diff(np.maximum.accumulate(matrix[0]), prepend=-np.inf) > 0]
    sent = np.flatnonzero(matrix[1:].any(axis=0))
    if not len(sent) or sent[-1] < FEWEST_SAMPLES - 1:
        return None
    matrix = matrix[:, : sent[-1] + 1]
    return Shot(matrix[0] - matrix[0, 0], *matrix[1:])


def shot_features(shot: Shot) -> dict[str, float]:
    """Return a shot's features. One that the curve doesn't show is left out."""
    features: dict[str, float] = {
        "peak_pressure": shot.pressure.max(),
        "peak_velocity": shot.velocity.max(),
        "stroke": np.ptp(shot.path),
    }
    if features["peak_velocity"] > 0:
        features |= _filling(_evenly(shot))
    return {f"shot_{name}": float(value) for name, value in features.items()}


def _evenly(shot: Shot) -> Shot:
    """Return the shot at an even step, so that means are over time rather than over samples."""
    steps = np.diff(shot.time)
    if steps.max() < 1.01 * steps.min():
        return shot
    time = np.linspace(0, shot.time[-1], 4 * len(shot.time))
    return Shot(time, *(np.interp(time, shot.time, row) for row in shot[1:] if row is not None))


def _filling(shot: Shot) -> dict[str, float]:
    time, velocity = shot.time, shot.velocity
    # The top speed that lasts three samples, which a single spike doesn't.
    top = np.minimum(np.minimum(velocity[:-2], velocity[1:-1]), velocity[2:]).max()
    if top <= 0:
        return {}
    begin, end = _longest_run(velocity >= 0.5 * top)
    plateau = _median(velocity[begin:end])
    at_speed = begin + np.flatnonzero(velocity[begin:end] >= 0.9 * plateau)
    second_phase = slice(at_speed[0], at_speed[-1] + 1)
    resisting = shot.pressure if shot.counter_pressure is None else shot.counter_pressure
    mean = velocity[second_phase].mean()
    features: dict[str, float] = {
        "second_phase_velocity_mean": mean,
        "second_phase_velocity_variation": velocity[second_phase].std() / mean,
        "counter_pressure": resisting[second_phase].mean(),
    }
    switch = begin + int(np.argmax(velocity[begin:end] >= 0.5 * plateau))
    while switch > 0 and velocity[switch - 1] >= 0.5 * plateau:
        switch -= 1
    if switch > 0:
        switch_time = _crossing(time, velocity, switch, 0.5 * plateau)
        features |= {
            "switch_over_seconds": switch_time,
            "switch_over_path": np.interp(switch_time, time, shot.path),
            "first_phase_velocity_mean": velocity[:switch].mean(),
        }
    if len(time) - end >= 3:
        filled = second_phase.stop - 1
        start_pressure = _median(shot.pressure[second_phase])
        features |= _intensification(time[filled:], shot.pressure[filled:], start_pressure)
    return features


def _intensification(time: Floats, pressure: Floats, start_pressure: float) -> dict[str, float]:
    """Return the held pressure, and the time to rise from 10% to 90% of the way there.

    The rise ends where the longest stay above 90% begins, which passes over the spike of the
    plunger's impact, and a release of pressure at the end of the record.
    """
    upper_quartile = np.sort(pressure)[3 * len(pressure) // 4]
    if upper_quartile <= start_pressure:
        return {}
    held = _median(pressure[pressure >= (start_pressure + upper_quartile) / 2])
    low, high = (start_pressure + share * (held - start_pressure) for share in (0.1, 0.9))
    risen, _ = _longest_run(pressure >= high)
    features = {"intensification_pressure": held}
    if len(below := np.flatnonzero(pressure[:risen] < low)):
        began = _crossing(time, pressure, below[-1] + 1, low)
        features["intensification_rise_seconds"] = _crossing(time, pressure, risen, high) - began
    return features


def _median(values: Floats) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _longest_run(flags: Flags) -> tuple[int, int]:
    padded = np.concatenate([[False], flags, [False]])
    edges = np.flatnonzero(padded[1:] != padded[:-1])
    longest = 2 * int(np.argmax(edges[1::2] - edges[::2]))
    return int(edges[longest]), int(edges[longest + 1])


def _crossing(time: Floats, values: Floats, index: int, level: float) -> float:
    """Return when the values passed a level, between the sample at `index` and the one before."""
    share = (level - values[index - 1]) / (values[index] - values[index - 1])
    return float(time[index - 1] + share * (time[index] - time[index - 1]))
