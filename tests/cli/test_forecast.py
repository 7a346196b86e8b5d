import json
import shutil
import sqlite3

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from millpond.forecasting import workbook
from tests.support.forecasts import ledger, near
from tests.support.machine import ROOT, missing_server

TABLE = ledger(
    {"A/x": near(1500, 30), "A/y": near(40, 30, seed=1), "B/x": near(7, 30, seed=2)}, "firm/item"
).round({"value": 2})
OPTIONS = ["--time", "date", "--value", "value", "--hierarchy", "firm/item", "--horizon", 3]


@pytest.fixture
def forecast(millpond, tmp_path):
    """Run the command on a source, or on TABLE as a clean CSV, and return what it printed."""
    TABLE.to_csv(tmp_path / "clean.csv", index=False)

    def run(*options, source=tmp_path / "clean.csv", status=0):
        done = millpond("forecast", source, *OPTIONS, "--out", tmp_path / "out", *options)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


def written(tmp_path):
    return pd.read_csv(tmp_path / "out" / "forecast.csv")


def german(path):
    rows = TABLE.rename(columns={"date": "Date", "value": "VALUE"}).to_csv(
        index=False, sep=";", decimal=",", date_format="%d.%m.%Y"
    )
    path.write_text(f"\ufeffUmsatz je Monat\r\n\r\n{rows}\r\n;;;\r\n")


def wide(path):
    table = TABLE.pivot(index=["firm", "item"], columns="date", values="value")
    table.rename(columns=lambda day: f"{day:%b-%y}").to_csv(path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("german.csv", german),
        ("wide.csv", wide),
        ("shuffled.csv.gz", lambda path: TABLE.sample(frac=1, random_state=0).to_csv(path)),
        ("book.xlsx", lambda path: TABLE.to_excel(path, index=False, startrow=2)),
        ("typed.parquet", lambda path: TABLE.astype({"firm": "category"}).to_parquet(path)),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_forecast(forecast, tmp_path, name, save):
    forecast()
    clean = written(tmp_path)
    save(tmp_path / name)
    forecast(source=tmp_path / name)
    pd.testing.assert_frame_equal(written(tmp_path), clean)


def test_dates_that_read_two_ways_need_an_option(forecast, tmp_path):
    TABLE.to_csv(source := tmp_path / "us.csv", index=False, date_format="%m/%d/%Y")
    assert "--month-first" in forecast(source=source, status=2)
    forecast("--month-first", source=source)
    assert written(tmp_path).period[0] == "2027-01-01"


def test_a_database_is_read_and_written(forecast, tmp_path):
    url = f"sqlite:///{tmp_path}/plan.db"
    TABLE.to_sql("sales", url, index=False)
    forecast("--query", "sales", "--to", url, "--format", "delta", source=url)
    database = sqlite3.connect(tmp_path / "plan.db")
    assert database.execute("SELECT count(*) FROM value_forecast").fetchone() == (18,)
    database.close()
    assert len(pa.table(DeltaTable(tmp_path / "out" / "forecast.delta").scan())) == 18


def test_the_workbook_has_fiscal_years_from_actuals_and_forecasts(forecast, tmp_path):
    forecast("--format", "xlsx", "--fiscal-year-start", 4, "--backtest")
    sheets = pd.read_excel(tmp_path / "out" / "forecast.xlsx", None, engine="calamine")
    assert list(sheets) == ["Forecast", "By period", "Fiscal years", "Backtest", "Notes"]
    expected = TABLE[TABLE.date >= "2026-04"].value.sum() + sheets["Forecast"].forecast[:3].sum()
    assert sheets["Fiscal years"]["FY 2026/27 (9 actual + 3 forecast)"][0] == pytest.approx(
        expected
    )


def test_too_many_rows_for_excel_are_refused(forecast, monkeypatch):
    monkeypatch.setattr(workbook, "EXCEL_ROWS", 18)
    assert "has 18 rows" in forecast("--format", "xlsx", status=2)


def test_overrides_and_a_users_model_come_from_files(forecast, tmp_path):
    (tmp_path / "pins.csv").write_text("firm;period;forecast;note\nB;Feb 2027;12,5;tender\n")
    model = f"{ROOT}/examples/forecast_model.py:holt_winters"
    forecast("--overrides", tmp_path / "pins.csv", "--model", model)
    rows = written(tmp_path)
    assert set(rows.model) == {"holt_winters"}
    assert rows[rows.status == "pinned"].forecast.iloc[1] == pytest.approx(12.5)


def test_the_source_is_never_overwritten(forecast, tmp_path):
    (tmp_path / "out").mkdir()
    shutil.copy(tmp_path / "clean.csv", source := tmp_path / "out" / "forecast.csv")
    assert "would be overwritten" in forecast(source=source, status=2)
    assert "would be overwritten" in forecast("--overrides", source, status=2)


def test_the_report_draws_offline_and_keeps_text_as_text(forecast, tmp_path):
    from playwright.sync_api import sync_playwright

    hostile = "<img src=x onerror=alert(1)>"
    TABLE.replace({"firm": {"B": hostile}}).to_csv(source := tmp_path / "odd.csv", index=False)
    forecast("--backtest", source=source)
    chromium = shutil.which("chromium") or missing_server("chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "out" / "report.html").as_uri())
        page.wait_for_selector(".chart .main-svg")
        figure = json.loads(page.locator(".chart").first.get_attribute("data-figure"))
        assert page.locator(".js-plotly-plot").count() == 3
        assert hostile in page.inner_text("main")
    assert len(requests) == 1
    assert figure["data"][3]["y"] == pytest.approx(written(tmp_path).forecast[:3].tolist())
