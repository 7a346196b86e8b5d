"""What the stages are told, and the columns that pass between them."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa

from millpond.forecasting import selection
from millpond.forecasting.layout import Layout
from millpond.forecasting.ledger import COUNTS
from millpond.forecasting.periods import Calendar


@dataclass(frozen=True)
class Plan:
    """All that a stage needs to know. A backtest hides the last `calendar.horizon` periods."""

    layout: Layout
    calendar: Calendar
    recipe: selection.Recipe
    method: str
    coverage: float
    pins: pa.Table | None = None
    backtest: bool = False

    @property
    def recent(self) -> int:
        """How many periods of actuals the result keeps: enough for the last whole fiscal year."""
        return min(self.calendar.length, max(2 * self.calendar.frequency.per_year + 2, 36))

    def schema(self, stage: str) -> pa.Schema:
        """Return the columns that a stage gives."""
        binary, text, integer = pa.binary(), pa.string(), pa.int32()
        keys = dict.fromkeys(self.layout.slots, text) | dict.fromkeys(COUNTS, integer)
        node = keys | {"row": integer, "level": text, "status": text, "actuals": binary}
        fitted = {"model": text, "unsigned": pa.bool_()}
        settled = {"kpi": text, "model": text, "pins": integer, "weights": binary}
        columns = {
            "ledger": keys | {"values": binary},
            "assemble": node | {"history": binary, "lot": pa.int64()},
            "fit": node | fitted | dict.fromkeys(("mean", "reach", "errors"), binary),
            "settle": node | settled | dict.fromkeys(("forecast", "lower", "upper"), binary),
        }
        return pa.schema(columns[stage])

    def table(self, stage: str, rows: pa.Table, **columns: object) -> pa.Table:
        """Return a stage's columns: those given here, and the rest as in `rows`."""
        schema = self.schema(stage)
        return pa.table(
            [columns[name] if name in columns else rows[name] for name in schema.names],
            schema=schema,
        )
