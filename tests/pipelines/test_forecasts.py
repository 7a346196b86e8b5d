from datetime import date

import pandas as pd
import pyarrow as pa

from millpond.pipelines.forecasts import publish
from millpond.pipelines.lake import Lake
from millpond.pipelines.tables.forecasts import FORECAST_ACCURACY, FORECASTS
from millpond.pipelines.tables.parts import STATION_COUNTS
from tests.support.forecasts import run
from tests.support.lakes import configure, rows


def test_runs_become_versions_that_later_actuals_score(spark, millpond, tmp_path):
    config = configure(tmp_path)
    lake = Lake(config.lake, spark)
    days = pd.date_range("2026-12-01", periods=10).date
    counts = pd.DataFrame({"day": days, "station": "eol", "total": [10] * 9 + [13]})
    lake.append(STATION_COUNTS, pa.Table.from_pandas(counts))
    first = run(counts[:9], 2, time="day", value="total", hierarchy="station")
    assert [publish(lake, first, "it's output") for _retry in range(2)] == [1, 1]

    options = ["--time", "day", "--value", "total", "--hierarchy", "station", "--horizon", "2"]
    options += ["--config", tmp_path / "millpond.toml", "--out", tmp_path, "--name", "it's output"]
    assert "version 2" in millpond("forecast", "gold.station_counts", *options).stdout

    assert [
        row
        for row in rows(config, FORECASTS, "series", "version", "period", "step")
        if row[0] == "total"
    ] == [
        ("total", 1, date(2026, 12, 10), 1),
        ("total", 1, date(2026, 12, 11), 2),
        ("total", 2, date(2026, 12, 11), 1),
        ("total", 2, date(2026, 12, 12), 2),
    ]
    assert rows(config, FORECAST_ACCURACY, "series", "keys", "version", "error", "inside") == [
        ("station=eol", [("station", "eol")], 1, -3, False),
        ("total", [], 1, -3, False),
    ]
