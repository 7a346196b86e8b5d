"""Handing Spark more rows than should be in memory at once, by way of Parquet files."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from millpond.core.spark import literal_path
from millpond.pipelines.lake import Lake
from millpond.pipelines.tables.schema import spark_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_BYTES_A_FILE = 64 << 20
_PIECES_A_FILE = 1000  # Each piece costs memory of its own, however few rows it has.


class Staging:
    """Rows on their way into a scratch folder of the lake, which its owner removes afterwards."""

    def __init__(self, lake: Lake, scratch: str, schema: pa.Schema) -> None:
        self.rows = 0
        self._lake, self._schema = lake, schema
        self._folder = f"{scratch}/{uuid.uuid4().hex}"
        self._pieces: list[pa.RecordBatch] = []
        self._bytes = 0

    def add(self, columns: Mapping[str, Any], rows: int) -> None:
        """Add arrays of this many rows. Another value is repeated, and an absent one is null."""
        if not rows:
            return
        filled = [
            value
            if isinstance(value := columns.get(field.name), pa.Array)
            else pa.nulls(rows, field.type)
            if value is None
            else pa.repeat(pa.scalar(value, field.type), rows)
            for field in self._schema
        ]
        self._pieces.append(pa.RecordBatch.from_arrays(filled, schema=self._schema))
        self._bytes += self._pieces[-1].get_total_buffer_size()
        self.rows += rows
        if self._bytes > _BYTES_A_FILE or len(self._pieces) >= _PIECES_A_FILE:
            self._flush()

    def frame(self) -> DataFrame:
        """Return all the rows."""
        self._flush()
        schema, spark = spark_schema(self._schema), self._lake.spark
        if not self.rows:
            return spark.createDataFrame([], schema)
        return spark.read.schema(schema).parquet(literal_path(self._lake.storage.url(self._folder)))

    def _flush(self) -> None:
        import pyarrow.parquet

        if not self._pieces:
            return
        sink = pa.BufferOutputStream()
        table = pa.Table.from_batches(self._pieces).combine_chunks()
        self._pieces, self._bytes = [], 0
        repetitive = [field.name for field in self._schema if field.type == pa.string()]
        pyarrow.parquet.write_table(table, sink, use_dictionary=repetitive, write_statistics=False)
        self._lake.storage.write(
            f"{self._folder}/{self.rows}.parquet", sink.getvalue().to_pybytes()
        )
