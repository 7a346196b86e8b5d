"""Keeping tables current in a SQL database.

Each table changes in one transaction, together with the record of the Delta files that it was
made from. So an export that is killed leaves the table as it was, and may be run again.
"""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

import duckdb
import sqlalchemy as sa

from millpond.core.config.serving import ExportConfig
from millpond.core.errors import ConfigError, SetupError
from millpond.serving.engine import Engine, Snapshot
from millpond.serving.exports.sources import Rows, Source, find_source
from millpond.serving.exports.target import Target
from millpond.serving.view import View

STATE_FORMAT = 1
STATE_TABLE = "millpond_exports"

type State = dict[str, Any]


class DatabaseExport:
    """One `[[exports]]` section."""

    def __init__(self, config: ExportConfig) -> None:
        self.config = config
        self.sources = list({s.name: s for s in map(find_source, config.tables)}.values())
        self.database = _connect(config)
        self._exported: dict[str, list[Snapshot]] = {}
        self._states = sa.Table(
            STATE_TABLE,
            sa.MetaData(),
            sa.Column("name", sa.Unicode(128), primary_key=True),
            sa.Column("state", sa.UnicodeText(2**31 - 1).with_variant(sa.Text(), "postgresql")),
            schema=config.database_schema,
        )

    def run(self, engine: Engine, say: Callable[[str], None] = lambda _: None) -> Counter[str]:
        """Bring every table up to date, and return the rows written and deleted."""
        counts: Counter[str] = Counter()
        refusals = (sa.exc.SQLAlchemyError, self.database.dialect.loaded_dbapi.Error)
        try:
            for source in self.sources:
                with View(engine, self.config.assets) as view:
                    snapshots = [*map(view.snapshot, source.inputs)]
                    if self._exported.get(source.name) != snapshots:
                        say(f"Exporting {source.name}")
                        self._register(source.name)
                        with self.database.begin() as connection:
                            counts += self._export(view, connection, source)
                        self._exported[source.name] = snapshots
        except refusals as error:
            place = self.database.url.set(query={}).render_as_string(hide_password=True)
            cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            raise SetupError(
                f"The export to {place} failed: {cause}. Nothing is lost: mend it and run again."
            ) from None
        except duckdb.IOException as error:
            engine.forget()
            raise SetupError(f"The lake can't be read: {error}") from None
        return counts

    def _register(self, name: str) -> None:
        """Give a table its row of state, unless its name is taken by a table of the user's."""
        schema = self.config.database_schema
        with self.database.begin() as connection:
            database = sa.inspect(connection)
            if schema and not database.has_schema(schema):
                connection.execute(sa.schema.CreateSchema(schema))
            self._states.create(connection, checkfirst=True)
            if name in connection.scalars(sa.select(self._states.c.name)).all():
                return
            if database.has_table(name, schema):
                raise ConfigError(
                    f"The database has a table {name} that Millpond did not make. "
                    "Rename it, or give [[exports]] a `schema` of its own."
                )
            connection.execute(self._states.insert().values(name=name, state="{}"))

    def _export(self, view: View, connection: sa.Connection, source: Source) -> Counter[str]:
        its_row = self._states.c.name == source.name
        # Locks the row, so that a second export, or a killed one's commit, is waited for.
        connection.execute(self._states.update().where(its_row).values(name=source.name))
        recorded = connection.execute(sa.select(self._states.c.state).where(its_row)).scalar_one()
        before: State = json.loads(recorded)
        if before.get("format", STATE_FORMAT) > STATE_FORMAT:
            raise SetupError(f"A later release of Millpond exported {source.name}. Upgrade.")
        after: State = {
            "format": STATE_FORMAT,
            "assets": sorted(view.assets) if view.assets else None,
            "files": {table.name: sorted(view.snapshot(table).files) for table in source.inputs},
        }
        exists = sa.inspect(connection).has_table(source.name, self.config.database_schema)
        if exists and after.items() <= before.items():
            return Counter()
        if exists and before.get("rows") and view.snapshot(source.inputs[0]).version is None:
            raise SetupError(
                f"The lake has no {source.inputs[0].name} any more, so {source.name} is left as it "
                "is. Check [lake] path; or, if the lake is meant to be empty, drop that table."
            )

        rows = source.rows(view)
        columns = rows.schema
        target = Target(connection, source.name, self.config.database_schema, columns, source.key)
        after["columns"] = {field.name: str(field.type) for field in columns}
        after["columns"] |= {column.name: column.meaning for column in rows.columns}
        after["rows"] = view.value(f"SELECT count(*) FROM {view.table(source.inputs[0])}")
        outdated = [
            n for n, was in before.get("columns", {}).items() if after["columns"].get(n) != was
        ]
        if exists:
            target.alter(drop=outdated)
        else:
            target.create()
        # A table gains a column only with a release of Millpond, and its old rows then need it.
        same_shape = not outdated and (rows.columns or after["columns"] == before.get("columns"))
        continues = exists and same_shape and after["assets"] == before.get("assets", "none yet")
        counts = _apply_changes(view, source, rows, target, before, after) if continues else None
        if counts is None:
            target.clear()
            counts = target.insert(rows.batches), 0
            target.index()
        connection.execute(self._states.update().where(its_row).values(state=json.dumps(after)))
        written, deleted = counts
        return Counter(
            {
                f"rows written to {source.name}": written,
                f"old rows deleted from {source.name}": deleted,
            }
        )


def _connect(config: ExportConfig) -> sa.Engine:
    try:
        url = sa.make_url(config.url.get_secret_value())
        if url.host and "@" in f"{url.host}{url.database}":  # The rest of a password.
            raise ValueError
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        url = url.set(password=config.password.get_secret_value() if config.password else None)
        return sa.create_engine(url, hide_parameters=True, pool_pre_ping=True)
    except ImportError as error:
        raise SetupError(
            f"[[exports]] url needs a driver. Install the package that provides {error.name}."
        ) from None
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError(
            "[[exports]] url is no SQLAlchemy URL that can be used. Write it like "
            '"postgresql://user@host/database", and give `password` as a key of its own.'
        ) from None


def _apply_changes(
    view: View, source: Source, rows: Rows, target: Target, before: State, after: State
) -> tuple[int, int] | None:
    """Return the rows written and deleted, or None where only a whole reload can be trusted."""
    if not source.key or "files" not in before:
        return None
    try:
        changes = source.changes(view, rows, before["files"])
        deleted = target.delete(changes.stale)
        written = target.insert(changes.fresh)
    except (duckdb.IOException, OSError):  # The old files have been vacuumed.
        return None
    return (written, deleted) if before["rows"] - deleted + written == after["rows"] else None
