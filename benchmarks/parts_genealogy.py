"""Track-and-trace messages: a backfill, one new hour on a small and a large lake, and traces.

The trace's peer is a recursive query in DuckDB on the same Parquet files.
"""

import os
import statistics
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from benchmarks.harness import FULL, Elapsed, record, timed
from millpond.core import jars
from millpond.core.config import Config
from millpond.core.spark import session
from millpond.pipelines import trace
from millpond.pipelines.lake import Lake
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.refine import refine
from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS, PENDING
from millpond.pipelines.tables.streams import MESSAGES
from millpond.simulation import messages as line
from tests.support.lakes import configure
from tests.support.machine import run_millpond

SMALL, BACKFILL, LARGE = (2_000_000, 5_000_000, 20_000_000) if FULL else (50_000, 500_000, 500_000)
HOUR = 3_600_000 // line.TAKT_MS * line.MESSAGES_A_GEARBOX
HOURS = 3 if FULL else 1
_GEARBOXES_A_FILE = 40_000


@dataclass
class Plant:
    """A lake, and the line that fills it."""

    folder: Path
    spark: SparkSession
    gearboxes: int = 0

    @property
    def config(self) -> Config:
        return configure(self.folder)

    def run(self, messages: int) -> Elapsed:
        """Put the line's next messages in bronze, and time their refine."""
        config, end = self.config, self.gearboxes + messages // line.MESSAGES_A_GEARBOX
        with tempfile.TemporaryDirectory(dir=self.folder) as files:
            for first in range(self.gearboxes, end, _GEARBOXES_A_FILE):
                sent = line.line_messages(first, min(_GEARBOXES_A_FILE, end - first))
                pq.write_table(sent, Path(files, f"{first}.parquet"))
            bronze = self.spark.read.parquet(files).selectExpr(
                *("*", "uuid() AS message_id", "'message' AS kind", "'line' AS source"),
                "current_timestamp() AS received_time",
            )
            Lake(config.lake, self.spark).land(MESSAGES, bronze)
        self.gearboxes = end
        with timed_family() as elapsed:
            refine(config, self.spark)
        return elapsed


@contextmanager
def timed_family() -> Iterator[Elapsed]:
    """Time this process, the JVM and its workers. Those are polled, as idle ones leave unseen."""
    first, stop = dict(_cpu_seconds(os.getpid())), threading.Event()
    last = dict(first)

    def poll() -> None:
        while not stop.wait(2):
            last.update(_cpu_seconds(os.getpid()))

    threading.Thread(target=poll, daemon=True).start()
    with timed() as elapsed:
        yield elapsed
    stop.set()
    last.update(_cpu_seconds(os.getpid()))
    elapsed.cpu = sum(last.values()) - sum(first.values())


def _cpu_seconds(pid: int) -> Iterator[tuple[int, float]]:
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        yield pid, (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    for children in Path(f"/proc/{pid}").glob("task/*/children"):
        with suppress(OSError):
            for child in children.read_text().split():
                yield from _cpu_seconds(int(child))


def median_of(action: Callable[[int], object], runs: int = 5) -> Elapsed:
    times = []
    for run in range(runs):
        with timed() as elapsed:
            action(run)
        times.append(elapsed)
    return median(times)


def median(times: list[Elapsed]) -> Elapsed:
    return Elapsed(*(statistics.median(vars(t)[name] for t in times) for name in ("wall", "cpu")))


def recursive_query(reader: LakeReader, label: str, *, forward: bool) -> pa.Table:
    parts, links, tags = (
        reader.open(table).file_uris() for table in (PARTS, PART_LINKS, PART_TAGS)
    )
    near, far = ("parent_uid", "child_uid") if forward else ("child_uid", "parent_uid")
    walk = f"""
        WITH RECURSIVE reached(uid) AS (
            SELECT max(uid) FROM read_parquet({parts}) WHERE aid = '{label}'
            UNION SELECT {far} FROM read_parquet({links}) JOIN reached ON {near} = reached.uid)
        SELECT * FROM read_parquet({parts}) SEMI JOIN reached USING (uid)"""
    with_tags = f" LEFT JOIN (FROM read_parquet({tags}) SEMI JOIN reached USING (uid)) USING (uid)"
    return duckdb.sql(walk + ("" if forward else with_tags)).to_arrow_table()


def traces(plant: Plant) -> None:
    reader, size = LakeReader(plant.config.lake), line.GEARBOXES_A_SCREW_LOT
    assert not len(reader.read(PENDING))

    def gearbox(run: int) -> str:
        return line.label("G", plant.gearboxes * run // 5)

    def lot(run: int) -> str:
        return line.label("S", plant.gearboxes * run // 5 // size)

    recalled = trace.forward(reader, line.label("S", 1)).finished["aid"].to_pylist()
    assert recalled == [line.label("G", number) for number in range(size, 2 * size)]
    for name, walk, start in (("back", trace.backward, gearbox), ("forward", trace.forward, lot)):
        forward = walk is trace.forward
        flags = ["--forward"] if forward else []

        def command(run: int) -> None:
            assert run_millpond("trace", start(run), *flags, cwd=plant.folder).returncode == 0  # noqa: B023

        what = f"Trace {name} among {plant.gearboxes:,} products"
        cold = median_of(command)
        record(f"{what}, the command", cold.wall, "s", goal="2")
        record(f"{what}, the command", cold.cpu, "CPU s")
        ours = median_of(lambda run: walk(reader, start(run)))  # noqa: B023
        theirs = median_of(lambda run: recursive_query(reader, start(run), forward=forward))  # noqa: B023
        record(f"{what}, in Python", ours.wall, "s", "DuckDB", theirs.wall)
        record(f"{what}, in Python", ours.cpu, "CPU s", "DuckDB", theirs.cpu)


def main(folder: Path) -> None:
    spark = session(jars.DELTA)
    small, large = Plant(folder / "small", spark), Plant(folder / "large", spark)
    small.run(SMALL)
    backfill, goal = large.run(BACKFILL), "50,000" if FULL else ""
    record(f"Refine {BACKFILL:,} messages", BACKFILL / backfill.wall, "messages/s", goal=goal)
    record(f"Refine {BACKFILL:,} messages", BACKFILL / backfill.cpu, "messages/CPU s")
    if LARGE > BACKFILL:
        large.run(LARGE - BACKFILL)

    small.run(HOUR)  # Warms the queries that only a lake with parts in it needs.
    hours = [(small.run(HOUR), large.run(HOUR)) for _ in range(HOURS)]
    on_small, on_large = (median(list(times)) for times in zip(*hours, strict=True))
    for unit, clock in (("s", "wall"), ("CPU s", "cpu")):
        before, after = getattr(on_small, clock), getattr(on_large, clock)
        record(f"One new hour on {SMALL:,} messages", before, unit)
        record(f"One new hour on {LARGE:,} messages", after, unit, goal=f"{1.5 * before:.1f}")
    traces(large)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
