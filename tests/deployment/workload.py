"""An analysis, a forecast and a refine whose results must not depend on where Spark runs.

As a script it writes them to FOLDER/results.json. So that a test can strike mid-run, each creates
FOLDER/NAME.started once under way, and waits for as long as FOLDER/NAME.hold exists.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

from millpond import forecasting, rca
from millpond.core import jars
from millpond.core.config import load
from millpond.core.spark import session
from millpond.ingestion.landing import land
from millpond.pipelines.ingest import ingest
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.refine import refine
from millpond.pipelines.tables import find_table
from millpond.simulation import cell
from millpond.simulation.line import simulate_line
from millpond.simulation.plant import simulate_plant
from millpond.simulation.sales import HIERARCHY, sales


def run(spark, folder):
    def under_way(name):
        if (folder / f"{name}.hold").exists():
            (folder / f"{name}.started").touch()
        while (folder / f"{name}.hold").exists():
            time.sleep(0.05)

    @rca.extractor
    def size(graph):
        under_way("rca")
        return {"visits": float(len(graph))}

    def recent_mean(history, horizon, season):
        under_way("forecast")
        return np.full(horizon, history[-season:].mean())

    line = simulate_line(parts=6000, seed=3)
    visits = spark.createDataFrame(line.visits)
    findings = rca.analyze(visits, target=line.target, fail=line.fail, extractors=[size])
    ledger = spark.createDataFrame(sales())
    forecast = forecasting.forecast(
        ledger, time="date", value="revenue", hierarchy=HIERARCHY, horizon=3, model=recent_mean
    ).to_pandas()
    identity = list(forecast.columns[: forecast.columns.get_loc("forecast")])
    results = {
        "causes": findings.causes[["verdict", "rule", "parts"]].to_numpy().tolist(),
        "forecast": forecast.sort_values(identity)["forecast"].tolist(),
        "models": sorted(set(forecast["model"])),
    }

    (folder / "millpond.toml").touch()
    config = load(folder / "millpond.toml")
    plant = simulate_plant(0)
    land(config.lake.landing_folder, [*cell.as_records(plant.samples), *plant.message_records()])
    ingest(config, spark)
    refine(config, spark, say=lambda step: "genealogy" in step and under_way("refine"))
    for table in map(find_table, ("silver.readings", "silver.parts", "silver.part_links")):
        rows = LakeReader(config.lake).read(table, table.key).to_pylist()
        results[table.name] = sorted(map(str, rows))
    return results


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "results.json").write_text(json.dumps(run(session(jars.DELTA), folder)))
