import csv
import gzip
import io
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, date, datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from millpond.core.errors import InputError
from millpond.core.tables import delimited, find_column, is_spark, read_spark, read_table, to_arrow
from tests.support.machine import free_port

CLEAN = "part,day,force,count\n007,2027-01-04,1234.5,3\nNA,2027-01-15,-0.25,\n010,2027-02-01,7,12\n"
EXPECTED = {
    "part": ["007", "NA", "010"],
    "day": [datetime(2027, *day, tzinfo=UTC) for day in ((1, 4), (1, 15), (2, 1))],
    "force": [1234.5, -0.25, 7],
    "count": [3, None, 12],
}
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, **options).to_pydict()

    return read


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "german": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "french": CLEAN.replace(",", ";")
    .replace("1234.5", "1\u202f234,5")
    .replace("-0.25", "-0,25\xa0€"),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes after spaces": CLEAN.replace(",1234.5", ', "1,234.5"'),
    "title": "Press 4, January,,,\n,,,\n" + CLEAN,
    "metadata": "Exported:,2027-03-01\nPlant:,Aachen\n\n" + CLEAN,
    "group names": "Which,,Measured,\n" + CLEAN,
    "units": f"{HEADER}\n,,kN,pcs\n{BODY}",
    "empty rows": CLEAN.replace("\nNA", "\n\n,,,\n   \nNA") + ",,,\n\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "separator after rows only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "short row": CLEAN.replace("-0.25,", "-0.25"),
    "footer": CLEAN + "Total,,1241.25,15\n\nExported by SAP\n",
    "printed list": "".join(
        f"|{line}|\n{'-' * 40}\n"
        for line in (CLEAN + "*,,1241.25,15").replace(",", " |").splitlines()
    ),
    "two exports joined": CLEAN.replace("\nNA", f"\n{HEADER}\nNA"),
    "missing spelled out": CLEAN.replace("-0.25,", "-0.25,#N/A"),
    "american dates": CLEAN.replace("2027-", "")
    .replace("-04", "/4/2027")
    .replace("-15", "/15/2027")
    .replace("02-01", "2/1/2027"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, way):
    assert read(SAVED[way]) == EXPECTED


def test_keys_stay_as_typed(read):
    table = read(
        "serial,code,machine,Lot\n12345678901234567891,12E3,1,1.10\n2,4,2B,1.1\n3,5,3,NA\n",
        text_columns=["lot", "absent"],
    )
    assert table == {
        "serial": ["12345678901234567891", "2", "3"],
        "code": ["12E3", "4", "5"],
        "machine": ["1", "2B", "3"],
        "Lot": ["1.10", "1.1", "NA"],
    }


def test_labels_that_begin_like_numbers_stay_text(read):
    table = read("wait,version\n2 days,1.1\n1 day,1.10\n3 days,1.2.1\n")
    assert table == {"wait": ["2 days", "1 day", "3 days"], "version": ["1.1", "1.10", "1.2.1"]}


def test_a_header_of_periods_and_blank_or_repeated_names_are_kept(read):
    assert list(read(",2026,2027\nA,1,2\nB,3,4\n")) == ["column_1", "2026", "2027"]
    assert list(read("x,x,x_2\n1,2,3\n")) == ["x", "x_3", "x_2"]
    assert list(read('part,"force\n(kN)"\nA,1\n')) == ["part", "force (kN)"]


def test_a_key_that_is_called_total_is_no_footer(read):
    assert read("brand,sold\nTotal,1\nShell,2\nTotal,3\n")["sold"] == [1, 2, 3]


def test_a_first_row_with_missing_values_is_no_row_of_units(read):
    assert read("x,y\nn/a,NA\n1,2\n3,4\n")["x"] == [None, 1, 3]


def test_the_separator_is_told_from_marks_within_cells(read):
    assert read("force, kN;way, mm\n1,5;2,5\n") == {"force, kN": [1.5], "way, mm": [2.5]}
    assert read("id,a|b,count\n1,x|y,2\n") == {"id": [1], "a|b": ["x|y"], "count": [2]}


def test_one_column_with_decimal_commas_is_one_column(read):
    assert read("force\n1,5\n2,25\n") == {"force": [1.5, 2.25]}


