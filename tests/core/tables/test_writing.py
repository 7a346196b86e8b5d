import io
from datetime import UTC, date, datetime

import openpyxl
import pyarrow as pa
import pytest

from millpond.core.errors import InputError
from millpond.core.tables import read_table, write_table, write_workbook

TABLE = pa.table(
    {
        "key": ["007", 'say "a, b"\nthen go', None],
        "time": pa.array([datetime(2027, 1, 4, 10, 15, tzinfo=UTC)] * 3, pa.timestamp("us", "UTC")),
        "value": [0.1 + 0.25, None, -1e-9],
        "count": [1, 2, 3],
    }
)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.parquet", "a.xlsx", "a.delta", "sqlite"])
def test_what_is_written_reads_back_and_replaces_what_was_there(tmp_path, name):
    destination = f"sqlite:///{tmp_path}/a.db" if name == "sqlite" else tmp_path / "out" / name
    write_table(pa.table({"old": [1]}), destination, name="result")
    write_table(TABLE.to_reader(2), destination, name="result")
    found = read_table(destination, query="result", date_columns=["time"])
    assert found.sort_by("count").to_pydict() == TABLE.to_pydict()


def test_csv_is_plain_and_no_text_in_it_is_a_formula():
    texts = pa.array(["=1+1", "@x", "-cmd|x", "-5", "a-b"]).dictionary_encode()
    columns = {
        "=text": texts,
        "number": [-1.5, float("nan"), 2, 3, 4],
        "day": [date(2027, 1, 4)] * 5,
    }
    write_table(pa.table(columns | {"list": [[1, 2], None, [], [], []]}), stream := io.BytesIO())
    assert stream.getvalue().decode().splitlines() == [
        "'=text,number,day,list",
        '\'=1+1,-1.5,2027-01-04,"[1,2]"',
        "'@x,,2027-01-04,",
        "'-cmd|x,2,2027-01-04,[]",
        "-5,3,2027-01-04,[]",
        "a-b,4,2027-01-04,[]",
    ]


def test_a_workbook_keeps_text_and_long_serials_as_text(tmp_path):
    table = pa.table({"text": ["=1+1"], "serial": [1234567890123456789]})
    write_workbook({"a/b": table, "A B": table}, tmp_path / "a.xlsx")
    book = openpyxl.load_workbook(tmp_path / "a.xlsx")
    assert book.sheetnames == ["a b", "A B 2"]
    cells = [(cell.value, cell.data_type) for cell in book["a b"][2]]
    assert cells == [("=1+1", "s"), ("1234567890123456789", "s")]


def test_a_refused_write_leaves_what_was_there(tmp_path):
    (path := tmp_path / "a.xlsx").write_text("mine")
    with pytest.raises(InputError, match="too large for Excel"):
        write_table(pa.table({"a": pa.nulls(1_048_576, pa.int8())}), path)
    with pytest.raises(InputError, match="not a Delta table"):
        write_table(TABLE, tmp_path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "mine")]
