import json
import math
import subprocess

import psycopg
import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from millpond.pipelines.reader import LakeReader
from millpond.pipelines.tables import all_tables, find_table
from millpond.serving.engine import Engine
from millpond.serving.exports.database import DatabaseExport
from tests.support.lakes import configure
from tests.support.machine import MILLPOND, free_port, wait_until
from tests.support.postgres import PASSWORD, postgres_server
from tests.support.served import delta, fill_lake, minute, part, tag, write

PART_TABLES = ("silver.parts", "silver.part_tags", "parts_with_tags")


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as new_database:
        yield new_database


@pytest.fixture(params=["postgres", "sqlite"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/bi.db"
    return request.getfixturevalue("postgres")()


def exporting(folder, url, tables=PART_TABLES, more=""):
    return configure(folder, f'[[exports]]\nurl = "{url}"\ntables = {json.dumps(tables)}\n{more}')


def export(config):
    job = DatabaseExport(config.exports[0])
    try:
        return job.run(Engine(config.lake))
    finally:
        job.database.dispose()


def query(url, sql):
    url = url.replace("postgresql:", "postgresql+psycopg:")
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        result = connection.execute(sa.text(sql))
        return [dict(row) for row in result.mappings()] if result.returns_rows else None


def wide(url):
    rows = query(url, "SELECT * FROM parts_with_tags")
    fixed = ("UID", "Asset", "TimestampBegin", "AID", "ProductID")
    assert len({row["UID"] for row in rows}) == len(rows)
    return {
        r["UID"]: {k: v for k, v in r.items() if v is not None and k not in fixed} for r in rows
    }


def assert_equals_lake(config, url, name):
    table = find_table(name)
    order = ", ".join(
        f'"{column}" COLLATE "C"'
        if table.arrow_schema.field(column).type == "string"
        else f'"{column}"'
        for column in table.key
    )
    exported = query(url, f"SELECT * FROM {name.replace('.', '_')} ORDER BY {order}")
    rows = LakeReader(config.lake).read(table).sort_by([(key, "ascending") for key in table.key])
    flat = [f.name for f in rows.schema if not f.type.num_fields or f.name.startswith("shot")]
    assert [{name: row[name] for name in flat} for row in exported] == rows.select(flat).to_pylist()


def test_every_silver_and_gold_table_reaches_postgres(tmp_path, postgres):
    names = [name for name in all_tables() if not name.startswith("bronze")]
    config = exporting(tmp_path, url := postgres(), names)
    fill_lake(config, 5)
    export(config)
    for name in names:
        assert_equals_lake(config, url, name)
    features = query(url, "SELECT features->>'shot_peak_pressure' AS peak FROM silver_cycles")
    assert all(590 < float(row["peak"]) < 610 for row in features)


def test_a_correction_changes_only_its_own_rows(tmp_path, url):
    config = exporting(tmp_path, url)
    write(config, "silver.parts", [part("a"), part("b"), part("c")])
    write(config, "silver.part_tags", [tag("a", "torque", 1.0), tag("b", "torque", 2.0)])
    export(config)
    assert not export(config)

    delta(config, "silver.parts").update({"is_scrap": "true"}, predicate="uid = 'b'")
    delta(config, "silver.parts").delete("uid = 'c'")
    write(config, "silver.part_tags", [tag("a", "torque", 1.5, 1), tag("a", "note", "new", 2)])
    counts = export(config)

    assert counts["rows written to silver_parts"] == 1
    assert counts["old rows deleted from silver_parts"] == 2
    assert counts["rows written to parts_with_tags"] == 2
    assert wide(url) == {"a": {"torque": 1.5, "note": "new"}, "b": {"torque": 2.0, "IsScrap": True}}


def test_a_compaction_writes_nothing_and_a_vacuum_loses_nothing(tmp_path, url):
    config = exporting(tmp_path, url)
    for uid in "abc":
        write(config, "silver.parts", [part(uid)])
    export(config)
    delta(config, "silver.parts").optimize.compact()
    assert not export(config)

    delta(config, "silver.parts").delete("uid = 'a'")
    delta(config, "silver.parts").vacuum(0, dry_run=False, enforce_retention_duration=False)
    export(config)
    assert sorted(row["uid"] for row in query(url, "SELECT uid FROM silver_parts")) == ["b", "c"]
    assert wide(url).keys() == {"b", "c"}


def test_a_parents_new_label_or_product_reaches_its_child(tmp_path, url):
    config = exporting(tmp_path, url)
    write(config, "silver.parts", [part("pump"), *(part(uid, product="seal") for uid in "xy")])
    write(config, "silver.part_links", [{"child_uid": "pump", "parent_uid": uid} for uid in "xy"])
    export(config)
    assert wide(url)["pump"] == {"seal": "X", "seal_2": "Y"}

    delta(config, "silver.parts").update({"aid": "'Z'"}, predicate="uid = 'y'")
    export(config)
    assert wide(url)["pump"] == {"seal": "X", "seal_2": "Z"}

    delta(config, "silver.parts").update({"product": "'ring'"}, predicate="uid = 'y'")
    export(config)
    assert wide(url)["pump"] == {"seal": "X", "ring": "Z"}


def test_wide_rows_are_the_same_in_small_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("millpond.serving.wide.BATCH_ROWS", 2)
    config = exporting(tmp_path, url := f"sqlite:///{tmp_path}/bi.db")
    write(config, "silver.parts", [part(uid, product="seal") for uid in "edcba"])
    write(config, "silver.part_links", [{"child_uid": "d", "parent_uid": "a"}])
    for uid in "ace":
        write(config, "silver.part_tags", [tag(uid, f"on {uid}", ord(uid))])
    export(config)
    cells = [{"on a": 97}, {}, {"on c": 99}, {"seal": "A"}, {"on e": 101}]
    assert wide(url) == dict(zip("abcde", cells, strict=True))


def test_a_tag_that_turns_from_text_to_number_keeps_both(tmp_path, url):
    config = exporting(tmp_path, url)
    write(config, "silver.parts", [part("a"), part("b")])
    write(config, "silver.part_tags", [tag("a", "gap", "n/a")])
    export(config)
    write(config, "silver.part_tags", [tag("b", "gap", 0.2)])
    export(config)
    assert wide(url) == {"a": {"gap (text)": "n/a"}, "b": {"gap": 0.2}}


def test_users_text_stays_text(tmp_path, url):
    config = exporting(tmp_path, url)
    label = "O'Brien \"7\"'); DROP TABLE silver_parts; --"
    names = ["<script>", 'a"b', "50% (x) :y ?", "%(c0)s", "uid", "Torque", "torque"]
    names += ["ü" * 40 + "1", "ü" * 40 + "2", ""]
    values = ["=1+1", "\\.", "", "a\nb,c", "\\N", "x\0y", "'", "1", "2", "3"]
    tags = [tag("a", *pair, place) for place, pair in enumerate(zip(names, values, strict=True))]
    write(config, "silver.parts", [part("a", aid=label)])
    write(config, "silver.part_tags", tags[:1])
    export(config)
    write(config, "silver.part_tags", tags[1:])  # These come by ALTER TABLE.
    export(config)

    assert query(url, 'SELECT "AID" FROM parts_with_tags') == [{"AID": label}]
    cells = wide(url)["a"]
    assert sorted(cells.values()) == sorted(value.replace("\0", "\ufffd") for value in values)
    assert [cells[name] for name in names[:3]] == values[:3]


def test_special_numbers_reach_postgres(tmp_path, postgres):
    config = exporting(tmp_path, url := postgres(), ["silver.readings"])
    row = {"time": minute(0), "reading_id": 2**63 - 1, "number": math.inf}
    write(config, "silver.readings", [row | {"array": [0.1, None, math.nan, -math.inf]}])
    export(config)
    (found,) = query(url, "SELECT * FROM silver_readings")
    assert found.items() >= row.items()
    assert repr(found["array"]) == "[0.1, None, nan, -inf]"


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from(["a", "b", None]), st.sampled_from("xy"))), max_size=4
    )
)
def test_any_history_ends_equal_to_the_lake_even_with_repeated_keys(tmp_path_factory, history):
    folder = tmp_path_factory.mktemp("history")
    config = exporting(folder, url := f"sqlite:///{folder}/bi.db", ["silver.parts"])
    for rows in history:
        write(config, "silver.parts", [{"uid": u, "aid": a} for u, a in rows], "overwrite")
        export(config)
        found = [tuple(row.values()) for row in query(url, "SELECT uid, aid FROM silver_parts")]
        assert sorted(found, key=repr) == sorted(rows, key=repr)


