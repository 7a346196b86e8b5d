"""The wide shape on Spark."""

import pickle
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from millpond.core.errors import InputError
from millpond.core.tables import arrays
from millpond.rca.data.source import Cohort, Reading, Visitor
from millpond.rca.data.spark import groups
from millpond.rca.data.spark.columns import quoted
from millpond.rca.data.spark.groups import Batches
from millpond.rca.data.wide import Slice, Wide

_HEAD_ROWS = 200
_UNSTEADY = "The rows change order between reads. Name the part id column."


class SparkWide(Wide):
    """A wide Spark DataFrame. `table` holds only its first rows, to tell the columns' kinds."""

    def __init__(self, frame: DataFrame, reading: Reading) -> None:
        super().__init__(frame.limit(_HEAD_ROWS).toArrow(), reading)
        self.frame = frame
        # The hash of some values shows if rows come in another order when they are read again.
        plain = [field.name for field in self.table.schema if not pa.types.is_nested(field.type)]
        self.key = F.xxhash64(F.monotonically_increasing_id(), *map(quoted, plain[:8]))

    def read(self, names: list[str]) -> pa.Table:
        """Return these columns of all rows, and the rows' keys."""
        return self.frame.select(*map(quoted, names), self.key.alias("_key")).toArrow()

    def keys(self, table: pa.Table, id_column: str | None) -> pa.Array:
        """Return what finds each row again: its part id if all have one."""
        if id_column is None or table[id_column].null_count:
            return arrays.whole(table["_key"])
        self.key = quoted(id_column)
        return arrays.whole(table[id_column])

    def visit_slices[T](
        self, cohort: Cohort, slices: list[Slice], visitor: Visitor[T]
    ) -> list[tuple[int, T]]:
        """Cut the cohort's rows into slices of columns, and bring each slice together."""
        if not slices:
            return []
        parts, views = len(cohort.keys), cohort.views
        wanted = {"_key": cohort.keys, "_row": arrays.from_numpy(np.arange(parts))}
        # A struct for each slice, as planning takes time in the square of the number of columns.
        structs = (
            F.struct(*map(quoted, each.names)).alias(f"s{n}") for n, each in enumerate(slices)
        )
        rows = groups.joined(self.frame.select(self.key.alias("_key"), *structs), wanted)

        def cut(batches: Batches) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                named = (
                    pa.record_batch(
                        [batch["_row"], *batch[f"s{n}"].flatten()], ["_row", *each.names]
                    )
                    for n, each in enumerate(slices)
                )
                pieces = list(map(pickle.dumps, named))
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
