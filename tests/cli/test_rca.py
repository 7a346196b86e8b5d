import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from millpond.cli import rca as command
from millpond.core.tables import write_table
from tests.support.browser import chromium
from tests.support.machine import ROOT
from tests.support.parts_tables import as_long, as_visits, wide_columns

COLUMNS = (
    "rank verdict feature station rule parts "
    "fail_rate_in fail_rate_out excess_failures p_value twins"
)


@pytest.fixture
def run(millpond, tmp_path):
    def run(source, *options):
        return millpond(
            "rca", source, "--target", "eol.result", "--out", tmp_path / "out", *options
        )

    return run


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def saved(folder, name, table):
    write_table(pa.table(table), folder / name)
    return folder / name


@pytest.mark.parametrize(
    ("name", "shape"),
    [("a.csv", pa.table), ("a.xlsx", pa.table), ("a.csv.gz", as_long), ("a.delta", as_visits)],
)
def test_a_file_gives_causes_affected_parts_and_a_report(run, tmp_path, name, shape):
    done = run(saved(tmp_path, name, shape(wide_columns())))
    first, *leads = rows(tmp_path / "out" / "causes.csv")

    assert "'NOK' is the rarer value" in done.stdout
    assert list(first)[:11] == COLUMNS.split()
    assert (first["rank"], first["verdict"], first["feature"]) == ("1", "supported", "press.force")
    assert {each["verdict"] for each in leads} == {"lead"}
    assert len(rows(tmp_path / "out" / "affected_1.csv")) == int(first["parts"])
    assert first["rule"] in (tmp_path / "out" / "report.html").read_text()


def test_a_german_export_gives_the_same_causes(run, tmp_path):
    frame = pd.DataFrame(wide_columns())
    frame.to_csv(tmp_path / "clean.csv", index=False)
    frame.to_csv(
        tmp_path / "de.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"
    )
    assert run(tmp_path / "de.csv").stdout == run(tmp_path / "clean.csv").stdout != ""


@pytest.mark.parametrize("options", [[], ["--time", "hour"]])
def test_a_date_and_a_time_of_day_in_two_columns_are_one_time(run, tmp_path, options):
    frame = pd.DataFrame(wide_columns())[::-1]
    frame.to_csv(tmp_path / "one.csv", index=False)
    frame.insert(2, "hour", frame["time"].dt.strftime("%H:%M"))
    frame.to_csv(tmp_path / "two.csv", index=False, date_format="%Y-%m-%d")
    affected = []
    for name, more in (("one.csv", []), ("two.csv", options)):
        assert run(tmp_path / name, "--timezone", "Asia/Kolkata", *more).returncode == 0
        affected.append(rows(tmp_path / "out" / "affected_1.csv"))
    assert affected[0] == affected[1]


def test_a_dot_or_a_comma_in_a_plain_name_is_part_of_it(run, tmp_path):
    names = {"press.force": "Force max. (kN)", "press.machine": "Press, left or right"}
    source = saved(tmp_path, "a.csv", pa.table(wide_columns()).rename_columns(names))
    assert run(source, "--ignore", "oven,Press, left or right").returncode == 0
    first, *leads = rows(tmp_path / "out" / "causes.csv")
    assert (first["feature"], first["station"]) == ("Force max. (kN)", "")
    assert {each["feature"] for each in leads} <= {"shift"}


def test_a_small_file_that_unpacks_to_too_much_counts_as_large(tmp_path, monkeypatch):
    source = saved(tmp_path, "a.parquet", as_visits(wide_columns(100, noise=50)))
    assert not command._is_large(source)
    monkeypatch.setattr(command, "LOCAL_TEXTS", 100 * 50)
    assert command._is_large(source)


def test_an_earlier_runs_list_of_parts_is_removed(run, tmp_path):
    source = saved(tmp_path, "a.csv", wide_columns())
    run(source)
    assert "No cause was found" in run(source, "--ignore", "press.force").stdout
    assert not (tmp_path / "out" / "affected_1.csv").exists()


def test_each_product_gets_a_folder_inside_the_output(run, tmp_path):
    columns = wide_columns() | {"product": np.tile(["../a", "b"], 1000)}
    run(saved(tmp_path, "a.csv", columns), "--by-product")
    found = sorted(each.parent.name for each in (tmp_path / "out").glob("*/report.html"))
    assert found == ["eol.result-.._a", "eol.result-b"]


def test_a_file_of_extractors_adds_candidates(run, tmp_path):
    source = saved(tmp_path, "a.parquet", as_visits(wide_columns(600)))
    (tmp_path / "x.py").write_text("from millpond import rca\n@rca.extractor\ndef broken(g): 1/0")
    done = run(source, "--extractors", tmp_path / "x.py")
    assert (done.returncode, "broken failed on 600 parts" in done.stdout) == (0, True)
    assert run(source, "--extractors", ROOT / "examples" / "rca_extractors.py").returncode == 0


def test_a_folder_with_no_time_asks_for_one(run, tmp_path):
    (tmp_path / "parts").mkdir()
    saved(tmp_path, "parts/a.parquet", pa.table(wide_columns()).drop_columns("time"))
    done = run(tmp_path / "parts")
    assert (done.returncode, "--time" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", [], "is empty"),
        ("a,eol.result\n", [], "no rows"),
        ("a,result\n1,OK\n", [], "Did you mean 'result'"),
        ("day,eol.result\n01/02/2027,OK\n02/03/2027,NOK\n", [], "--day-first"),
        ("Serial No.,eol.result\n1,NOK\n1,OK\n", [], "duplicate part ids"),
        ("part,step,parameter,value\n1,eol,result,OK\n", [], "If each row is one measurement"),
        ("part,station,time,name,value\n1,eol,1,result,OK\n", [], "Name it with --part-id"),
        ("a,eol.result\n1,OK\n", ["--timezone", "Mars"], "no time zone"),
        ("a,eol.result\n1,OK\n", ["--config", "x.toml"], "not both"),
    ],
)
def test_a_mistake_gives_status_2_and_its_cause(run, tmp_path, text, options, message):
    (tmp_path / "a.csv").write_text(text)
    done = run(tmp_path / "a.csv", *options)
    assert done.returncode == 2
    assert message in done.stderr


def test_the_spark_engine_writes_the_same_causes(spark, run, tmp_path):
    source = saved(tmp_path, "a.parquet", wide_columns(800))
    assert run(source, "--engine", "spark").stdout == run(source, "--engine", "local").stdout != ""


def test_the_report_draws_offline_and_shows_names_as_text(run, tmp_path):
    columns, name = wide_columns(), "<img src=x onerror=alert(1)>.force"
    run(saved(tmp_path, "a.csv", {name: columns.pop("press.force"), **columns}))
    events = []
    with chromium() as browser:
        page = browser.new_page()
        page.on("pageerror", events.append)
        page.on("request", lambda request: events.append(request.url))
        page.goto(address := (tmp_path / "out" / "report.html").as_uri())
        page.wait_for_function("document.querySelectorAll('.chart .plot-container').length == 4")

        assert name in page.inner_text(".answer")
        assert "finding 1" in page.inner_text(".stop.suspect")
        assert (events, page.locator("img").count()) == ([address], 0)