def test_an_export_killed_halfway_and_rerun_equals_the_lake(tmp_path, postgres, millpond):
    tables = ["silver.parts", "silver.readings"]
    config = exporting(tmp_path, url := postgres(), tables)
    fill_lake(config, 20)
    export(config)
    before = query(url, "SELECT count(*), sum(number::numeric) FROM silver_readings")
    delta(config, "silver.parts").update({"is_scrap": "true"}, predicate="product = 'pump'")
    delta(config, "silver.readings").update({"number": "number + 1"}, predicate="tag = 'signal_0'")
    # Holds the export still once it has deleted the old readings and begun on the new ones.
    query(
        url,
        """
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
        CREATE TRIGGER stall AFTER INSERT ON silver_readings EXECUTE FUNCTION stall()""",
    )
    with psycopg.connect(url) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(1)")
        with subprocess.Popen([*MILLPOND, "export"], cwd=tmp_path) as process:
            try:
                wait_until(
                    lambda: query(url, "SELECT 1 FROM pg_locks WHERE NOT granted"), "a stall"
                )
            finally:
                process.kill()
    assert query(url, "SELECT count(*), sum(number::numeric) FROM silver_readings") == before

    assert millpond("export", "--config", tmp_path / "millpond.toml").returncode == 0
    for name in tables:
        assert_equals_lake(config, url, name)


