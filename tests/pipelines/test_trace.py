"""Traces of a small gearbox line, whose genealogy is known by arithmetic."""

import csv
import io
import subprocess
import sys

import pytest
from deltalake import write_deltalake

from millpond.core.errors import InputError
from millpond.pipelines import trace
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.tables.parts import STATION_COUNTS
from millpond.simulation.messages import CARRIERS, label, line_messages
from tests.support.genealogy import MemoryLake, at, linked, made, tagged, uid
from tests.support.lakes import configure


def stored(folder, lake):
    config = configure(folder)
    reader = LakeReader(config.lake)
    for table, rows in lake.tables.items():
        write_deltalake(reader.storage.table_url(table), rows)
    return reader


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("line")


@pytest.fixture(scope="module")
def reader(folder):
    lake = MemoryLake().refine(list(zip(*line_messages(0, 700).to_pydict().values(), strict=True)))
    lake.store(STATION_COUNTS, [{"asset": "acme/aachen/cast1"}])
    return stored(folder, lake)


@pytest.fixture
def command(millpond, folder, reader):
    return lambda *arguments: millpond("trace", *arguments, "--config", folder / "millpond.toml")


def gearboxes(numbers):
    return [label("G", number) for number in numbers]


def test_backward_finds_each_ancestor_through_a_reused_carrier(reader):
    found = trace.backward(reader, label("G", 512))
    depths = sorted(zip(*found.parts.select(["depth", "aid"]).to_pydict().values(), strict=True))
    series = [(0, "G", 512), (1, "G", 512), (2, "C", 112), (2, "S", 0), (3, "H", 512), (4, "I", 1)]
    assert depths == [(depth, label(*name)) for depth, *name in series]
    assert (len(found.tags), len(found.links), found.notes) == (7, 5, ())


def test_a_reused_label_means_its_latest_part_or_that_of_a_time(reader):
    def housing(**when):
        found = trace.backward(reader, label("C", 7), **when)
        return found.parts["aid"][1].as_py(), len(found.notes)

    assert housing() == (label("H", 7 + 3 * CARRIERS), 1)
    assert housing(at=at(300)) == (label("H", 7 + CARRIERS), 0)


def test_the_recall_list_of_a_lot_is_exact(reader):
    found = trace.forward(reader, label("I", 1))
    assert found.finished["aid"].to_pylist() == gearboxes(range(500, 700))
    assert set(found.finished["asset"].to_pylist()) == {"acme/aachen/eol"}


def test_a_machine_and_a_span_take_the_parts_that_overlap_it(reader):
    found = trace.forward_from_machine(reader, "acme/aachen/cast1", at(10.5), at(16))
    assert found.finished["aid"].to_pylist() == gearboxes([10, 12, 14, 16])
    assert not len(trace.forward_from_machine(reader, "acme/aachen/cast1", at(9000)).finished)


def test_a_part_id_or_uid_names_one_use_of_a_carrier(reader):
    state = uid("mill", label("C", 7), 60 + 207)
    for name in (state, f"{label('C', 7)}#{state}"):
        assert trace.forward(reader, name).finished["aid"].to_pylist() == gearboxes([207])
    assert len(trace.forward(reader, label("C", 7)).finished) == 4


def test_a_recall_list_says_when_a_lost_message_may_hide_a_product():
    lake = MemoryLake().refine([made("storage", "L", 0), linked("press", "P1", "L", 5)])
    found = trace.forward(lake, "L")
    assert not len(found.finished)
    assert "such as P1" in found.notes[0]
    with pytest.raises(InputError, match=r"silver\.pending"):
        trace.backward(lake, "P1")


def test_a_serial_number_is_followed_between_stations_that_send_no_link():
    lot = [made("storage", "L", 0), made("cast", "H", 10), linked("cast", "H", "L", 10)]
    housing = [made("mill", "H", 1000), made("wash", "H", 2000), made("mill", "H", 3000)]
    pump = [made("assembly", "P", 4000), linked("assembly", "P", "H", 4000), made("eol", "P", 5000)]
    lake = MemoryLake().refine([*lot, *housing, *pump])
    assert trace.forward(lake, "L").finished["uid"].to_pylist() == [uid("eol", "P", 5000)]
    assert trace.backward(lake, "P").parts["aid"].to_pylist() == list("PPHHHHL")


