import numpy as np
import pandas as pd
import pytest

from millpond.core.errors import InputError
from tests.support.forecasts import alone, ledger, months, near, run


@pytest.mark.parametrize(
    "frequency", ["D", "W-MON", "W-SUN", "MS", "ME", "QS", "QE", "QS-FEB", "YS", "YE", "YE-MAR"]
)
def test_periods_go_on_in_the_inputs_own_convention(frequency):
    dates = pd.date_range("2000-01-01", periods=23, freq=frequency)
    assert alone(near(5, 20), dates[:20], 3).period.tolist() == dates[20:].tolist()


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (months(20) + pd.Timedelta(days=14), "2027-01-15"),
        (pd.date_range(end="2026-12-31", periods=20, freq="BME"), "2027-01-31"),
        (list(range(2007, 2027)), "2027-01-01"),
        (months(20).strftime("%b %Y"), "2027-01-01"),
        (months(20).strftime("%Y%m").astype(int), "2027-01-01"),
        (months(20).tz_localize("Asia/Tokyo"), "2027-01-01"),
        (months(20).to_period(), "2027-01-01"),
    ],
)
def test_other_ways_to_date_a_period(dates, expected):
    assert alone(near(5, 20), dates, 1).period.astype(str).tolist() == [expected]


@pytest.mark.parametrize(
    ("days", "first", "left_out"),
    [
        (pd.date_range("2024-01-01", "2026-05-31"), "2026-06-01", 0),
        (pd.date_range("2024-01-01", "2026-05-30"), "2026-05-01", 1),
        (pd.bdate_range("2024-01-01", "2026-05-29"), "2026-06-01", 0),  # Ends on a weekend.
        (pd.bdate_range("2024-01-01", "2026-05-12"), "2026-05-01", 1),
        (pd.date_range("2024-01-20", "2026-05-31"), "2026-06-01", 1),
    ],
)
def test_transactions_are_summed_without_unfinished_periods(days, first, left_out):
    result = run(pd.DataFrame({"date": days, "value": 10}), 1, frequency="monthly")
    row = result.to_pandas().iloc[0]
    assert str(row.period.date()) == first
    assert row.forecast == pytest.approx(10 * len(days) / 29, rel=0.1)
    assert sum(note.startswith("Left out") for note in result.notes()) == left_out


def test_an_unfinished_day_of_timestamps_is_left_out():
    hours = pd.date_range("2026-03-01", "2026-04-10 09:00", freq="h")
    rows = alone(np.ones(len(hours)), hours, 1)
    assert (str(rows.period[0].date()), rows.forecast[0]) == ("2026-04-10", pytest.approx(24))


@pytest.mark.parametrize(
    ("frequency", "first", "size"), [("quarterly", "2026-11-01", 3), ("yearly", "2026-02-01", 12)]
)
def test_quarters_and_years_follow_the_fiscal_year(frequency, first, size):
    rows = alone([1] * 95, horizon=1, frequency=frequency, fiscal_year_start=2)
    assert (str(rows.period[0].date()), rows.forecast[0]) == (first, pytest.approx(size))


def test_absent_weekends_are_zero_and_stay_so():
    days = pd.bdate_range(end="2026-12-04", periods=120)
    rows = alone(near(100, 120), days, 14)
    weekend = rows.period.dt.day_of_week >= 5
    assert not rows[weekend].upper.any()
    assert rows[~weekend].forecast.between(95, 105).all()


def test_working_days_move_a_month():
    import holidays

    closed = list(holidays.country_holidays("DE", years=range(2022, 2028)))
    starts = months(61, "2028-01").to_numpy().astype("M8[D]")
    working = np.busday_count(starts[:-1], starts[1:], holidays=closed)
    history = working[:48] * near(10, 48, 0.01)
    plain, helped = (alone(history, horizon=12, country=code).forecast for code in (None, "DE"))
    assert (
        np.abs(helped / working[48:] - 10).mean() < 0.15 < np.abs(plain / working[48:] - 10).mean()
    )


def test_a_daily_forecast_knows_easter():
    import holidays

    closed = holidays.country_holidays("DE", years=range(2025, 2028))
    days = [day for day in pd.bdate_range("2025-01-01", "2027-03-19") if day not in closed]
    rows = alone(near(100, len(days)), days, 14, country="DE").set_index("period").forecast
    assert rows[["2027-03-26", "2027-03-29"]].max() < 1
    assert rows[["2027-03-25", "2027-03-30"]].between(95, 105).all()


@pytest.mark.parametrize(("frequency", "year"), [("D", 365), ("W", 52)])
def test_days_and_weeks_keep_their_yearly_pattern(frequency, year):
    signal = 100 + 30 * np.sin(np.arange(4 * year) * 2 * np.pi / year)
    dates = pd.date_range("2022-01-01", periods=3 * year, freq=frequency)
    rows = alone(signal[: 3 * year] * near(1, 3 * year), dates, year // 2)
    assert np.abs(rows.forecast - signal[3 * year :][: year // 2]).mean() < 4


def test_the_run_counts_zeros_unknowns_and_repeats():
    table = ledger({"a": near(9, 30), "b": near(9, 30)})
    table.loc[3, "value"] = np.nan
    result = run(pd.concat([table.drop([8, 9, 20, 50]), table[:2]]), keys="item")
    assert result.counts == {"zeros": 2, "unknowns": 3, "repeats": 2}
    assert result.notes()[-1].endswith("taken as unknown: 2026-03-01.")


def test_future_rows_with_no_values_are_a_template():
    rows = alone([*near(9, 20), np.nan, np.nan], horizon=1)
    assert str(rows.period[0].date()) == "2026-11-01"


@pytest.mark.parametrize(
    ("dates", "options", "message"),
    [
        ([*months(19), pd.Timestamp("2062-01-01")], {}, "2062-01-01 is 12,815 days"),
        ([*months(19), None], {}, "A row has no 'date'"),
        (months(20), {"frequency": "daily"}, "can't be split"),
        (months(20), {"frequency": "montly"}, "Did you mean 'monthly'"),
        (months(20), {"country": "Atlantis"}, "ISO code"),
        (months(20).tz_localize("Europe/Berlin").tz_convert("UTC"), {}, "--timezone"),
    ],
)
def test_a_calendar_that_would_mislead_is_refused(dates, options, message):
    with pytest.raises(InputError, match=message):
        alone(near(5, 20), dates, **options)
