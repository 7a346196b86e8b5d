"""A pump plant with two planted faults, and the truth about them.

    seal lot ─ valve_assembly ─┐
    hpdc1 ─ machining ─────────┴─ pump_assembly ─ eol
    screw lot ─────────────────┘

A plunger that stumbles casts a porous housing, and one lot of seals is hard. Either makes the pump
likely to leak at the end of the line. No message says which pumps have them.
"""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from millpond.ingestion import wire
from millpond.simulation import cell

SITE = "acme/aachen"
TARGET, FAIL = "eol.result", "NOK"
FIRST_DAY = datetime(2026, 10, 26, 7, tzinfo=UTC)  # A Monday.
WEEKS = 5

_PUMPS_BY_WEEKDAY = (48, 54, 54, 52, 40)
_SEALS_IN_A_LOT, _SCREWS_IN_A_LOT = 100, 160
_VALVES_IN_STOCK = 150  # Pumps take them from the rack in no order, so lots are mixed in time.
_STUMBLE_RATE = 0.08
_LEAK_RATES = {"any": 0.012, "porous": 0.5, "hard seal": 0.4}
_SECOND_US, _MINUTE_US, _DAY_US = 1_000_000, 60_000_000, 86_400_000_000


@dataclass
class Plant:
    """What the plant sent, and what only the simulator knows."""

    bad_lot: str
    samples: list[cell.Sample] = field(default_factory=list)
    messages: list[tuple[str, bytes, int]] = field(default_factory=list)
    pumps: list[str] = field(default_factory=list)
    stumbled: set[str] = field(default_factory=set)  # Housings.
    recall: set[str] = field(default_factory=set)  # Pumps with a seal of the bad lot.

    def message_records(self) -> list[bytes]:
        """Return the stations' messages as the collector would deliver it."""
        broker = wire.Stream(wire.describe("stations", "mqtt://broker.example:1883"))
        in_order = sorted(self.messages, key=lambda message: message[2])
        return broker.messages(in_order)

    def visit(
        self,
        station: str,
        aid: str,
        product: str,
        time_us: int,
        parents: tuple[str, ...] = (),
        scrap: bool = False,
        **tags: float | str,
    ) -> None:
        """Send the messages of one part's visit to a station."""

        def send(kind: str, **fields: Any) -> None:
            payload = json.dumps(fields).encode()
            self.messages.append((f"ia/{SITE}/{station}/{kind}", payload, time_us + _MINUTE_US))

        begin = time_us // 1000
        send(
            "uniqueProduct",
            begin_timestamp_ms=begin,
            end_timestamp_ms=begin + 50_000,
            product_id=product,
            is_scrap=scrap,
            uniqueProductAlternativeID=aid,
        )
        for parent in parents:
            send("addParentToChild", timestamp_ms=begin + 2000, childAID=aid, parentAID=parent)
        for name, value in tags.items():
            kind = "productTagString" if isinstance(value, str) else "productTag"
            send(kind, timestamp_ms=begin + 30_000, AID=aid, name=name, value=value)


def simulate_plant(seed: int = 0) -> Plant:
    """Run the plant for about an hour on each working day of WEEKS weeks."""
    rng = np.random.default_rng(seed)
    plant = Plant(bad_lot=_seal_lot(int(rng.integers(4, 10)) * _SEALS_IN_A_LOT))
    starts = _cycle_starts(rng)
    castings = [
        cell.Casting(
            start_us=start,
            label=f"H{index + 1:05}",
            die="D-417" if index < 0.3 * len(starts) else "D-522",
            stumbles=rng.random() < _STUMBLE_RATE,
            wear=0.7 * max(0, 4 * index / len(starts) - 3),
        )
        for index, start in enumerate(starts)
    ]
    plant.samples = cell.run_cell(castings, rng)
    plant.stumbled = {casting.label for casting in castings if casting.stumbles}

    rack = [
        _make_valve(plant, rng, number, starts[0] - 3 * _DAY_US + number * _MINUTE_US)
        for number in range(_VALVES_IN_STOCK)
    ]
    for index, casting in enumerate(castings):
        valve, seal_lot = rack.pop(int(rng.integers(len(rack))))
        if index + _VALVES_IN_STOCK < len(castings):
            rack.append(_make_valve(plant, rng, index + _VALVES_IN_STOCK, casting.start_us))
        _make_pump(plant, rng, index, casting, valve, seal_lot == plant.bad_lot)
    return plant


def _cycle_starts(rng: np.random.Generator) -> list[int]:
    starts = []
    for week in range(WEEKS):
        for weekday, usual in enumerate(_PUMPS_BY_WEEKDAY):
            morning = (FIRST_DAY + timedelta(weeks=week, days=weekday)).timestamp()
            lengths = rng.normal(cell.CYCLE_SECONDS, 0.4, round(rng.normal(usual + week, 2)))
            starts += [round((morning + at) * 1000) * 1000 for at in np.cumsum(lengths)]
    return starts


def _seal_lot(valve: int) -> str:
    return f"SEAL-{valve // _SEALS_IN_A_LOT + 1:02}"


def _make_valve(
    plant: Plant, rng: np.random.Generator, number: int, time_us: int
) -> tuple[str, str]:
    valve, lot = f"V{number + 1:05}", _seal_lot(number)
    if number % _SEALS_IN_A_LOT == 0:
        plant.visit("storage", lot, "seal", time_us - 30 * _MINUTE_US)
    force = round(rng.normal(1200, 35))
    plant.visit("valve_assembly", valve, "valve", time_us, (lot,), press_force=force)
    return valve, lot


def _make_pump(
    plant: Plant,
    rng: np.random.Generator,
    index: int,
    casting: cell.Casting,
    valve: str,
    hard_seal: bool,
) -> None:
    housing, pump = casting.label, f"P{index + 1:05}"
    screws = f"SCREW-{index // _SCREWS_IN_A_LOT + 1:02}"
    machined, assembled, tested = (
        casting.start_us + minutes * _MINUTE_US + int(rng.integers(9)) * _SECOND_US
        for minutes in (45, 70, 80)
    )
    if index % _SCREWS_IN_A_LOT == 0:
        plant.visit("storage", screws, "screw", casting.start_us)
    plant.visit("hpdc1", housing, "housing", casting.start_us)
    bore, flatness = round(rng.normal(42, 0.008), 3), round(rng.gamma(9, 2), 1)
    plant.visit("machining", housing, "housing", machined, (housing,), bore=bore, flatness=flatness)
    parents = housing, valve, screws
    torque = round(rng.normal(24, 0.6), 2)
    plant.visit("pump_assembly", pump, "pump", assembled, parents, torque=torque)

    present = {"any": True, "porous": casting.stumbles, "hard seal": hard_seal}
    leaks = any(rng.random() < rate and present[cause] for cause, rate in _LEAK_RATES.items())
    leak_rate = round(rng.uniform(5.5, 14) if leaks else rng.uniform(0.4, 3.5), 2)
    result = FAIL if leaks else "OK"
    plant.visit("eol", pump, "pump", tested, (pump,), leaks, result=result, leak_rate=leak_rate)
    plant.pumps.append(pump)
    if hard_seal:
        plant.recall.add(pump)
