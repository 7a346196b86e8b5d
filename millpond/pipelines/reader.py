"""Reading the lake with no JVM."""

import re
import threading
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import TableNotFoundError

from millpond.core.config.lake import LakeConfig
from millpond.core.errors import ConfigError
from millpond.pipelines.storage import Storage
from millpond.pipelines.tables.schema import Table


class LakeReader:
    """The newest commit of each table, for a lake in a folder or on S3."""

    def __init__(self, config: LakeConfig) -> None:
        if config.catalog:
            raise ConfigError(
                "This reads Delta files directly, which a lake in a catalog doesn't allow. "
                "Use `millpond sql`, or set [lake] path without `catalog`."
            )
        # Spark SQL would fill in `${...}`, and so address another folder.
        if odd := re.search(r"\$\{|[\x00-\x1f\x7f]", config.path):
            raise ConfigError(
                f"The lake's path {config.path!r} holds {odd[0]!r}, which Delta Lake can't "
                "address. Rename that folder, or set [lake] path to another."
            )
        self.storage = Storage(config)
        self.storage.check_format()
        self._opened: dict[str, DeltaTable] = {}
        self._opening = threading.Lock()

    def open(self, table: Table) -> DeltaTable | None:
        """Return a table at its newest commit, or None if nothing was ever written to it."""
        url = self.storage.table_url(table)
        with self._opening:
            if not self.storage.config.on_s3 and not Path(url, "_delta_log").is_dir():
                self._opened.pop(table.name, None)
            elif table.name in self._opened:
                self._opened[table.name].update_incremental()
            else:
                try:
                    options = self.storage.delta_options()
                    self._opened[table.name] = DeltaTable(url, storage_options=options)
                except TableNotFoundError:
                    return None
            return self._opened.get(table.name)

    def read(
        self, table: Table, columns: Sequence[str] | None = None, where: str | None = None
    ) -> pa.Table:
        """Return the rows for which the SQL condition `where` holds. Quote text with `literal`."""
        schema = pa.schema([table.arrow_schema.field(name) for name in columns or table.names])
        if (opened := self.open(table)) is None:
            # Not `empty_table`, which imports pandas.
            return pa.table([pa.nulls(0, field.type) for field in schema], schema=schema)
        rows = pa.RecordBatchReader.from_stream(opened.scan(schema.names, where))
        return rows.read_all().cast(schema)


def literal(text: str) -> str:
    """Return text as a string in a condition of `LakeReader.read`."""
    return "'" + text.replace("'", "''") + "'"
