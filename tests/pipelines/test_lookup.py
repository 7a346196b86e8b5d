import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from millpond.pipelines.conditions import Span, covering, one_of, text
from millpond.pipelines.lake import Lake
from millpond.pipelines.lookup import renew, rows_where
from millpond.pipelines.tables.streams import GAPS
from tests.support.lakes import configure
from tests.support.served import write

NOON_US = 1_800_000_000_000_000
NAMES = st.lists(st.sampled_from([*"a'\"\\`%{ü\n", "${x}", "\\u007B", "TIMESTAMP '"])).map("".join)


@settings(max_examples=25)
@given(st.lists(NAMES, min_size=2, max_size=6, unique=True))
@example(["${x}", "$\\u007Bx}"])
def test_any_text_finds_its_own_row_alone(tmp_path_factory, names):
    config = configure(tmp_path_factory.mktemp("lake"))
    write(config, GAPS.name, [{"asset": name} for name in names])
    for where in (f"asset = {text(names[0])}", f"NOT {one_of('asset', names[1:])}"):
        assert rows_where(Lake(config.lake), GAPS, where, ["asset"]) == [{"asset": names[0]}]


@pytest.mark.parametrize("catalog", [None, "spark_catalog"])
def test_a_time_is_found_to_the_microsecond(spark, tmp_path, catalog):
    """Spark cuts a file's greatest time to the millisecond."""
    lake = Lake(configure(tmp_path).lake.model_copy(update={"catalog": catalog}), spark)
    spark.sql("DROP SCHEMA IF EXISTS silver CASCADE")
    spark.sql(f"CREATE SCHEMA silver LOCATION '{tmp_path / 'silver'}'")
    assert rows_where(lake, GAPS, "true") == []
    rows = [{"asset": "a", "end_time": NOON_US + micros} for micros in (1, 998, 999)]
    lake.append(GAPS, pa.Table.from_pylist(rows, GAPS.arrow_schema))
    last = covering([Span("a", NOON_US + 999, NOON_US + 999)], "end_time")
    assert rows_where(lake, GAPS, last, ["asset", "end_time"]) == rows[2:]


def test_rows_that_are_there_already_make_no_commit(spark, tmp_path):
    lake = Lake(configure(tmp_path).lake, spark)

    def commits_after(*ids):
        rows = pa.Table.from_pylist([{"gap_id": name} for name in ids], GAPS.arrow_schema)
        renew(lake, GAPS, rows, "gap_id < 'x'")
        assert sorted(row["gap_id"] for row in rows_where(lake, GAPS, "true")) == sorted(ids)
        return lake.version(GAPS)

    empty, first, again, emptied = (commits_after(*ids) for ids in ("", "ab", "ba", ""))
    assert (empty, again, emptied) == (None, first, first + 1)
