"""The command and the Python call on unusual shapes, in CPU seconds without start-up.

Each shape runs at a tenth of its usual size, at that size and, with `--full`, at ten times it. The
cost of a row should not rise. Name shapes to run them alone.
"""

import contextlib
import io
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import FULL, record, timed
from millpond import forecasting
from millpond.cli.forecast import command
from millpond.core.tables import write_table
from millpond.simulation.sales import HIERARCHY, sales

type Case = tuple[pa.Table, dict[str, Any]]

MONTHLY = {"time": "date", "value": "revenue", "hierarchy": HIERARCHY, "horizon": 18}


def walks(series: int, periods: int, days: int, season: int) -> Case:
    random = np.random.default_rng(0)
    wave = 1 + 0.2 * np.sin(np.arange(periods) * 2 * np.pi / season)
    values = wave * np.exp(random.normal(0, 0.02, (series, periods)).cumsum(axis=1))
    dates = np.datetime64("2026-12-28") - days * np.arange(periods)[::-1]
    columns = {"id": np.arange(series).repeat(periods), "date": np.tile(dates, series)}
    options = {"time": "date", "value": "y", "keys": "id", "horizon": 28}
    return pa.table(columns | {"y": (100 * values).round(2).ravel()}), options


def ledger(series: int, **options: Any) -> Case:
    return sales(series // 10, 10), MONTHLY | options


def many_aggregates(leaves: int) -> Case:
    table = sales(leaves // 2, 2)
    table = table.append_column("family", table["product"])
    return table, MONTHLY | {"hierarchy": "family/product * region"}


def companies(count: int) -> Case:
    table = sales(count, 4, 36)
    for name, share in {"cost": 0.6, "wages": 0.2, "units": 0.01}.items():
        table = table.append_column(name, pc.round(pc.multiply(table["revenue"], share), 2))
    value = "revenue,cost,wages,units,cost/revenue"
    return table, MONTHLY | {"by": "product", "hierarchy": "region", "value": value}


def wide(series: int) -> Case:
    keys = ["division", "product", "region"]
    frame = sales(series // 10, 10).to_pandas().pivot(index=keys, columns="date", values="revenue")
    frame = frame.rename(columns=lambda day: f"{day:%b %Y}").reset_index()
    return pa.table(frame), {"hierarchy": HIERARCHY, "horizon": 18}


def overrides(series: int) -> Case:
    """Pin each product in each of six months."""
    table, options = ledger(series)
    products = table.group_by(["division", "product"]).aggregate([("revenue", "mean")])
    products = products.rename_columns({"revenue_mean": "forecast"})
    periods = (pa.repeat(f"2027-0{month}", len(products)) for month in range(1, 7))
    pins = pa.concat_tables(products.append_column("period", each) for each in periods)
    return table, options | {"overrides": pins}


# Each shape's input, its usual size and what that counts, and the command's source and format.
SHAPES: dict[str, tuple[Callable[[int], Case], int, str, str, str]] = {
    "daily": (lambda days: walks(100, days, 1, 7), 2_000, "days of 100 series", "csv", "csv"),
    "weekly": (lambda series: walks(series, 260, 7, 52), 1_000, "series", "csv", "csv"),
    "aggregates": (many_aggregates, 4_000, "leaves, with twice as many sums", "csv", "csv"),
    "companies": (companies, 300, "companies with 5 KPIs", "csv", "csv"),
    "wide-excel": (wide, 4_000, "series", "xlsx", "csv"),
    "sql": (ledger, 4_000, "series", "sqlite", "csv"),
    "backtest": (lambda series: ledger(series, backtest=True), 4_000, "series", "csv", "csv"),
    "overrides": (overrides, 4_000, "series", "csv", "csv"),
    "excel-out": (ledger, 2_000, "series", "csv", "xlsx"),
}


def measure(name: str, size: int, scratch: Path) -> tuple[float, float]:
    """Return the CPU seconds of the command and of the call."""
    make, _, _, kind, format = SHAPES[name]
    table, options = make(size)
    with timed() as call:
        forecasting.forecast(table, **options).table  # noqa: B018
    source = f"sqlite:///{scratch}/in.db" if kind == "sqlite" else f"{scratch}/in.{kind}"
    write_table(table, source, name="sales")
    if "overrides" in options:
        write_table(options["overrides"], scratch / "pins.csv")
        options["overrides"] = scratch / "pins.csv"
    if "hierarchy" in options:
        options["hierarchy"] = [options["hierarchy"]]
    with timed() as whole, contextlib.redirect_stdout(io.StringIO()):
        command(source, **options, query="sales", format=format, out=scratch)
    return whole.cpu, call.cpu


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        measure("excel-out", 100, Path(folder))  # Loads the libraries and the kernels.
        for name in [word for word in sys.argv[1:] if word in SHAPES] or SHAPES:
            _, usual, unit, *_ = SHAPES[name]
            for size in (usual // 10, usual, usual * 10)[: 3 if FULL else 2]:
                whole, call = measure(name, size, Path(folder))
                what = f"Forecast command, {name}, {size:,} {unit}"
                record(what, whole, "CPU s", "the Python call alone", call)


if __name__ == "__main__":
    main()
