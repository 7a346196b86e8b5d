"""A die-casting cell as its OPC UA servers show it: the machine, its furnace and a melter."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from millpond.ingestion import wire

type Floats = NDArray[np.float64]

MACHINE, FURNACE, MELTER = (f"acme/aachen/{name}" for name in ("hpdc1", "furnace1", "melter1"))
FURNACE_CLOCK_LAG_US = 4_000_000
# Seconds, in the order of the machine's `step` tag, which counts from 1.
PHASES = {"dosing": 9.0, "shot": 3.0, "solidification": 18.0, "extraction": 11.0, "spraying": 14.0}
CYCLE_SECONDS = 60
SHOT_SAMPLES, SHOT_STEP_SECONDS = 400, 0.004

_SLOW_SPEED = 0.6  # m/s
_HOUR_US = 3_600_000_000
# What the servers publish: group, unit, range and description.
TAGS: dict[str, dict[str, tuple[str, str | None, float | None, float | None, str]]] = {
    MACHINE: {
        "cycle_counter": ("machine", None, None, None, "Cycles since commissioning"),
        "step": ("machine", None, 0, 5, "The step of the casting program"),
        "part_label": ("machine", None, None, None, "The code marked on the casting"),
        "locking_force": ("machine", "kN", 0, 9000, "Locking force"),
        "die_id": ("die", None, None, None, "The die in the machine"),
        "die_temperature": ("die", "°C", 150, 300, "Fixed half, near the gate"),
        "biscuit_thickness": ("shot end", "mm", 15, 40, "Biscuit thickness"),
        "shot_s": ("shot end", "mm", 0, 800, "Shot curve: plunger path"),
        "shot_v": ("shot end", "m/s", 0, 6, "Shot curve: plunger velocity"),
        "shot_p": ("shot end", "bar", 0, 1200, "Shot curve: metal pressure"),
    },
    FURNACE: {"melt_temperature": ("furnace", "°C", 660, 720, "Bath temperature")},
    MELTER: {"TC1_PV": ("furnace", "°F", 1250, 1400, "Thermocouple 1, process value")},
}


class Casting(NamedTuple):
    """One cycle to simulate. `wear`, from 0 to 1, slows the intensifier."""

    start_us: int
    label: str
    die: str = "D-417"
    stumbles: bool = False
    wear: float = 0.0


class Sample(NamedTuple):
    asset: str
    tag: str
    time_us: int
    value: float | str | list[float]


def shot_curve(
    rng: np.random.Generator, *, stumbles: bool = False, wear: float = 0.0, fast: float = 4.0
) -> Floats:
    """Return path (mm), velocity (m/s) and pressure (bar) at steps of SHOT_STEP_SECONDS.

    A plunger that stumbles shakes during the slow phase, which folds air into the melt. It makes
    whole swings, so every mean, peak and switch-over point stays as it was.
    """
    time = np.arange(SHOT_SAMPLES) * SHOT_STEP_SECONDS
    slow, fast = _SLOW_SPEED * rng.normal(1, 0.01), fast * rng.normal(1, 0.01)
    switch = rng.normal(0.8, 0.002)
    filled = switch + 0.3 / fast
    corners = [0, 0.2, switch - 0.008, switch + 0.008, filled, filled + 0.012]
    velocity = np.interp(time, corners, [0, slow, slow, fast, fast, 0])
    if stumbles:
        swings = (time - rng.uniform(0.28, 0.36)) / 0.12
        velocity += np.where((swings > 0) & (swings < 3), 0.14 * np.sin(2 * np.pi * swings), 0)
    path = np.cumsum(velocity) * SHOT_STEP_SECONDS * 1000
    rise = 0.04 * rng.normal(1 + wear, 0.04)
    corners = [0, switch - 0.008, switch + 0.008, filled + 0.012, filled + 0.012 + rise]
    filling, held = rng.normal(180, 4), rng.normal(820, 6)
    pressure = np.interp(time, corners, [8, 20, filling, filling, held])
    noise = rng.normal(size=(3, SHOT_SAMPLES)) * [[0.1], [0.015], [2.0]]
    return np.asarray(np.stack([path, velocity, pressure]) + noise)


def run_cell(castings: Sequence[Casting], rng: np.random.Generator) -> list[Sample]:
    """Return the samples that the servers send for these cycles: each value when it changes."""
    first = castings[0].start_us - 30_000_000
    samples = [Sample(MACHINE, "cycle_counter", first, 40_000), Sample(MACHINE, "step", first, 0)]
    dies: dict[str, float] = {}
    die, melt = None, 690.0
    for number, casting in enumerate(castings, 40_001):
        seconds = np.cumsum([0, *(rng.normal(1, 0.015) * s for s in PHASES.values())])
        fast = dies.setdefault(casting.die, 4.0 - 0.5 * len(dies))
        curve = shot_curve(rng, stumbles=casting.stumbles, wear=casting.wear, fast=fast)
        values: list[tuple[str, float, float | str | list[float]]] = [
            ("cycle_counter", 0, number),
            *(("step", at, (step + 1) % len(seconds)) for step, at in enumerate(seconds)),
            ("locking_force", 1, round(rng.normal(8200, 40))),
            ("locking_force", seconds[3], 0),
            ("part_label", seconds[3] + 2, casting.label),
            ("biscuit_thickness", seconds[2], round(rng.normal(26, 1.5), 1)),
        ]
        for tag, row, digits in zip(("shot_s", "shot_v", "shot_p"), curve, (1, 3, 1), strict=True):
            values.append((tag, seconds[2], row.round(digits).tolist()))
        if casting.die != die:
            values.append(("die_id", -5, die := casting.die))
        warmth = rng.normal(0, 3)
        for at in range(0, CYCLE_SECONDS, 6):
            usual = np.interp(at, [0, 10, 20, 42, 54, 60], [195, 197, 262, 225, 188, 195])
            values.append(("die_temperature", at, round(usual + warmth + rng.normal(0, 0.5), 1)))
        start = casting.start_us
        samples += [Sample(MACHINE, tag, start + round(at * 1e6), v) for tag, at, v in values]
        for at in (start, start + 30_000_000):
            melt += 0.1 * (690 - melt) + rng.normal(0, 1)
            samples.append(
                Sample(FURNACE, "melt_temperature", at - FURNACE_CLOCK_LAG_US, round(melt, 1))
            )
        samples.append(Sample(MELTER, "TC1_PV", start, round(rng.normal(1328, 4), 1)))
    return samples


def as_records(samples: Sequence[Sample]) -> list[bytes]:
    """Return samples in the collector's wire format: a batch for each server, group and hour."""
    records = []
    for asset, tags in TAGS.items():
        name = asset.rpartition("/")[2]
        stream = wire.Stream(wire.describe(name, f"opc.tcp://{name}.example:4840", asset))
        described = [
            wire.TagDescription(tag=tag, node=f"s={tag}", unit=u, low=low, high=high, description=d)
            for tag, (_, u, low, high, d) in tags.items()
        ]
        records += stream.tags(None, described)

        def batch_of(sample: Sample) -> tuple[int, str]:
            return sample.time_us // _HOUR_US, TAGS[sample.asset][sample.tag][0]

        own = sorted((sample for sample in samples if sample.asset == asset), key=batch_of)
        for (_, group), grouped in groupby(own, batch_of):
            batch = list(grouped)
            names = sorted({sample.tag for sample in batch})
            collected = max(sample.time_us for sample in batch) + 40_000
            values = [sample.value for sample in batch]
            columns: dict[str, Sequence[object]] = {
                "tag": [names.index(sample.tag) for sample in batch],
                "source_time": [sample.time_us - collected for sample in batch],
                "number": [v if isinstance(v, int | float) else None for v in values],
                "text": [v if isinstance(v, str) else None for v in values],
                "array": [v if isinstance(v, list) else None for v in values],
            }
            records += stream.samples(group, collected, names, [tags[n][1] for n in names], columns)
    return records
