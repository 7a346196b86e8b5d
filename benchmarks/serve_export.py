"""The export to PostgreSQL, beside reading the same Delta table into pandas and `to_sql`."""

import tempfile
from pathlib import Path

import pandas as pd
import sqlalchemy as sa

from benchmarks.harness import FULL, record, timed
from millpond.serving.engine import Engine
from millpond.serving.exports.database import DatabaseExport
from tests.support.lakes import configure
from tests.support.postgres import postgres_server
from tests.support.served import delta, fill_lake

MINUTES = 83_340 if FULL else 8_334  # Twelve parts each.


def measure(folder: Path, url: str) -> None:
    tables = ("silver.parts", "parts_with_tags")
    config = configure(
        folder, "".join(f'[[exports]]\nurl="{url}"\ntables=["{t}"]\n' for t in tables)
    )
    fill_lake(config, MINUTES, loads=6, signals=1, rate=1)
    engine, (plain, wide) = Engine(config.lake), map(DatabaseExport, config.exports)
    size = f"{12 * MINUTES:,} parts"

    with timed() as ours:
        plain.run(engine)
    with timed() as theirs, plain.database.begin() as connection:
        frame = delta(config, "silver.parts").to_pandas(engine="datafusion")
        frame.to_sql("peer", connection, index=False)
        connection.execute(sa.text("CREATE INDEX ON peer (uid)"))
    peer = f"pandas {pd.__version__} to_sql"
    record(f"export: first load of {size}", ours.wall, "s", peer, theirs.wall)
    record("export: its CPU time in the client", ours.cpu, "s", peer, theirs.cpu)
    with timed() as elapsed:
        wide.run(engine)
    record(f"export: first load of parts_with_tags, {size}", elapsed.wall, "s")

    delta(config, "silver.parts").update({"is_scrap": "true"}, predicate="aid = 'lyon-0000001'")
    for name, job in zip(tables, (plain, wide), strict=True):
        with timed() as elapsed:
            assert job.run(engine)
        record(f"export: a corrected part to {name}", elapsed.wall, "s")
        job.database.dispose()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, postgres_server() as new_database:
        measure(Path(scratch), new_database())
