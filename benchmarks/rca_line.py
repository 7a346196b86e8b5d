"""A plain line of any length and width for the root cause benchmarks, in each shape.

Every reading is drawn anew and has two decimals. A tenth of the sensors drift, each station has
four machines, and one sensor is the cause.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.special import ndtri

from millpond.pipelines.tables.parts import VISITS
from millpond.simulation.line import START

TARGET, CAUSE = "eol.result", "s1.sensor_7"
FILE_PARTS = 50_000
# Looking up 16 random bits is four times as fast as drawing a normal number.
_HUNDREDTHS = np.rint(10_000 + 100 * ndtri((np.arange(2**16) + 0.5) / 2**16)).astype(np.int16)


@dataclass(frozen=True)
class Line:
    """1.6% of the parts fail, and `effect` more of those with the cause above 101.5."""

    parts: int
    stations: int
    sensors: int
    effect: float = 0.06

    @property
    def measurements(self) -> int:
        return self.parts * self.stations * self.sensors

    def write_visits(self, folder: Path) -> None:
        """Write Parquet with the columns of silver.visits, clustered by station and time."""

        def write(piece: tuple[int, int]) -> None:
            visits = self._visits(*piece)
            file = folder / f"{visits['station'][0]}-{piece[1]}.parquet"
            pq.write_table(visits, file, write_statistics=["station", "time"], store_schema=False)

        folder.mkdir(parents=True)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(write, self._pieces()))

    def visits(self) -> pa.Table:
        pieces = (self._visits(*piece).cast(VISITS.arrow_schema) for piece in self._pieces())
        return pa.concat_tables(pieces)

    def wide(self) -> pa.Table:
        files = []
        for start in range(0, self.parts, FILE_PARTS):
            test = self._visits(self.stations, start)
            columns = {"part_id": test["part_id"], "time": test["time"]}
            for station in range(self.stations):
                readings = self._readings(station, start).T.copy()
                columns |= {f"s{station}.sensor_{n}": each for n, each in enumerate(readings)}
            files.append(pa.table(columns | {TARGET: self._results(start)}))
        return pa.concat_tables(files)

    def long(self) -> pa.Table:
        pieces = []
        for station, start in self._pieces():
            visits = self._visits(station, start)
            held = visits["numbers" if station < self.stations else "labels"].chunk(0)
            rows = np.repeat(np.arange(len(held)), np.diff(held.offsets))
            piece = visits.select(["part_id", "station", "time"]).take(rows)
            piece = piece.append_column("name", held.keys.cast(pa.string()))
            pieces.append(piece.append_column("value", held.items.cast(pa.string())))
        return pa.concat_tables(pieces)

    def _pieces(self) -> Iterator[tuple[int, int]]:
        for station in range(self.stations + 1):
            yield from ((station, start) for start in range(0, self.parts, FILE_PARTS))

    def _rows(self, start: int) -> np.ndarray:
        return np.arange(start, min(start + FILE_PARTS, self.parts))

    def _readings(self, station: int, start: int) -> np.ndarray:
        rows, random = self._rows(start), np.random.default_rng([station, start])
        values = _HUNDREDTHS[random.integers(0, 2**16, (len(rows), self.sensors), np.uint16)]
        pace, phase = np.random.default_rng(station).uniform(2, 20, (2, values[:, ::10].shape[1]))
        values[:, ::10] += (100 * np.sin(rows[:, None] / self.parts * pace + phase)).astype(
            np.int16
        )
        return values / 100

    def _results(self, start: int) -> pa.Array:
        risk = 0.016 + self.effect * (self._readings(1, start)[:, 7] > 101.5)
        failed = np.random.default_rng([start, 0, 1]).random(len(risk)) < risk
        return pa.array(["OK", "NOK"]).take(failed.astype(np.int8))

    @cached_property
    def _names(self) -> pa.Array:
        """The keys of a file's maps. As a dictionary, they cost the writer next to nothing."""
        places = np.tile(np.arange(self.sensors, dtype=np.int32), len(self._rows(0)))
        return pa.DictionaryArray.from_arrays(places, [f"sensor_{n}" for n in range(self.sensors)])

    def _visits(self, station: int, start: int) -> pa.Table:
        rows, is_test = self._rows(start), station == self.stations
        name, count = "eol" if is_test else f"s{station}", len(rows)
        ids = pc.binary_join_element_wise(
            "P", pc.utf8_lpad(pa.array(rows).cast("string"), 8, "0"), ""
        )
        machines = pa.array([f"plant/line/{name}_{number}" for number in range(4)])
        machine = machines.take(np.random.default_rng([station, start, 2]).integers(0, 4, count))
        time = START + (3 * rows + 60 * station) * np.timedelta64(1, "s")
        steps = np.arange(count + 1, dtype=np.int32)
        readings = np.zeros(0) if is_test else self._readings(station, start).ravel()
        label = self._results(start) if is_test else pa.repeat("false", count)
        key = pa.repeat("result" if is_test else "is_scrap", count)
        columns = {
            "part_id": ids,
            "station": pa.repeat(name, count),
            "time": pa.array(time, pa.timestamp("us", "UTC")),
            "end_time": pa.array(time + np.timedelta64(2, "s"), pa.timestamp("us", "UTC")),
            "machine": machine,
            "product": pa.repeat("pump", count),
            "numbers": pa.MapArray.from_arrays(
                steps * (len(readings) // count), self._names[: len(readings)], readings
            ),
            "labels": pa.MapArray.from_arrays(steps, key, label),
            "parents": pa.ListArray.from_arrays(steps * 0, pa.array([], pa.string())),
            "uid": pc.binary_join_element_wise(name, ids, "/"),
            "aid": ids,
            "asset": machine,
        }
        return pa.table(columns)