@pytest.mark.parametrize(
    "sign_of_reuse",
    [
        [made("assembly", "P", 500), linked("assembly", "P", "C", 500)],
        [made("test", "C", 500), linked("test", "C", "C", 500)],
        [made("press1", "C", 9000)],
    ],
)
def test_a_carrier_on_parallel_machines_is_not_taken_for_a_serial_number(sign_of_reuse):
    first = [made("storage", "L", 0), made("press1", "C", 10), linked("press1", "C", "L", 10)]
    lake = MemoryLake().refine([*first, made("press2", "C", 1000), *sign_of_reuse])
    assert "acme/aachen/press2" not in trace.forward(lake, "L").parts["asset"].to_pylist()


def test_the_tree_shows_every_tag_and_keeps_text_as_text(millpond, tmp_path):
    messages = [
        *(made("storage", "L'1", 0, product="seal"), tagged("storage", "L'1", 0, "by", "a\x1b[2J")),
        *(made("press", "P", 60), linked("press", "P", "L'1", 60), linked("press", "P", "X", 60)),
        *(made("test", "P", 120, scrap=True), linked("test", "P", "P", 120)),
        tagged("test", "P", 121, "leak", 3),
    ]
    stored(tmp_path, MemoryLake().refine(messages))
    assert millpond("trace", "P", "--config", tmp_path / "millpond.toml").stdout.splitlines() == [
        "P  gearbox  acme/aachen/test  2026-05-28 22:28:40 CEST  SCRAP",
        "│   leak = 3",
        "└── P  gearbox  acme/aachen/press  2026-05-28 22:27:40 CEST",
        "    │   waits for its parent X",
        "    └── L'1  seal  acme/aachen/storage  2026-05-28 22:26:40 CEST",
        "            by = a\\x1b[2J",
    ]
    recall = millpond("trace", "L'1", "--forward", "--config", tmp_path / "millpond.toml")
    assert recall.stdout.splitlines()[1].startswith("P,gearbox,acme/aachen/test,")


def test_the_command_reads_times_in_the_lakes_zone_and_pipes_csv(command):
    span = "--from", "2026-05-28T22:26:50", "--to", "2026-05-28T20:26:53Z"
    piped = command("--machine", "acme/aachen/cast1", *span).stdout
    assert [row["aid"] for row in csv.DictReader(io.StringIO(piped))] == gearboxes([10, 12])


def test_a_backward_trace_as_a_file_has_a_row_a_tag(command, tmp_path):
    assert command(label("G", 1), "--out", tmp_path / "g.csv").returncode == 0
    with (tmp_path / "g.csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == 7 + 2  # The two lots have no tags.


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nothing"], "No part has the label"),
        ([], "Give one of"),
        (["--machine", "cast1"], "Did you mean 'acme/aachen/cast1'"),
        (["--finding", "abc"], "no finding 'abc'"),
        (["A", "--from", "2026-01-01"], "go with --forward"),
        (["A", "--forward", "--to", "yesterday"], "2027-01-04"),
        (["A", "--forward", "--from", "2026-02-01", "--to", "2026-01-01"], "ends before"),
        ([label("G", 1), "--at", "2020-01-01"], "No part bore"),
    ],
)
def test_a_mistake_names_its_cause(command, arguments, words):
    result = command(*arguments)
    assert result.returncode == 2
    assert words in result.stderr


def test_a_trace_needs_neither_spark_nor_pandas(folder, reader):
    script = f"""
import sys
from millpond.cli.main import main
main(["trace", "{label("G", 1)}"])
main(["trace", "{label("I", 1)}", "--forward"])
sys.exit(" ".join({{"pyspark", "pandas"}} & set(sys.modules)) or 0)"""
    result = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True)
    assert result.returncode == 0, result.stderr
