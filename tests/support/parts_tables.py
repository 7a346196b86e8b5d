"""Small tables of parts for root cause tests, in all three shapes."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from millpond.simulation.line import SCHEMA

START = datetime(2027, 1, 4, 7, tzinfo=UTC)
MINUTE = np.timedelta64(60, "s")


def visit(part_id, station, minute, labels=None, parents=(), machine=None, end=None, **numbers):
    return {
        "part_id": part_id,
        "station": station,
        "time": START + timedelta(minutes=minute),
        "end_time": None if end is None else START + timedelta(minutes=end),
        "machine": machine,
        "numbers": list(numbers.items()),
        "labels": list((labels or {}).items()),
        "parents": list(parents),
    }


def visits(*rows):
    return pa.Table.from_pylist(list(rows), SCHEMA)


def wide_columns(parts=2000, seed=1, noise=4):
    """Parts fail ten times as often when press.force is above 12."""
    random = np.random.default_rng(seed)
    force = random.normal(10, 2, parts).round(2)
    failed = random.random(parts) < np.where(force > 12, 0.3, 0.03)
    return {
        "part_id": np.char.add("P", np.arange(parts).astype(str)),
        "time": np.datetime64("2027-01-04T06:00", "s") + MINUTE * np.arange(parts),
        "press.force": force,
        "press.machine": random.choice(["A", "B", "C"], parts),
        **{f"oven.zone_{n}": random.normal(200, 5, parts).round(1) for n in range(noise)},
        "eol.result": np.where(failed, "NOK", "OK"),
    }


def as_long(columns):
    """Stations follow each other by a minute, in the order of their columns."""
    stations, tables = [], []
    for name, values in columns.items():
        if "." in name:
            station, parameter = name.split(".")
            stations += [station] * (station not in stations)
            count = len(values)
            table = {
                "part_id": columns["part_id"],
                "station": [station] * count,
                "time": columns["time"] + MINUTE * stations.index(station),
                "name": [parameter] * count,
                "value": values.astype(str),
            }
            tables.append(pa.table(table))
    return pa.concat_tables(tables)


def as_visits(columns):
    rows = []
    stations = dict.fromkeys(name.partition(".")[0] for name in columns if "." in name)
    for place, station in enumerate(stations):
        own = {k.partition(".")[2]: v for k, v in columns.items() if k.startswith(f"{station}.")}
        for row, part_id in enumerate(columns["part_id"].tolist()):
            labels = {k: str(v[row]) for k, v in own.items() if v.dtype.kind == "U"}
            numbers = {k: float(v[row]) for k, v in own.items() if v.dtype.kind != "U"}
            rows.append(visit(part_id, station, row + place - 60, labels, **numbers))
    return visits(*rows)
