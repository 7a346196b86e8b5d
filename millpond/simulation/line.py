"""A die-casting and assembly line in the visits shape, with planted faults.

A housing is cast, trimmed, milled, washed, joined to a rotor and a seal, and leak-tested. Rotors
are wound and balanced elsewhere, from lots of wire. The line also has what misleads an analysis:
sensors and a failure rate that drift, rework, retests, and a repair station that only failures see.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

type Floats = npt.NDArray[np.float64]
type Ints = npt.NDArray[np.int64]

START = np.datetime64("2027-01-04T06:00:00", "us")
TAKT_SECONDS = 30
SCHEMA = pa.schema(
    [
        ("part_id", pa.string()),
        ("station", pa.string()),
        ("time", pa.timestamp("us", "UTC")),
        ("end_time", pa.timestamp("us", "UTC")),
        ("machine", pa.string()),
        ("product", pa.string()),
        ("numbers", pa.map_(pa.string(), pa.float64())),
        ("labels", pa.map_(pa.string(), pa.string())),
        ("parents", pa.list_(pa.string())),
    ]
)
# Each station's measurements, with their means and standard deviations.
_SENSORS: dict[str, dict[str, tuple[float, float]]] = {
    "casting": {
        "melt_temperature": (680, 6),
        "die_temperature": (210, 9),
        "plunger_speed": (3.8, 0.15),
        "intensification_pressure": (850, 25),
        "biscuit_thickness": (28, 2),
        "vacuum": (90, 12),
    },
    "trimming": {"press_force": (310, 12), "burr_height": (0.2, 0.04)},
    "milling": {"spindle_load": (62, 5), "bore_diameter": (42, 0.01), "flatness": (0.03, 0.006)},
    "washing": {"bath_temperature": (55, 2), "conductivity": (18, 3)},
    "winding": {"wire_tension": (12, 0.8), "resistance": (1.4, 0.03)},
    "balancing": {"unbalance": (1.1, 0.25)},
    "assembly": {"press_in_force": (4.2, 0.3), "screw_torque": (9, 0.35), "screw_angle": (540, 20)},
    "leak_test": {"test_pressure": (2.5, 0.02)},
    "repair": {"minutes": (14, 4)},
}


@dataclass(frozen=True)
class Planted:
    """A fault, by the feature that an analysis should name."""

    feature: str
    description: str


@dataclass(frozen=True)
class Line:
    """The visits, the test that they lead to, and the truth."""

    visits: pa.Table
    planted: tuple[Planted, ...]
    target: str = "leak_test.result"
    fail: str = "NOK"


def simulate_line(parts: int = 20_000, seed: int = 0, extra_sensors: int = 8) -> Line:
    """Simulate this many housings. Each station also has `extra_sensors` that mean nothing."""
    random = np.random.default_rng(seed)
    every, progress = np.arange(parts), np.linspace(0, 1, parts)
    housings, rotors = _ids("H", every, 7), _ids("R", every, 7)
    seal_lot = (progress * 36 + random.uniform(0, 3, parts)).astype(np.int64)
    mill = random.integers(0, 4, parts)
    washed = random.random(parts) > 0.02
    recorder = _Recorder(random, housings, extra_sensors)
    readings = {station: recorder.readings(station) for station in _SENSORS}

    cold = readings["casting"]["die_temperature"] < 198
    loose = readings["winding"]["wire_tension"] < 10.8
    risk = 0.012 * np.exp(0.3 * np.sin(7 * progress + seed)) + 0.07 * cold + 0.08 * loose
    risk += 0.05 * ((mill == 2) & (progress > 0.55)) + 0.16 * (seal_lot == 11)
    failed = random.random(parts) < risk
    leak = np.where(failed, random.uniform(5.1, 12, parts), random.uniform(0.5, 4.9, parts))
    readings["leak_test"]["leak_rate"] = leak.round(2)
    readings["leak_test"]["fill_time"] = (random.normal(6, 0.4, parts) + 0.5 * failed).round(2)

    def visits(station: str, minute: float, rows: Ints = every, **more: Any) -> pa.Table:
        return recorder.visits(station, minute, rows, readings[station], **more)

    results = pa.array(["OK", "NOK"])
    wire = _ids("WIRE-", (progress * 14).astype(np.int64), 3)
    tables = [
        visits("winding", -90, ids=rotors, parents=[wire]),
        visits("balancing", -70, ids=rotors),
        visits(
            "casting",
            0,
            machine=_ids("DCM", every % 2 + 1, 1),
            labels={"cavity": _ids("C", random.integers(1, 5, parts), 1)},
        ),
        visits("trimming", 8),
        visits("milling", 30, machine=_ids("CNC", mill + 1, 1)),
        visits("milling", 40, every[random.random(parts) < 0.03], machine=_ids("CNC", mill + 1, 1)),
        visits("washing", 55, every[washed]),
        visits("assembly", 75, parents=[rotors, _ids("SEAL-", seal_lot, 3)]),
        visits(
            "leak_test",
            85,
            machine=_ids("LT", random.integers(1, 3, parts), 1),
            labels={"result": results.take(failed.astype(np.int8))},
        ),
        visits("repair", 120, every[failed]),
        visits("leak_test", 150, every[failed], labels={"result": results.take(every * 0)}),
    ]
    planted = (
        Planted("casting.die_temperature", "a die colder than 198 °C"),
        Planted("milling.machine", "mill CNC3, over the last 45% of the run"),
        Planted("winding.wire_tension", "a rotor wound with less than 10.8 N"),
        Planted("assembly.parent[SEAL]", "the supplier's lot SEAL-011"),
    )
    return Line(pa.concat_tables(tables), planted)


@dataclass(frozen=True)
class _Recorder:
    random: np.random.Generator
    housings: pa.Array
    extra_sensors: int

    def readings(self, station: str) -> dict[str, Floats]:
        """Return a station's readings for every part. A third of the extra sensors drift."""
        parts, random = len(self.housings), self.random
        readings = {
            name: random.normal(*spread, parts) for name, spread in _SENSORS[station].items()
        }
        for number in range(self.extra_sensors):
            walk = random.standard_normal(parts).cumsum() * 3 / parts**0.5 * (number % 3 == 0)
            readings[f"sensor_{number + 1}"] = 50 + walk + random.standard_normal(parts)
        return {name: each.round(4) for name, each in readings.items()}

    def visits(
        self,
        station: str,
        minute: float,
        rows: Ints,
        numbers: Mapping[str, Floats],
        ids: pa.Array | None = None,
        machine: pa.Array | None = None,
        labels: Mapping[str, pa.Array] | None = None,
        parents: Sequence[pa.Array] = (),
    ) -> pa.Table:
        """Return the visits of these parts, about this many minutes after their casting."""
        count = len(rows)
        seconds = TAKT_SECONDS * rows + 60 * minute + self.random.uniform(0, 25, count)
        time = START + (seconds * 1e6).astype("timedelta64[us]")
        dwell = (self.random.normal(22, 1.5, count) * 1e6).astype("timedelta64[us]")
        columns = [
            (self.housings if ids is None else ids).take(rows),
            pa.repeat(station, count),
            time,
            time + dwell,
            pa.nulls(count, pa.string()) if machine is None else machine.take(rows),
            pa.repeat("pump" if ids is None else "rotor", count),
            _maps({name: pa.array(each) for name, each in numbers.items()}, rows, pa.float64()),
            _maps(labels or {}, rows, pa.string()),
            pa.ListArray.from_arrays(
                np.arange(count + 1) * len(parents), _by_row(parents, rows, pa.string())
            ),
        ]
        return pa.table(columns, names=SCHEMA.names).cast(SCHEMA)


def _ids(prefix: str, numbers: Ints, digits: int) -> pa.Array:
    padded = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), digits, "0")
    return pc.binary_join_element_wise(prefix, padded, "")


def _by_row(columns: Sequence[pa.Array], rows: Ints, kind: pa.DataType) -> pa.Array:
    """Return these rows of the columns, one row after another."""
    starts = np.cumsum([0, *map(len, columns)])[:-1]
    return pa.concat_arrays([pa.nulls(0, kind), *columns]).take((rows[:, None] + starts).ravel())


def _maps(columns: Mapping[str, pa.Array], rows: Ints, kind: pa.DataType) -> pa.Array:
    keys = pa.array(list(columns), pa.string()).take(np.tile(np.arange(len(columns)), len(rows)))
    offsets = pa.array(np.arange(len(rows) + 1) * len(columns), pa.int32())
    return pa.MapArray.from_arrays(offsets, keys, _by_row(list(columns.values()), rows, kind))
