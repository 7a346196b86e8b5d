"""How a table is declared. Spark's schema, Arrow's and the docs all come from the declaration."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from pyspark.sql.types import StructType

STRING, BINARY, BOOLEAN, DATE = pa.string(), pa.binary(), pa.bool_(), pa.date32()
INT, LONG, DOUBLE = pa.int32(), pa.int64(), pa.float64()
TIME = pa.timestamp("us", tz="UTC")


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    comment: str


@dataclass(frozen=True)
class Table:
    """A Delta table of the lake.

    `key` identifies a row. `cluster` is the order that upkeep sorts files by. Rows expire by the
    column `time`. A `derived` table is a function of bronze, which a rebuild empties and refills.
    """

    name: str
    comment: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()
    time: str | None = None
    derived: bool = True

    @property
    def layer(self) -> str:
        return self.name.partition(".")[0]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def arrow_schema(self) -> pa.Schema:
        return pa.schema([(column.name, column.type) for column in self.columns])

    @property
    def spark_schema(self) -> StructType:
        return spark_schema(self.arrow_schema)

    def conform(self, rows: DataFrame) -> DataFrame:
        """Return exactly this table's columns, with their comments. An absent one is null."""
        from pyspark.sql import functions as F

        present = set(rows.columns)
        # Types go by name: over Spark Connect a StringType is stored with an explicit collation,
        # which Delta readers other than Spark refuse.
        return rows.select(
            *(
                (F.col(column.name) if column.name in present else F.lit(None))
                .cast(field.dataType.simpleString())
                .alias(column.name, metadata={"comment": column.comment})
                for column, field in zip(self.columns, self.spark_schema, strict=True)
            )
        )


def spark_schema(schema: pa.Schema) -> StructType:
    """Return an Arrow schema as Spark's, such as for the output of `mapInArrow`."""
    from pyspark.sql.pandas.types import from_arrow_schema

    return from_arrow_schema(schema)


BATCH = Column("batch", LONG, "Rises with each commit to this table; a refine reads on from it")
