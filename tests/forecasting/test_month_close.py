"""Ledgers and workbooks as a controller has them at month close."""

import numpy as np
import pandas as pd
import pytest

from millpond import forecasting
from millpond.core.errors import InputError
from tests.support.forecasts import alone, ledger, months, near, run

NAMES = ["Pumps/a", "Pumps/b", "Pumps/c", "Valves/d", "Valves/e", "Drives/f", "Drives/g"]
BOOK = ledger(
    {name: near(900 + 70 * n, 30, seed=n) for n, name in enumerate(NAMES)}, "division/product"
)
TREE = {"hierarchy": "division/product"}
SUBTOTALS = BOOK.groupby(["division", "date"], as_index=False).value.sum().round({"value": 0})
WIDE = BOOK.pivot(index=["division", "product"], columns="date", values="value")
WIDE = WIDE.rename(columns=lambda day: f"{day:%b %Y}").reset_index()
THIS_MONTH = pd.Timestamp(np.datetime64("today", "M"))


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (SUBTOTALS, TREE),
        (SUBTOTALS[SUBTOTALS.division == "Pumps"], TREE),
        (SUBTOTALS[SUBTOTALS.division == "Pumps"].assign(product="Zwischensumme"), TREE),
        (SUBTOTALS.assign(division=SUBTOTALS.division + " Total"), TREE),
        (SUBTOTALS.assign(product="Total " + SUBTOTALS.division), TREE),
        (SUBTOTALS.assign(product="Result"), {"hierarchy": "division"}),
        (SUBTOTALS.assign(product="Total"), {}),
    ],
)
def test_subtotal_rows_never_count_twice(rows, options):
    with pytest.raises(InputError, match="count twice"):
        run(pd.concat([BOOK, rows]), **options)


@pytest.mark.parametrize("label", [None, "Total Care", "Total"])
def test_a_product_that_only_looks_like_a_subtotal_is_kept(label):
    rows = run(BOOK.replace({"product": {"c": label}}), 1, **TREE).to_pandas()
    assert rows.forecast[0] == pytest.approx(BOOK.value.sum() / 30, rel=0.03)


def test_a_key_written_once_above_its_rows_is_refused():
    outline = WIDE.assign(division=WIDE.division.mask(WIDE.division.duplicated()))
    with pytest.raises(InputError, match="Each division is written once"):
        forecasting.forecast(outline, horizon=3, **TREE)


def test_a_key_written_once_above_its_periods_is_refused():
    with pytest.raises(InputError, match="Each product is written once"):
        run(BOOK.assign(product=BOOK["product"].mask(BOOK["product"].duplicated())), keys="product")


def test_products_that_are_all_dead_for_a_year_are_no_template():
    table = BOOK.assign(value=BOOK.value.where(BOOK.date < "2026", 0))
    assert not run(table, **TREE).to_pandas().forecast.any()


def test_a_company_spelled_two_ways_is_refused_but_companies_may_differ():
    with pytest.raises(InputError, match="'PUMPS' is also written 'Pumps'"):
        run(ledger({"Pumps/a": [1, 2], "PUMPS/b": [3, 4]}, "firm/item"), by="firm", keys="item")
    result = run(ledger({"A/x": [1, 2], "B/X": [3, 4]}, "firm/item"), 1, by="firm", keys="item")
    assert result.table["item"].to_pylist() == ["x", "X"]


def test_columns_of_quarters_and_years_among_months_are_ignored():
    subtotals = WIDE.assign(**{"2024": 9e4, "Q3 2024": 3e4, "FY 2025": 9e4, "Q1 2026": 3e4})
    ours, clean = (forecasting.forecast(each, horizon=3, **TREE) for each in (subtotals, WIDE))
    assert ours.table == clean.table


def test_a_second_block_of_periods_is_refused():
    with pytest.raises(InputError, match="two columns for 'Jul 2024'"):
        forecasting.forecast(pd.concat([WIDE, WIDE.iloc[:, 2:]], axis=1), horizon=3, **TREE)


def test_the_dates_of_a_4_4_5_calendar_are_refused():
    ends = pd.Timestamp("2024-01-06") + pd.to_timedelta(np.cumsum([28, 28, 35] * 8), "D")
    with pytest.raises(InputError, match="4-4-5"):
        alone(near(5, 24), ends)


@pytest.mark.parametrize("rest", [[40], [0, 0, 0], [40, 0, 0]])
def test_the_month_under_way_and_zeros_to_come_are_left_out(rest):
    dates = pd.date_range(THIS_MONTH - pd.DateOffset(months=24), periods=24 + len(rest), freq="MS")
    rows = alone([*near(100, 24), *rest], dates)
    assert rows.period[0] == THIS_MONTH
    assert rows.forecast.between(94, 106).all()


def test_an_old_template_of_zeros_is_left_out():
    table = BOOK.assign(value=BOOK.value.where(BOOK.date < "2026-10", 0))
    assert run(table, **TREE).table == run(BOOK[BOOK.date < "2026-10"], **TREE).table


def test_a_month_that_is_half_booked_is_pointed_out_and_until_leaves_it_out():
    table = pd.DataFrame({"date": months(25, "2025-12"), "value": [*near(100, 24), 50]})
    assert run(table).notes()[-1].endswith("add --until 2025-11-01.")
    assert run(table, until="Nov 2025").table == run(table[:-1]).table


def test_actuals_are_not_added_to_the_budget():
    table = pd.concat([BOOK.assign(version="Actual"), BOOK.assign(version="Budget 2027")])
    with pytest.raises(InputError, match="'Actual' and of 'Budget 2027'"):
        run(table, **TREE)
    assert len(run(table, 1, by="version").table) == 2


@pytest.mark.parametrize(
    ("name", "numbers", "following"),
    [
        ("month", [1, 2, 3], "2025-04-01"),
        ("month", ["Jan", "Feb", "Mär"], "2025-04-01"),
        ("Posting period", ["001", "002", "003"], "2024-07-01"),
        ("Quarter", [1, 2, 3], "2025-10-01"),
        ("KW", [1, 2, 3], "2025-01-20"),
    ],
)
def test_the_time_may_be_split_over_two_columns(name, numbers, following):
    table = pd.DataFrame({"Year": 2025, name: numbers, "value": 5})
    result = run(table, 1, time=f"year,{name}", fiscal_year_start=4)
    assert str(result.table["period"][0]) == following
