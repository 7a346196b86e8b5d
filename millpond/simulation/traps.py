"""Situations that mislead a search for root causes, each with its planted truth.

Every trap is a wide table of parts that pass five stations and a final test. Sensors come in
correlated groups, with skewed, rounded and missing readings among them. No column says that it
is a lot or a machine other than by its name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from scipy.signal import lfilter
from scipy.special import expit

type Floats = npt.NDArray[np.float64]

STATIONS = ("cast", "trim", "mill", "wash", "assemble")
TARGET, FAIL = "eol.result", "NOK"


@dataclass(frozen=True)
class Trap:
    """A table and its truth. `causes` is empty if there is none, and `within` is the rank by
    which each must have been named. `twins` may stand in for the first cause."""

    table: pa.Table
    causes: tuple[str, ...]
    within: int = 1
    twins: tuple[str, ...] = ()


class _Plant:
    """Sensors on a standard scale, assignments, and the log odds of failure, open to change."""

    def __init__(self, seed: int, parts: int, features: int) -> None:
        self.random = random = np.random.default_rng(seed)
        self.parts, self.rate, self.risk = parts, 0.02, np.zeros(parts)
        self.sensors: dict[str, Floats] = {}
        self.symptoms: list[str] = []
        self.free: dict[str, list[str]] = {}
        each = max((features - len(STATIONS) - 2) // len(STATIONS), 6)
        for station in STATIONS:
            names = [f"{station}.sensor_{number}" for number in range(each)]
            for number, name in enumerate(names):
                if number % 4 == 0:
                    shared = self.noise()
                self.sensors[name] = 0.5 * shared + 0.866 * self.noise()
            self.free[station] = [names[index] for index in random.permutation(each)]
        self.labels = {f"{name}.machine": random.integers(0, 4, parts) for name in STATIONS}
        # One kind of lot is used up in turn; the other mixes in a buffer.
        order = np.arange(parts) / parts
        self.labels["cast.melt"] = (order * 60).astype(np.int64)
        self.labels["assemble.seal"] = (order * 40 + random.uniform(0, 6, parts)).astype(np.int64)

    def noise(self) -> Floats:
        return self.random.standard_normal(self.parts)

    def pick(self, *stations: str) -> str:
        choices = [station for station in stations or STATIONS if self.free[station]]
        return self.free[choices[self.random.integers(len(choices))]].pop()

    def wander(self, memory: float) -> Floats:
        """A standardised AR(1) series that forgets over this share of the run."""
        series = lfilter([1], [1, -np.exp(-1 / (memory * self.parts))], self.noise())
        return np.asarray((series - series.mean()) / series.std())

    def drift(self) -> Floats:
        """A random walk, a ramp or a cycle."""
        time, kind = np.linspace(0, 1, self.parts), self.random.integers(3)
        if kind == 0:
            return self.wander(self.random.uniform(0.03, 1))
        if kind == 1:
            return np.asarray(self.random.choice([-1, 1]) * (time - 0.5) * 12**0.5)
        return np.asarray(
            2**0.5 * np.sin(self.random.uniform(3, 25) * time + self.random.uniform(0, 7))
        )

    def mix(self, name: str, signal: Floats, share: float) -> None:
        self.sensors[name] = share**0.5 * signal + (1 - share) ** 0.5 * self.sensors[name]

    def some_sensors(self) -> list[str]:
        return [name for name in self.sensors if self.random.random() < 0.4]

    def table(self) -> pa.Table:
        random, low, high = self.random, -20.0, 5.0
        for _ in range(25):  # Find the intercept that gives the failure rate.
            middle = (low + high) / 2
            too_many = expit(middle + self.risk).mean() > self.rate
            low, high = (low, middle) if too_many else (middle, high)
        failed = random.random(self.parts) < expit(low + self.risk)
        for name in self.symptoms:
            self.sensors[name] += 1.5 * failed
        columns: dict[str, Any] = {
            "part_id": np.char.add("P", np.arange(self.parts).astype(str)),
            "time": np.datetime64("2027-01-04", "s")
            + np.timedelta64(30, "s") * np.arange(self.parts),
        }
        for station in STATIONS:
            for name, codes in self.labels.items():
                if name.startswith(station):
                    prefix = name.partition(".")[2][0].upper()
                    columns[name] = pa.array([f"{prefix}{i}" for i in range(100)]).take(codes)
            for name, values in self.sensors.items():
                if name.startswith(station):
                    columns[name] = self._as_measured(values)
        columns[TARGET] = pa.array(["OK", FAIL]).take(failed.astype(np.int8))
        return pa.table(columns)

    def _as_measured(self, values: Floats) -> pa.Array:
        kind = self.random.integers(5)
        values = np.exp(values / 2) if kind == 0 else values.round(1) if kind == 1 else values
        lost = np.isnan(values) | (self.random.random(self.parts) < (0.03 if kind == 2 else 0))
        return pa.array(self.random.uniform(5, 200) + self.random.uniform(1, 9) * values, mask=lost)


type Truth = dict[str, Any]


def _linear(plant: _Plant, slope: float = 0.55) -> Truth:
    name = plant.pick()
    plant.risk += plant.random.choice([-slope, slope]) * plant.sensors[name]
    return {"causes": (name,)}


def _window(plant: _Plant) -> Truth:
    name = plant.pick()
    plant.risk += 1.4 * (np.abs(plant.sensors[name]) > 1.65)
    return {"causes": (name,)}


def _machine(plant: _Plant) -> Truth:
    name = f"{plant.random.choice(STATIONS)}.machine"
    plant.risk += 1.0 * (plant.labels[name] == 2)
    return {"causes": (name,)}


def _rare(plant: _Plant) -> Truth:
    plant.rate = 0.005
    return _linear(plant, 0.8)


def _one_machine_only(plant: _Plant) -> Truth:
    name, machine = plant.pick("mill"), "mill.machine"
    plant.risk += 2.2 * ((plant.sensors[name] > 0.7) & (plant.labels[machine] == 1))
    return {"causes": (name,), "twins": (machine,)}


def _xor(plant: _Plant) -> Truth:
    first, second = plant.pick("cast", "trim"), plant.pick("mill", "wash")
    plant.risk += 1.5 * ((plant.sensors[first] > 0) != (plant.sensors[second] > 0))
    return {"causes": (first,), "twins": (second,)}


def _twins(plant: _Plant) -> Truth:
    first, second = plant.pick("cast"), plant.pick("wash")
    twins = tuple(plant.pick("cast") for _ in range(5))
    for twin in twins:
        plant.mix(twin, plant.sensors[first], 0.97)
    plant.risk += 0.9 * plant.sensors[first] + 0.45 * plant.sensors[second]
    return {"causes": (first, second), "within": 2, "twins": twins}


def _skipped(plant: _Plant) -> Truth:
    name, skipped = plant.pick(), plant.random.random(plant.parts) < 0.04
    plant.sensors[name][skipped] = np.nan
    plant.risk += 1.8 * skipped
    return {"causes": (name,)}


def _drift_alone(plant: _Plant) -> Truth:
    for name in plant.some_sensors():
        plant.mix(name, plant.drift(), plant.random.uniform(0.3, 0.9))
    plant.risk += 0.7 * plant.drift()
    return {"causes": ()}


def _shared_drift_alone(plant: _Plant) -> Truth:
    season = plant.drift()
    for name in plant.some_sensors():
        plant.mix(name, season, plant.random.uniform(0.3, 0.9))
    plant.risk += 0.7 * season
    return {"causes": ()}


def _lots_alone(plant: _Plant) -> Truth:
    lot = plant.labels[str(plant.random.choice(["cast.melt", "assemble.seal"]))]
    for name in plant.some_sensors():
        plant.mix(name, plant.random.standard_normal(100)[lot], plant.random.uniform(0.3, 1))
    plant.risk += 0.9 * plant.random.standard_normal(100)[lot]
    return {"causes": ()}


def _amid(disturb: Callable[[_Plant], Truth]) -> Callable[[_Plant], Truth]:
    def plant_cause(plant: _Plant) -> Truth:
        name = plant.pick()
        steady = plant.sensors[name]
        disturb(plant)
        plant.sensors[name] = steady
        plant.risk += 0.5 * steady
        return {"causes": (name,)}

    return plant_cause


def _symptoms(plant: _Plant) -> Truth:
    name = plant.pick("cast", "trim")
    symptoms = [plant.pick("wash", "assemble") for _ in range(6)]
    if plant.random.random() < 0.5:  # The symptoms show the defect itself,
        plant.risk += 0.6 * plant.sensors[name]
        plant.symptoms = symptoms
    else:  # or a flaw that leads to it.
        flaw = 0.6 * plant.sensors[name] + 0.8 * plant.noise()
        plant.risk += 1.3 * flaw
        for symptom in symptoms:
            plant.mix(symptom, flaw, 0.7)
    return {"causes": (name,), "within": 5}


def _mediator(plant: _Plant) -> Truth:
    name = plant.pick("wash", "assemble")
    plant.sensors[name] += 1.5 * (plant.labels["trim.machine"] == 3)
    plant.risk += 0.7 * plant.sensors[name]
    return {"causes": ("trim.machine",)}


def _bad_lot(plant: _Plant) -> Truth:
    name = str(plant.random.choice(["cast.melt", "assemble.seal"]))
    plant.risk += 2.0 * (plant.labels[name] == plant.random.integers(8, 38))
    return {"causes": (name,)}


def _setpoint(plant: _Plant) -> Truth:
    name, start = plant.pick(), plant.random.uniform(0.1, 0.7)
    time = np.linspace(0, 1, plant.parts)
    changed = (time > start) & (time < start + 0.15)
    plant.sensors[name] = 0.2 * plant.sensors[name] + 2.0 * changed
    plant.risk += 1.3 * changed
    return {"causes": (name,)}


def _slow(plant: _Plant) -> Truth:
    name = plant.pick()
    plant.mix(name, plant.wander(0.05), 0.95)
    plant.risk += 0.7 * plant.sensors[name]
    return {"causes": (name,)}


def _innocent(plant: _Plant) -> Truth:
    innocent, name = plant.pick("cast", "trim"), plant.pick("wash", "assemble")
    plant.mix(name, plant.sensors[innocent], 0.5)
    plant.risk += 0.65 * plant.sensors[name]
    return {"causes": (name,)}


TRAPS: dict[str, Callable[[_Plant], Truth]] = {
    "linear effect": _linear,
    "both ends of a window": _window,
    "one bad machine": _machine,
    "rare failures": _rare,
    "high value on one machine": _one_machine_only,
    "exclusive or": _xor,
    "twins hide a second cause": _twins,
    "skipped step": _skipped,
    "cause amid drift": _amid(_drift_alone),
    "cause amid lot clustering": _amid(_lots_alone),
    "stronger symptoms": _symptoms,
    "machine shifts a measurement": _mediator,
    "one bad lot": _bad_lot,
    "setpoint changed for a while": _setpoint,
    "slowly varying cause": _slow,
    "innocent upstream correlate": _innocent,
}
NO_CAUSE: dict[str, Callable[[_Plant], Truth]] = {
    "noise": lambda _: {"causes": ()},
    "drift": _drift_alone,
    "shared drift": _shared_drift_alone,
    "lot clustering": _lots_alone,
}


def simulate_trap(name: str, seed: int, parts: int = 10_000, features: int = 100) -> Trap:
    """Return one run of a trap from `TRAPS` or `NO_CAUSE`, with 2% failures."""
    plant = _Plant(seed, parts, features)
    truth = (TRAPS | NO_CAUSE)[name](plant)
    return Trap(plant.table(), **truth)


def is_found(trap: Trap, ranked: list[str]) -> bool:
    """Whether a ranking of features names every cause in time. A pair is `a & b`."""
    named = {name for feature in ranked[: trap.within] for name in feature.split(" & ")}
    first, *others = trap.causes
    return bool(named & {first, *trap.twins}) and named >= set(others)
