"""The table reader and writer beside pandas, which is told the file's format and types."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import DATA, FULL, record, timed
from millpond.core.tables import read_table, write_table

_PANDAS = f"pandas {pd.__version__}"


def compare(what: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object]) -> None:
    seconds = []
    for run in (ours, theirs):
        times = []
        for _ in range(2):  # The first run also pays for fresh memory.
            with timed() as elapsed:
                run()
            times.append(elapsed.cpu)
        seconds.append(min(times))
    record(f"{what}, CPU", seconds[0], "s", peer, seconds[1])


def ledger(rows: int) -> pa.Table:
    random = np.random.default_rng(0)
    products = pa.array([f"P{number:05}" for number in range(20_000)])
    return pa.table(
        {
            "product": products.take(random.integers(20_000, size=rows)),
            "time": np.datetime64("2024-01-01", "s") + 7 * np.arange(rows),
            "quantity": random.integers(1, 500, rows),
            "revenue": np.round(random.lognormal(6, 1, rows), 2),
        }
    )


def in_german(table: pa.Table) -> pa.Table:
    time = pc.replace_substring_regex(
        table["time"].cast(pa.string()), r"^(\d+)-(\d+)-(\d+)", r"\3.\2.\1"
    )
    revenue = pc.replace_substring(table["revenue"].cast(pa.string()), ".", ",")
    return table.set_column(1, "time", time).set_column(3, "revenue", revenue)


def main() -> None:
    rows = 10_000_000 if FULL else 1_000_000
    table = ledger(rows)
    frame = table.to_pandas()
    with tempfile.TemporaryDirectory() as scratch:
        plain, german = Path(scratch, "plain.csv"), Path(scratch, "german.tsv")
        compare(
            f"Write {rows:,} rows of CSV",
            lambda: write_table(table, plain),
            f"{_PANDAS} to_csv",
            lambda: frame.to_csv(Path(scratch, "peer.csv"), index=False),
        )
        compare(
            f"Read {rows:,} plain rows",
            lambda: read_table(plain),
            f"{_PANDAS} read_csv, Arrow engine",
            lambda: pd.read_csv(plain, engine="pyarrow"),
        )
        write_table(in_german(table), german)
        told = {"decimal": ",", "parse_dates": ["time"], "date_format": "%d.%m.%Y %H:%M:%S"}
        compare(
            f"Read {rows:,} rows with German dates and decimals",
            lambda: read_table(german),
            f"{_PANDAS} read_csv",
            lambda: pd.read_csv(german, sep="\t", **told),
        )
    if (secom := DATA / "secom.csv.gz").exists():
        compare(
            "Read SECOM (592 columns, packed)",
            lambda: read_table(secom),
            f"{_PANDAS} read_csv",
            lambda: pd.read_csv(secom, parse_dates=["time"]),
        )


if __name__ == "__main__":
    main()