def test_another_column_settles_an_ambiguous_one(read):
    assert read("a;b\n1.234;0,5\n2.500;7\n")["a"] == [1234, 2500]
    assert read("a,b\n1.234,1\n2.500,7\n")["a"] == [1.234, 2.5]
    assert read("a,b\n01/02/2027,13/02/2027\n")["a"] == [datetime(2027, 2, 1, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\nx;7\ny;1.234\n", r"line 3, column 'b': '1\.234'.*--decimal"),
        ('a,b\nx,"1,234"\n', "line 2.*--decimal"),
        ("Title\n\na,b,c\nx,01/02/2027,1\n", "line 4, column 'b': '01/02/2027'.*--day-first"),
        ('a,b\n"x\ny",1.5\nz,2.5\nw,about 3\n', "line 5, column 'b': 'about 3' is not a number"),
        ("a,b\nx,2027-01-01\ny,2027-01-02\nz,soon\n", "line 4.*'soon' is not a date"),
        ("a,b\nx,1\ny,1,5\n", "line 3 has 3 cells where the header has 2"),
        ('a,b\n1,"x\n2,y\n3,z\n', "line 2 opens a quote that is not closed"),
        ("a,b\n", "no rows"),
        (" \n", "is empty"),
        ("a,b\n1,°C\n".encode("cp1252"), "not UTF-8.*encoding"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("written", "month"),
    [
        ("FY2027", (2026, 4)),
        ("FY27 Q4", (2027, 1)),
        ("2027 P03", (2026, 6)),
        ("P12 FY27", (2027, 3)),
        ("010.2027", (2027, 1)),
        ("2027001", (2026, 4)),
        ("2027-Q1", (2027, 1)),
    ],
)
def test_fiscal_periods_count_from_the_fiscal_years_start(read, written, month):
    table = read(f"period,sold\n{written},1\n", date_columns=["period"], fiscal_year_start=4)
    assert table["period"] == [datetime(*month, 1, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("odd", "message"), [("Q1 2027", "another length"), ("2027", "another"), ("013.2027", "12 per")]
)
def test_a_period_that_is_no_month_among_months_is_refused(read, odd, message):
    with pytest.raises(InputError, match=f"line 3.*{message}"):
        read(f"period,sold\nJan 2027,1\n{odd},2\nFeb 2027,1\n", date_columns=["period"])


def test_options_settle_what_the_file_does_not(read):
    text = "a;b;c\n01/02/2027;1.234;°C\n".encode("utf-16")
    table = read(text, day_first=True, decimal=",", encoding="utf-16", timezone="Europe/Berlin")
    assert table == {"a": [datetime(2027, 1, 31, 23, tzinfo=UTC)], "b": [1234], "c": ["°C"]}


@given(st.lists(st.text('ab,;"\n é', min_size=1, max_size=6).map("<{}>".format), min_size=1))
def test_quoted_text_survives_wherever_the_blocks_are_cut(tmp_path_factory, notes):
    text = io.StringIO()
    csv.writer(text).writerows([("row", "note"), *enumerate(["plain"] * 70 + notes)])
    path = tmp_path_factory.getbasetemp() / "notes.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", 50)
        assert read_table(path)["note"].to_pylist()[70:] == notes


def test_reading_a_packed_file_imports_no_pandas(tmp_path):
    path = tmp_path / "table.CSV.gz"
    path.write_bytes(gzip.compress(SAVED["german"].encode()))
    program = (
        "import sys; from millpond.core.tables import read_table;"
        f"print(read_table({str(path)!r})['force'].to_pylist(), 'pandas' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert printed.stdout == "[1234.5, -0.25, 7.0] False\n"


def test_a_workbook_reads_like_its_csv(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = "See the next sheet"
    sheet = book.create_sheet("Data")
    sheet["B2"] = "Press 4"
    sheet.append([None, *EXPECTED])
    for part, day, force, count in zip(*EXPECTED.values(), strict=True):
        sheet.append([None, part, day.date(), force, count])
    book.create_sheet("Fine").append(["gap", "note"])
    book["Fine"].append([1.234, "2,5"])
    book.save(path := tmp_path / "book.xlsx")
    assert read_table(path).to_pydict() == EXPECTED
    assert read_table(path, sheet="fine").to_pydict() == {"gap": [1.234], "note": [2.5]}
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        read_table(path, sheet="Date")


def test_a_table_that_goes_on_over_sheets_is_not_cut_to_the_first(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        for year in ("2025", "2026"):
            pd.DataFrame({"year": [year], "sold": 1}).to_excel(book, sheet_name=year, index=False)
    with pytest.raises(InputError, match=r"'2025' and '2026'.*--sheet"):
        read_table(path)


def test_the_accounting_formats_dash_is_zero(read):
    assert read("a,b\nx, $5.00 \ny, $-   \nz, $(2.50)\n")["b"] == [5, 0, -2.5]


def test_a_label_merged_over_rows_belongs_to_each(tmp_path):
    book = openpyxl.Workbook()
    for row in [("division", "sold"), ("Pumps", 1), (None, 2), (None, 3)]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(path := tmp_path / "book.xlsx")
    assert read_table(path)["division"].to_pylist() == ["Pumps", "Pumps", None]


def test_a_database_gives_a_table_or_a_query(tmp_path):
    with closing(sqlite3.connect(tmp_path / "erp.db", autocommit=True)) as database:
        database.execute("CREATE TABLE sales AS SELECT 7 AS Item, '2027-01' AS month, 2.5 AS sold")
    url = f"sqlite:///{tmp_path}/erp.db"
    table = read_table(url, query="sales", text_columns=["item"], date_columns=["MONTH"])
    assert table.to_pylist() == [
        {"Item": "7", "month": datetime(2027, 1, 1, tzinfo=UTC), "sold": 2.5}
    ]
    query = "SELECT sold FROM sales WHERE month LIKE '2027%' AND ':x' <> ''"
    assert read_table(url, query=query).to_pydict() == {"sold": [2.5]}
    with pytest.raises(InputError, match="Did you mean 'sales'"):
        read_table(url, query="sale")


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2"])
def test_a_password_never_reaches_a_message(password):
    with pytest.raises(InputError) as error:
        read_table(f"postgresql+psycopg://me:{password}@127.0.0.1:{free_port()}/erp", query="sales")
    assert "ter2" not in str(error.value)


@pytest.mark.parametrize("name", ["absent.csv", "cut.csv.gz", "cut.parquet", "cut.xlsx", "folder"])
def test_an_unreadable_source_is_named(tmp_path, name):
    if name == "folder":
        (tmp_path / name).mkdir()
    elif name.startswith("cut"):
        (tmp_path / name).write_bytes(gzip.compress(CLEAN.encode())[:40])
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / name)


def test_a_column_is_found_by_its_exact_name_first():
    assert find_column(["Time", "time"], "time") == "time"
    assert find_column(["Part ID"], "part_id") == "Part ID"
    with pytest.raises(InputError, match="Did you mean 'torque'"):
        find_column(["torque", "angle"], "torqe")


def test_pandas_keeps_a_named_index_and_mixed_columns():
    months = pd.period_range("2027-01", periods=2, freq="M", name="month")
    table = to_arrow(pd.DataFrame({"key": [7, "A"], 2027: [1.5, float("nan")]}, months))
    assert table.to_pydict() == {
        "month": [datetime(2027, 1, 1), datetime(2027, 2, 1)],
        "key": ["7", "A"],
        "2027": [1.5, None],
    }
    assert not is_spark(table)


def test_spark_reads_the_same_as_arrow(spark, tmp_path):
    (tmp_path / "a.csv").write_text(SAVED["german"])
    stored = {"a.key": [7, 8], "month": ["Jan 2027", None], "day": [date(2027, 7, 1)] * 2}
    pq.write_table(pa.table(stored), tmp_path / "a.parquet")
    options = {
        "text_columns": ["A.KEY"],
        "date_columns": ["month", "day"],
        "timezone": "Asia/Tokyo",
    }
    for path in (tmp_path / "a.csv", tmp_path / "a.parquet"):
        frame = read_spark(spark, path, **options)
        assert is_spark(frame)
        assert to_arrow(frame).to_pydict() == read_table(path, **options).to_pydict()
