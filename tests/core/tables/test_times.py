from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from millpond.core.errors import InputError
from millpond.core.tables import parse_times, try_times


def times(*cells, **options):
    parsed = parse_times(pa.array(cells), **options).cast(pa.timestamp("us"))
    return [time and time.isoformat(" ").removesuffix(" 00:00:00") for time in parsed.to_pylist()]


@pytest.mark.parametrize(
    ("cell", "utc"),
    [
        ("31.01.2027 14:05", "2027-01-31 14:05:00"),
        ("01.02.2027", "2027-02-01"),
        ("1/31/2027 12:05:09 AM", "2027-01-31 00:05:09"),
        ("31/01/27 2:05 pm", "2027-01-31 14:05:00"),
        ("2027/1/31", "2027-01-31"),
        ("31.01.2027 14:05:09,25", "2027-01-31 14:05:09.250000"),
        ("2027-01-31T14:05:09.1234567Z", "2027-01-31 14:05:09.123456"),
        ("2027-01-31 14:05:09 +0530", "2027-01-31 08:35:09"),
        ("2027-01-31 14:05:09-05:00", "2027-01-31 19:05:09"),
        ("2027-07-31 14:05:09 CEST", "2027-07-31 12:05:09"),
        ("Sun, 31 Jan 2027 14:05:09 GMT", "2027-01-31 14:05:09"),
        ("January 31st, 2027", "2027-01-31"),
        ("3. März 2027", "2027-03-03"),
        ("31-Jan-27", "2027-01-31"),
        ("20270131_140509", "2027-01-31 14:05:09"),
        ("2027-01-31 24:00", "2027-02-01"),
        ("46418.5", "2027-01-31 12:00:00"),
        ("46418,5", "2027-01-31 12:00:00"),
        (46418, "2027-01-31"),
        (20270131, "2027-01-31"),
        (1_700_000_000, "2023-11-14 22:13:20"),
        (1_700_000_000_123, "2023-11-14 22:13:20.123000"),
        (1_700_000_000_123.0, "2023-11-14 22:13:20.123000"),
        (date(2027, 1, 31), "2027-01-31"),
        ("2027-03", "2027-03-01"),
        ("2027M03", "2027-03-01"),
        ("03/2027", "2027-03-01"),
        ("Mar-27", "2027-03-01"),
        ("2027 Mar", "2027-03-01"),
        (202703, "2027-03-01"),
        ("2027 Q3", "2027-07-01"),
        ("Q3/27", "2027-07-01"),
        ("2026-W53", "2026-12-28"),
        ("KW 1/2027", "2027-01-04"),
        (2027, "2027-01-01"),
    ],
)
def test_a_spelling_gives_its_time(cell, utc):
    assert times(cell) == [utc]


@pytest.mark.parametrize(
    "cell", ["2027-02-29", "2027-W53", "2027 Q5", "14:05", "2027-01-31 25:00", "12"]
)
def test_what_is_no_time_is_refused(cell):
    with pytest.raises(InputError, match=f"Row 2: '{cell}' is not a date"):
        times("2027-01-01", cell)


def test_day_and_month_are_told_apart_by_any_row_or_by_the_user():
    assert times("01/02/2027", "13/02/2027") == ["2027-02-01", "2027-02-13"]
    assert times("01/02/2027", "01/13/2027") == ["2027-01-02", "2027-01-13"]
    assert times("01/02/2027", day_first=False) == ["2027-01-02"]
    with pytest.raises(InputError, match=r"'01/02/2027'.*--day-first"):
        times("01/01/2027", "01/02/2027")
    with pytest.raises(InputError, match="'01/14/2027' is not a date with the day first"):
        times("13/01/2027", "01/14/2027")


@pytest.mark.parametrize("minutes", [1, 10, 30, 60])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("day", ["2026-03-28", "2026-10-24"])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/Lisbon"])
def test_local_times_are_right_across_both_clock_changes(minutes, order, day, zone):
    start = datetime.fromisoformat(f"{day} 22:00Z")
    truth = [start + timedelta(minutes=step) for step in range(0, 360, minutes)][::order]
    local = [f"{time.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}" for time in truth]
    found = parse_times(pa.array(local), timezone=zone).to_pylist()
    assert [time.astimezone(UTC) for time in found] == truth


def test_a_skipped_time_and_an_undecidable_one_are_marked():
    cells = ["2026-03-29 02:30", "2026-10-25 01:30", "2026-10-25 02:30", "2026-10-25 03:30"]
    parsed = try_times(pa.array(cells), timezone="Europe/Berlin")
    assert parsed.bad.tolist() == [True, False, True, False]
    assert [reason.split()[0] for reason in parsed.problems] == ["never", "came"]


@given(
    st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2068, 1, 1)), min_size=1, max_size=10),
    st.sampled_from(["%d.%m.%Y %H:%M:%S,%f", "%-d %b %y %-I:%M:%S.%f %p", "%B %-d, %Y %T.%f"]),
)
def test_times_survive_any_pattern(truth, pattern):
    found = parse_times(pa.array([time.strftime(pattern) for time in truth]))
    assert found.cast(pa.timestamp("us")).to_pylist() == truth


@given(st.lists(st.text("0129.-/: TZ+WQ", max_size=20) | st.text(max_size=4), max_size=8))
def test_no_text_crashes_the_parser_and_no_bad_row_has_a_value(cells):
    parsed = try_times(pa.array(cells, pa.string()), timezone="Europe/Berlin")
    assert parsed.values.filter(parsed.bad).null_count == parsed.bad.sum()
