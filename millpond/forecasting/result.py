"""The result of a run, and the ways to take it away."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.pages import in_notebook
from millpond.core.tables import write_table
from millpond.core.tables.threads import in_threads
from millpond.forecasting import report, workbook
from millpond.forecasting.engines import slices
from millpond.forecasting.packing import unpack
from millpond.forecasting.periods import Days
from millpond.forecasting.stages.plan import Plan

if TYPE_CHECKING:
    import pandas as pd

    from millpond.forecasting.engines.local import LocalEngine
    from millpond.forecasting.engines.spark import SparkEngine

_WRITE_ROWS = 200_000


@dataclass(frozen=True)
class Forecast:
    """Forecasts for every node. `accuracy` is the backtest's table by level, if one was run.

    `counts` say how many periods were taken as zero or as unknown, and how many rows were added up.
    """

    plan: Plan
    engine: LocalEngine | SparkEngine
    settled: Any
    counts: dict[str, int]
    accuracy: pa.Table | None = None

    @cached_property
    def table(self) -> Any:
        """A row for each series and period: a Spark DataFrame if the input was one, else Arrow."""
        return self.engine.expand(self.settled, partial(_expand, plan=self.plan), self.schema)

    @cached_property
    def actuals(self) -> Any:
        """The recent history of every series, like `table`, with `period` and `actual`."""
        schema = pa.schema([*list(self.schema)[:-5], ("actual", pa.float64())])
        return self.engine.expand(self.settled, partial(_actuals, plan=self.plan), schema)

    @cached_property
    def series(self) -> pa.Table:
        """The result in this process, with one row for each series."""
        return self.engine.collect(self.settled)

    @property
    def schema(self) -> pa.Schema:
        texts = [*self.plan.layout.result_keys.values(), "level"]
        numbers = dict.fromkeys(("forecast", "lower", "upper"), pa.float64())
        last = dict.fromkeys(("model", "status"), pa.string())
        return pa.schema(
            dict.fromkeys(texts, pa.string()) | {"period": pa.date32()} | numbers | last
        )

    def notes(self) -> list[str]:
        """Say in sentences how the input was read."""
        calendar, counts = self.plan.calendar, self.counts
        dates, missed = calendar.dates, calendar.dates[: calendar.length][calendar.missed]
        notes = [
            f"{len(self.series):,} series, {calendar.frequency.name}, from {dates[0]} to "
            f"{dates[calendar.length - 1]}; forecast to {dates[-1]}.",
            f"Absent periods taken as zero: {counts['zeros']:,}. "
            f"Unknown values filled in: {counts['unknowns']:,}. "
            f"Rows added to another of the same series and period: {counts['repeats']:,}.",
            *calendar.notes,
        ]
        if not (layout := self.plan.layout).time and layout.unused:
            notes.append(f"Columns that were not used: {_some(layout.unused)}.")
        if len(missed):
            notes.append(f"Missed loads, with no row at all, taken as unknown: {_some(missed)}.")
        return notes

    def to_pandas(self) -> pd.DataFrame:
        return self._rows(plain=True).read_all().to_pandas(date_as_object=False)

    def write(self, destination: str | Path, *, name: str = "forecast") -> None:
        """Write .csv, .parquet, .xlsx, a Delta folder, or the table `name` of a database."""
        if str(destination).lower().endswith(".xlsx"):
            workbook.write(self, Path(destination))
        else:
            is_csv = str(destination).lower().endswith((".csv", ".csv.gz"))
            write_table(self._rows(plain=not is_csv), destination, name=name)

    def report(self) -> str:
        return report.render(self)

    def write_report(self, path: str | Path) -> None:
        """Write one HTML file that needs no network."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(self.report(), "utf-8")

    def _repr_html_(self) -> str:
        return in_notebook(self.report())

    def _rows(self, plain: bool) -> pa.RecordBatchReader:
        """Stream the rows. Their texts are dictionaries, unless `plain`."""
        schema = self.schema if plain else _expand(self.series[:1], self.plan).schema
        parts = slices(self.series, max(_WRITE_ROWS // self.plan.calendar.horizon, 1))
        tables = in_threads(lambda part: _expand(part, self.plan).cast(schema), parts)
        batches = (batch for table in tables for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(schema, batches)


def _some(items: Any) -> str:
    return ", ".join(map(str, items[:5])) + (
        f" and {len(items) - 5:,} more" if len(items) > 5 else ""
    )


def _expand(series: pa.Table, plan: Plan) -> pa.Table:
    dates = plan.calendar.dates[plan.calendar.length :]
    numbers = {name: _flat(series[name]) for name in ("forecast", "lower", "upper")}
    texts = {name: _repeated(series[name], len(dates)) for name in ("model", "status")}
    return pa.table(_identities(series, plan, dates) | numbers | texts)


def _actuals(series: pa.Table, plan: Plan) -> pa.Table:
    dates = plan.calendar.dates[plan.calendar.length - plan.recent : plan.calendar.length]
    rows = pa.table(_identities(series, plan, dates) | {"actual": _flat(series["actuals"])})
    return rows.filter(rows["actual"].is_valid())


def _identities(series: pa.Table, plan: Plan, dates: Days) -> dict[str, pa.Array]:
    names = plan.layout.result_keys | {"level": "level"}
    keys = {label: _repeated(series[slot], len(dates)) for slot, label in names.items()}
    return keys | {"period": pa.array(np.tile(dates, len(series)))}


def _repeated(texts: pa.ChunkedArray, times: int) -> pa.Array:
    """Repeat as a dictionary, so that a writer formats each text once."""
    encoded = pc.dictionary_encode(texts).combine_chunks()
    return encoded.take(np.arange(len(texts)).repeat(times))


def _flat(packed: pa.ChunkedArray) -> pa.Array:
    return pa.array(unpack(packed).ravel(), from_pandas=True)
