"""Tables in a database that SQLAlchemy can reach. No message shows a URL's password."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from millpond.core.errors import InputError, SetupError, suggest
from millpond.core.tables.names import distinct_names

if TYPE_CHECKING:
    import sqlalchemy

_STORES = ("s3", "s3a", "gs", "abfs", "abfss", "hdfs", "dbfs", "file", "http", "https")


def is_database(source: object) -> bool:
    scheme = re.match(r"([\w+]+)://", source) if isinstance(source, str) else None
    return scheme is not None and scheme[1] not in _STORES


def read_database(url: str, query: str | None) -> pa.Table:
    """Return a table, or the rows of a SELECT. Nothing that the query changes is committed."""
    import sqlalchemy

    with _connect(url, must_exist=True) as connection:
        if query is not None and re.search(r"(?is)^\W*(select|with)\s.*\S|\sselect\s", query):
            result = connection.exec_driver_sql(query, execution_options={"no_parameters": True})
        else:
            schema, _, name = (query or "").rpartition(".")
            inspector = sqlalchemy.inspect(connection)
            known = inspector.get_table_names(schema or None)
            known += inspector.get_view_names(schema or None)
            if name not in known:
                problem = f"There is no table '{query}'" if query else "Name a table or a SELECT"
                raise InputError(f"{problem}. {suggest(name, known)}")
            source = sqlalchemy.table(name, schema=schema or None)
            result = connection.execute(sqlalchemy.select(sqlalchemy.text("*")).select_from(source))
        names = distinct_names(result.keys())
        columns = list(zip(*result.all(), strict=True)) or [()] * len(names)
        return pa.table([from_objects(column) for column in columns], names)


def from_objects(values: Any) -> pa.Array:
    """Return Python values as an array; as text if they are of mixed types."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        texts = [None if value is None or value != value else str(value) for value in values]
        return pa.array(texts, pa.string())


def write_database(
    fields: pa.Schema, batches: Iterable[pa.RecordBatch], url: str, name: str
) -> None:
    """Replace the named table, in one transaction."""
    import sqlalchemy

    schema, _, name = name.rpartition(".")
    columns = [sqlalchemy.Column(field.name, _sql_type(field)) for field in fields]
    target = sqlalchemy.Table(name, sqlalchemy.MetaData(), *columns, schema=schema or None)
    with _connect(url, must_exist=False) as connection:
        target.drop(connection, checkfirst=True)
        target.create(connection)
        for batch in batches:
            if len(batch):
                connection.execute(target.insert(), batch.to_pylist())
        connection.commit()


def _sql_type(field: pa.Field) -> "sqlalchemy.types.TypeEngine[Any]":
    import sqlalchemy

    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    for test, sql_type in (
        (pa.types.is_boolean, sqlalchemy.Boolean()),
        (pa.types.is_integer, sqlalchemy.BigInteger()),
        (pa.types.is_floating, sqlalchemy.Double()),
        (pa.types.is_decimal, sqlalchemy.Numeric()),
        (pa.types.is_date, sqlalchemy.Date()),
        (pa.types.is_timestamp, sqlalchemy.DateTime(timezone=bool(getattr(kind, "tz", None)))),
        (pa.types.is_nested, sqlalchemy.JSON()),
    ):
        if test(kind):
            return sql_type
    return sqlalchemy.Text()


@contextmanager
def _connect(url: str, must_exist: bool) -> Iterator["sqlalchemy.Connection"]:
    import sqlalchemy

    try:
        address = sqlalchemy.make_url(url)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        address = None
    # An @ in the password that is not escaped would put the rest of it in the host's name.
    if address is None or "@" in (address.host or ""):
        raise InputError(
            "Write the database's URL like postgresql://user:password@host/name,"
            " with %40 for an @ in the password."
        )
    shown = address.set(query={}).render_as_string(hide_password=True)
    is_file = address.get_backend_name() == "sqlite" and address.database
    if must_exist and is_file and not Path(address.database or "").exists():
        raise InputError(f"{address.database} does not exist.")
    try:
        engine = sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool)
    except (ImportError, sqlalchemy.exc.ArgumentError) as error:
        raise SetupError(f"{shown} needs a driver that is not installed: {error}") from None
    try:
        with engine.connect() as connection:
            yield connection
    except sqlalchemy.exc.SQLAlchemyError as error:
        said = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        for secret in (address.password, *address.query.values()):
            said = said.replace(str(secret), "***") if secret else said
        raise InputError(f"{shown}: {said}") from None