def test_follow_takes_new_commits_until_told_to_stop(tmp_path, postgres):
    url, more = postgres(), f'schema = "Plant BI"\npassword = "{PASSWORD}"'
    config = exporting(tmp_path, url.replace(f":{PASSWORD}", ""), ["silver.parts"], more)
    write(config, "silver.parts", [part("a")])
    command = [*MILLPOND, "export", "--follow"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "1 rows written to silver_parts\n"
            write(config, "silver.parts", [part("b"), part("c")])
            assert process.stdout.readline() == "2 rows written to silver_parts\n"
        finally:
            process.terminate()
    assert process.returncode == 0
    assert len(query(url, 'SELECT uid FROM "Plant BI".silver_parts')) == 3


def test_narrowing_the_assets_takes_the_others_rows_away(tmp_path, url):
    config = exporting(tmp_path, url, ["silver.parts"])
    write(config, "silver.parts", [part("a", asset="acme/x"), part("b", asset="acme2/x")])
    export(config)
    export(exporting(tmp_path, url, ["silver.parts"], 'assets = ["acme"]'))
    assert query(url, "SELECT uid FROM silver_parts") == [{"uid": "a"}]


def test_a_dropped_table_is_made_again(tmp_path, url):
    config = exporting(tmp_path, url, ["silver.parts"])
    write(config, "silver.parts", [part("a")])
    export(config)
    query(url, "DROP TABLE silver_parts")
    export(config)
    assert query(url, "SELECT uid FROM silver_parts") == [{"uid": "a"}]


def test_a_lake_that_has_gone_missing_empties_no_table(tmp_path, millpond):
    config = exporting(tmp_path, "sqlite:///beside.db")
    write(config, "silver.parts", [part("a")])
    export(config)
    (tmp_path / "lake").rename(tmp_path / "unmounted")
    result = millpond("export", "--config", tmp_path / "millpond.toml")
    assert (result.returncode, "Check [lake] path" in result.stderr) == (2, True)
    assert query(f"sqlite:///{tmp_path}/beside.db", "SELECT uid FROM silver_parts") == [
        {"uid": "a"}
    ]


def test_a_table_of_the_users_own_is_left_alone(tmp_path, url, millpond):
    exporting(tmp_path, url)
    query(url, "CREATE TABLE silver_parts AS SELECT 1 AS mine")
    result = millpond("export", "--config", tmp_path / "millpond.toml")
    assert (result.returncode, "did not make" in result.stderr) == (2, True)
    assert query(url, "SELECT * FROM silver_parts") == [{"mine": 1}]


@pytest.mark.parametrize(
    ("address", "tables", "words"),
    [
        (f"postgresql://mill:{PASSWORD}@127.0.0.1:PORT/bi", ["silver.parts"], "Nothing is lost"),
        (f"postgresql://mill:a@{PASSWORD}@127.0.0.1:PORT/bi", ["silver.parts"], "key of its own"),
        (f"nonsense {PASSWORD}", ["silver.parts"], "no SQLAlchemy URL"),
        (f"mysql://mill:{PASSWORD}@127.0.0.1:PORT/bi", ["silver.parts"], "needs a driver"),
        ("sqlite://", ["silver.prats"], "Did you mean 'silver.parts'"),
    ],
)
def test_a_mistake_is_named_and_the_password_is_not(tmp_path, millpond, address, tables, words):
    exporting(tmp_path, address.replace("PORT", str(free_port())), tables)
    result = millpond("export", "--config", tmp_path / "millpond.toml")
    assert result.returncode == 2
    assert words in result.stderr
    assert PASSWORD not in result.stderr
