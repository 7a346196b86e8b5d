"""Spark gives what the same functions give in process."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from millpond import rca
from millpond.core.errors import InputError
from millpond.core.tables import read_table
from millpond.rca import analysis, screening
from millpond.rca.data.spark.groups import chunks
from millpond.simulation.line import simulate_line
from tests.support.machine import public_data
from tests.support.parts_tables import as_long, visit, visits, wide_columns


def both(spark, table, *arguments, **options):
    frame = spark.createDataFrame(table)
    return [rca.analyze(each, *arguments, **options) for each in (table, frame)]


def test_sampled_visits_with_genealogy_agree(spark, monkeypatch):
    monkeypatch.setattr(analysis, "SAMPLE_PARTS", 4000)
    monkeypatch.setattr(screening, "BUDGET", 60_000)
    line = simulate_line(5000, extra_sensors=0)
    local, distributed = both(spark, line.visits, line.target, line.fail)

    assert "winding.wire_tension" in [each.feature for each in local.reported]
    assert distributed.table() == local.table()
    assert distributed.reported[0].affected == local.reported[0].affected


def test_long_rows_agree(spark):
    table = as_long(wide_columns(800, noise=1))
    table = table.set_column(2, "time", table["time"].cast(pa.string()))
    local, distributed = both(spark, table, "eol.result", timezone="Europe/Berlin")
    assert local.reported[0].feature == "press.force"
    assert distributed.table() == local.table()
    assert distributed.reported[0].affected == local.reported[0].affected


@pytest.mark.parametrize(
    ("name", "target"), [("screw_runs.csv.gz", "workpiece_result"), ("secom.csv.gz", "result")]
)
def test_public_wide_tables_agree(spark, name, target):
    local, distributed = both(spark, read_table(public_data(name)), target)
    assert distributed.table() == local.table()


def test_a_wide_table_with_no_id_agrees_and_duplicates_are_refused(spark):
    table = pa.table(wide_columns(800)).drop_columns("part_id")
    local, distributed = both(spark, table, "eol.result")
    assert distributed.table() == local.table()
    with pytest.raises(InputError, match="duplicate part ids"):
        rca.analyze(spark.createDataFrame(table), "eol.result", part_id="press.machine")


def test_the_stages_agree(spark):
    table = visits(
        visit("R1", "wind", 0, parents=["WIRE-7"], tension=11, turns=80),
        visit("P1", "eol", 3, {"result": "NOK"}, parents=["R1"]),
        visit("P1", "repair", 4, minutes=9),
        visit("P2", "eol", 5, {"result": "OK"}),
    )
    frame = spark.createDataFrame(table)
    size = [rca.extractor(lambda graph: {"size": 1 / (len(graph) - 1)})]
    wound = [
        rca.extractor(reads=["tension"])(lambda graph: graph.nodes["R1", "wind", 1]["numbers"])
    ]

    assert [list(each.edges) for each in rca.part_graphs(frame)] == [
        list(each.edges) for each in rca.part_graphs(table)
    ]
    for stage in (
        lambda each: rca.extract_features(each, size),
        lambda each: rca.extract_features(each, wound, built_in=False),
        lambda each: rca.feature_matrix(each, "eol.result", extractors=size),
    ):
        assert stage(frame).toArrow().to_pylist() == stage(table).to_pylist()


def test_a_lot_that_many_tasks_need_counts_once_in_each_part(spark):
    rows = [visit("MELT", "furnace", 0, heat=700), visit("MELT", "furnace", 1, heat=710)]
    for n in range(1100):
        numbers = [{}, {"": 1.0}, {"a": n, "b": None}, {"b": -n, "a": 0.5}][n % 4]
        rows.append(visit(f"P{n}", "eol", 2 + n, {"result": "OK"}, ["MELT"], **numbers))
    table = visits(*rows)
    found = rca.feature_matrix(spark.createDataFrame(table), "eol.result").toArrow()

    assert found["furnace.rework_count"].to_pylist() == [1] * 1100
    assert found.to_pylist() == rca.feature_matrix(table, "eol.result").to_pylist()


@given(st.lists(st.integers(0, 20), max_size=60), st.integers(1, 9), st.integers(1, 200))
def test_chunks_keep_every_row_and_split_no_part(parts, rows_a_batch, most_bytes):
    table = pa.table({"part": pa.array(sorted(parts), pa.int64())})
    batches = [each for each in table.to_batches(rows_a_batch) if len(each)]
    found = [each["part"].to_pylist() for each in chunks(batches, "part", most_bytes)]

    assert [part for chunk in found for part in chunk] == sorted(parts)
    assert sum(len(set(chunk)) for chunk in found) == len(set(parts))
    for chunk in found:
        assert len(chunk) - chunk.count(chunk[-1]) <= most_bytes / 8 + rows_a_batch
