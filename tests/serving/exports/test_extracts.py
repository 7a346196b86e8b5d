import csv
from datetime import datetime

import openpyxl
import pyarrow.parquet
import pytest

from tests.support.lakes import configure
from tests.support.served import minute, part, tag, write

LABEL = 'O\'Brien "7", left'


@pytest.fixture
def export(tmp_path, millpond):
    config = configure(tmp_path)
    late = part("q", begin_time=minute(22 * 60))  # Midnight on the plant's clock.
    write(config, "silver.parts", [part("p", aid=LABEL), late, part("r", asset="z")])
    write(config, "silver.part_tags", [tag("p", "<script>", "=1+1"), tag("p", "=gap", -2.5, 1)])
    options = ("--config", tmp_path / "millpond.toml", "--out", tmp_path)
    return lambda *arguments: millpond("export", *options, *arguments)


def test_excel_keeps_text_as_text_and_shows_the_plants_clock(tmp_path, export):
    assert "Wrote 3 rows" in export("parts_with_tags", "--format", "xlsx").stdout
    header, first, *_ = openpyxl.load_workbook(tmp_path / "parts_with_tags.xlsx").active.rows
    cells = {name.value: cell.value for name, cell in zip(header, first, strict=True)}
    assert (cells["AID"], cells["<script>"], cells["=gap"]) == (LABEL, "=1+1", -2.5)
    assert cells["TimestampBegin"] == datetime(2026, 6, 1, 2)
    assert all(cell.data_type != "f" for cell in (*header, *first))


def test_csv_disarms_a_formula(tmp_path, export):
    export("parts_with_tags")
    first, *_ = csv.DictReader(
        (tmp_path / "parts_with_tags.csv").read_text("utf-8-sig").splitlines()
    )
    assert (first["AID"], first["<script>"], first["'=gap"]) == (LABEL, "'=1+1", "-2.5")


def test_a_day_and_an_asset_choose_the_rows(tmp_path, export):
    day = ("--from", "2026-06-01", "--to", "2026-06-01")
    export("silver.parts", "parts_with_tags", "--format", "parquet", "--asset", "a/b", *day)
    for name, column in (("silver_parts", "aid"), ("parts_with_tags", "AID")):
        assert pyarrow.parquet.read_table(tmp_path / f"{name}.parquet")[column].to_pylist() == [
            LABEL
        ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Name the tables"),
        (["bronze.messages"], "no silver or gold table"),
        (["silver.parts", "--from", "1.6.2026"], "is not a time"),
        (["silver.parts", "--follow"], "written once"),
        (["silver.signals", "--to", "2026-06-01"], "has no time"),
    ],
)
def test_a_mistake_is_named(export, arguments, words):
    result = export(*arguments)
    assert (result.returncode, words in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["silver.runs"], "has no silver.runs. Check [lake] path"),
        (["silver.parts", "--asset", "a/b/x"], "Did you mean 'a/b/c'?"),
        (["gold.forecasts", "--asset", "a"], "belong to no asset"),
    ],
)
def test_an_empty_extract_says_why(tmp_path, millpond, arguments, words):
    write(config := configure(tmp_path), "silver.parts", [part("p")])
    write(config, "gold.forecasts", [{"name": "revenue"}])
    result = millpond(
        "export", *arguments, "--config", tmp_path / "millpond.toml", "--out", tmp_path
    )
    assert ("Wrote 0 rows" in result.stdout, words in result.stderr) == (True, True)
