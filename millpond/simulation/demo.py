"""The whole chain on a simulated plant: collection, the lake, findings and a forecast."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import pyarrow as pa

from millpond import forecasting
from millpond.core import jars
from millpond.core.spark import session
from millpond.core.tables import write_table
from millpond.ingestion.landing import land
from millpond.pipelines import forecasts, trace
from millpond.pipelines.causes import analyze_lake
from millpond.pipelines.ingest import ingest
from millpond.pipelines.lake import Lake
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.refine import refine
from millpond.pipelines.tables.parts import STATION_COUNTS
from millpond.simulation import cell, demo_folder
from millpond.simulation.cell_server import collect_live
from millpond.simulation.plant import FAIL, TARGET, Plant, simulate_plant
from millpond.simulation.plant_files import write_files

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from millpond.rca import Finding, Findings

LIVE_CYCLES = 10
FORECAST_DAYS = 14
# Hundreds of small queries, each run once, never repay the optimising compiler or generated code.
_SMALL_DATA = {
    "spark.driver.extraJavaOptions": (
        "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m -XX:+UseParallelGC"
    ),
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.shuffle.partitions": "2",
}


@dataclass(frozen=True)
class Outcome:
    """What the analysis found, beside the plant, which knows the truth."""

    plant: Plant
    findings: Findings
    recall: set[str]
    forecast: pa.Table

    @property
    def shot_finding(self) -> Finding | None:
        shapes = ("hpdc1.shot_distance", "hpdc1.shot_velocity_distance", "hpdc1.shot_path_distance")
        return next((found for found in self.findings.reported if found.feature in shapes), None)

    @property
    def lot_finding(self) -> Finding | None:
        found = _lot_finding(self.findings)
        return found if found and found.levels == (self.plant.bad_lot,) else None


def run_demo(
    folder: Path,
    spark: SparkSession | None = None,
    *,
    seed: int = 0,
    say: Callable[[str], None] = lambda _: None,
) -> Outcome:
    """Make a config, a lake and reports in a folder. The analysis sees only what the plant sent."""
    folder = folder.absolute()
    config = demo_folder.prepare(folder)
    say("Simulating the plant, and starting Spark")
    with ThreadPoolExecutor(1) as meanwhile:
        simulated = meanwhile.submit(_run_plant, folder, ZoneInfo(config.lake.timezone), seed)
        spark = spark or session(jars.DELTA, settings=_SMALL_DATA)
        plant = simulated.result()
    ingest(config, spark, say=say)
    demo_folder.seal(folder, config)
    refine(config, spark, say=say)

    say("Finding why pumps leak")
    [findings] = analyze_lake(config, TARGET, fail=FAIL, spark=spark)
    findings.write(folder)
    refine(config, spark)  # Raises an alert for each finding.
    reader, recall = LakeReader(config.lake), set[str]()
    if blamed := _lot_finding(findings):
        finished = pa.concat_tables(trace.forward(reader, lot).finished for lot in blamed.levels)
        write_table(finished, folder / "recall.csv")
        recall = set(finished["aid"].to_pylist())

    say("Forecasting good parts by station")
    result = forecasting.forecast(
        reader.read(STATION_COUNTS),
        time="day",
        value="good",
        hierarchy="station",
        horizon=FORECAST_DAYS,
        preset="fast",
    )
    result.write_report(folder / "forecast.html")
    forecasts.publish(Lake(config.lake, spark), result, "good parts")
    return Outcome(plant, findings, recall, result.table)


def _run_plant(folder: Path, zone: ZoneInfo, seed: int) -> Plant:
    """Land what the plant sends. The machine's last cycles pass through a server and collector."""
    plant = simulate_plant(seed)
    in_order = sorted(plant.samples, key=lambda sample: sample.time_us)
    starts_us = [sample.time_us for sample in in_order if sample.tag == "cycle_counter"]
    write_files(folder / "drop", starts_us, zone, seed)
    since_us = starts_us[-LIVE_CYCLES]
    live = [s for s in in_order if s.asset == cell.MACHINE and s.time_us >= since_us]
    recorded = [s for s in in_order if s.asset != cell.MACHINE or s.time_us < since_us]
    state = {sample.tag: sample for sample in recorded if sample.asset == cell.MACHINE}
    records = [*cell.as_records(recorded), *plant.message_records()]
    land(folder / "lake" / "landing", records + collect_live([*state.values()], live))
    return plant


def _lot_finding(findings: Findings) -> Finding | None:
    return next((found for found in findings.reported if found.feature.endswith("_lot")), None)
