"""The wide shape on Spark."""

import pickle
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from millpond.core.errors import InputError
from millpond.core.tables import arrays
from millpond.rca.data.source import Cohort, Reading, Visitor
from millpond.rca.data.spark import groups
from millpond.rca.data.spark.groups import Batches
from millpond.rca.data.wide import Slice, Wide

_HEAD_ROWS = 200
_UNSTEADY = "The rows change order between reads. Name the part id column."


class SparkWide(Wide):
    """A wide Spark DataFrame. `table` holds only its first rows, to tell the columns' kinds."""

    def __init__(self, frame: DataFrame, reading: Reading) -> None:
        super().__init__(frame.limit(_HEAD_ROWS).toArrow(), reading)
        # Spark reads dots and backticks in a name, so it knows each column by its place.
        self.aliases = {name: f"c{place}" for place, name in enumerate(self.names)}
        self.frame = frame.toDF(*self.aliases.values())
        # The hash of some values shows if rows come in another order when they are read again.
        kinds = enumerate(self.table.schema.types)
        plain = [f"c{place}" for place, kind in kinds if not pa.types.is_nested(kind)]
        self.key = f"xxhash64({', '.join(['monotonically_increasing_id()', *plain[:8]])})"

    def read(self, names: list[str]) -> pa.Table:
        """Return these columns of all rows, and the rows' keys."""
        return self._with_keys(names).toArrow().rename_columns(["_key", *names])

    def keys(self, table: pa.Table, id_column: str | None) -> pa.Array:
        """Return what finds each row again: its part id if all have one."""
        if id_column is None or table[id_column].null_count:
            return arrays.whole(table["_key"])
        self.key = self.aliases[id_column]
        return arrays.whole(table[id_column])

    def visit_slices[T](
        self, cohort: Cohort, slices: list[Slice], visitor: Visitor[T]
    ) -> list[tuple[int, T]]:
        """Cut the cohort's rows into slices of columns, and bring each slice together."""
        if not slices:
            return []
        names = [name for each in slices for name in each.names]
        parts, views = len(cohort.keys), cohort.views
        wanted = {"_key": cohort.keys, "_row": arrays.from_numpy(np.arange(parts))}
        rows = groups.joined(self._with_keys(names), wanted)

        def cut(batches: Batches) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                named = batch.rename_columns(["_key", *names, "_row"])
                pieces = [pickle.dumps(named.select(["_row", *each.names])) for each in slices]
                yield pa.record_batch({"group": np.arange(len(slices)), "piece": pieces})

        def on_slice(index: int, batches: Batches) -> Iterator[tuple[int, T]]:
            pieces = (piece for batch in batches for piece in batch["piece"].to_pylist())
            table = pa.Table.from_batches(list(map(pickle.loads, pieces)))
            if len(table) != parts:
                raise InputError(_UNSTEADY)
            place = np.argsort(arrays.to_numpy(table["_row"]))
            return slices[index].visit(table, (place[view.rows] for view in views), visitor)

        pieces = rows.mapInArrow(cut, "group long, piece binary")
        if found := groups.collected(groups.grouped(pieces, len(slices)), on_slice):
            return found
        raise InputError(_UNSTEADY)

    def _with_keys(self, names: list[str]) -> DataFrame:
        return self.frame.selectExpr(f"{self.key} AS _key", *map(self.aliases.__getitem__, names))
