"""The Excel workbook: the rows for pivot tables, and the same figures laid out for reading."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from millpond.core.errors import InputError
from millpond.core.tables import to_arrow, write_workbook
from millpond.core.tables.writing import EXCEL_ROWS
from millpond.forecasting import totals
from millpond.forecasting.packing import unpack

if TYPE_CHECKING:
    from millpond.forecasting.result import Forecast


def write(result: Forecast, path: Path) -> None:
    plan, calendar = result.plan, result.plan.calendar
    if (rows := len(result.series) * calendar.horizon) >= EXCEL_ROWS:
        raise InputError(
            f"The forecast has {rows:,} rows, and an Excel sheet holds {EXCEL_ROWS:,}. "
            "Use --format csv or --format parquet."
        )
    parts = list(totals.by_kpi(result.series).values())
    series = pa.concat_tables(parts)
    keys = {label: series[slot] for slot, label in plan.layout.result_keys.items()}
    keys["level"] = series["level"]

    def sheet(titles: list[str], columns: Any) -> pa.Table:
        notes = {"status": series["status"]}
        return pa.table(keys | dict(zip(titles, columns, strict=True)) | notes)

    spans = totals.fiscal_years(plan)
    years = [totals.total(part, spans) for part in parts]
    sheets = {
        "Forecast": to_arrow(result.table),
        "By period": sheet(
            list(map(str, calendar.dates[calendar.length :])), unpack(series["forecast"]).T
        ),
        "Fiscal years": sheet(
            [f"{span.title} ({span.basis})" for span in spans], np.vstack(years).T
        ),
        **({} if result.accuracy is None else {"Backtest": result.accuracy}),
        "Notes": pa.table({"note": [*result.notes(), f"Intervals cover {plan.coverage:g}%."]}),
    }
    write_workbook(sheets, path)
