"""What the stages are told, and the columns that pass between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from millpond.forecasting import selection
from millpond.forecasting.arrays import Integers
from millpond.forecasting.layout import Layout
from millpond.forecasting.packing import unpack
from millpond.forecasting.periods import Calendar

# For each leaf: periods taken as zero, periods unknown, and rows added to an earlier one.
COUNTS = ("zeros", "unknowns", "repeats")
# What the checks need to know of each leaf, and what `settle` needs to know of each node.
SURVEYED = (*COUNTS, "size", "active")
RECONCILED = ("id", "depth", "unsigned", "mean", "doubt", "errors")


def _packed(*names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names, pa.binary())


# `depth` is a level's place in `Layout.levels`.
_NODE = {"depth": pa.int32(), "leaf": pa.bool_(), "lot": pa.int64()}
_COLUMNS = {
    "ledger": dict.fromkeys(COUNTS, pa.int32())
    | {"size": pa.float64()}
    | _packed("active", "values"),
    "assemble": _NODE | _packed("repairs", "actuals", "history"),
    "fit": {"depth": pa.int32()}
    | dict.fromkeys(("model", "status"), pa.list_(pa.string()))
    | _packed("actuals", "unsigned", "mean", "reach", "doubt", "errors", "correlations"),
    "finish": {"rank": pa.int32()}
    | dict.fromkeys(("kpi", "level", "model", "status"), pa.string())
    | _packed("actuals", "weights", "forecast", "lower", "upper"),
}
SETTLED = pa.schema({"id": pa.int64()} | _packed("mean", "pinned"))


@dataclass(frozen=True)
class Plan:
    """All that a stage needs to know. A backtest hides the last `calendar.horizon` periods.

    `pins` are by the `by` keys of their hierarchy.
    """

    layout: Layout
    calendar: Calendar
    recipe: selection.Recipe
    method: str
    coverage: float
    pins: Mapping[tuple[str, ...], pa.Table] = field(default_factory=dict)
    backtest: bool = False

    @property
    def recent(self) -> int:
        """How many periods of actuals the result keeps: enough for the last whole fiscal year."""
        return min(self.calendar.length, max(2 * self.calendar.frequency.per_year + 2, 36))

    @property
    def settles(self) -> bool:
        """Whether a forecast depends on the others of its hierarchy."""
        return bool(self.pins) or (self.layout.totals and self.method != "none")

    def schema(self, stage: str) -> pa.Schema:
        """Return the columns that a stage gives."""
        return pa.schema(dict.fromkeys(self.layout.slots, pa.string()) | _COLUMNS[stage])

    def table(self, stage: str, rows: pa.Table, **columns: object) -> pa.Table:
        """Return a stage's columns: those given here, and the rest as in `rows`."""
        schema = self.schema(stage)
        return pa.table(
            [columns[name] if name in columns else rows[name] for name in schema.names],
            schema=schema,
        )

    def unpack(
        self, column: pa.ChunkedArray, dtype: Any = np.float64, places: Integers | None = None
    ) -> NDArray[Any]:
        """Return a packed column by node, measure and period."""
        return unpack(column, dtype, places).reshape(len(column), len(self.layout.measures), -1)
