"""Working out a run's calendar from the dates in its input."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from millpond.core.errors import InputError
from millpond.forecasting.arrays import Flags, Floats, Integers
from millpond.forecasting.periods import (
    DAILY,
    MONTHLY,
    QUARTERLY,
    WEEKLY,
    YEARLY,
    Calendar,
    Days,
    Frequency,
)

_DAY = np.timedelta64(1, "D")
MAX_PERIODS = 40_000  # A century of days.
MAX_HORIZON = 2_000
# Periods absent from the whole input are missed loads up to this share, and zeros beyond it.
_RARE = 0.1
# A last day may end this much earlier than nearly all others, and still be whole.
_GRACE_SECONDS = 1_800


@dataclass(frozen=True)
class Activity:
    """The input's days in order: the second of each one's last row, which shows whether the last
    day is complete, how many numbers it has, and the sum of their sizes."""

    days: Days
    closing: Integers
    numbers: Floats
    sizes: Floats


def make_calendar(
    activity: Activity,
    horizon: int,
    frequency: Frequency | None = None,
    fiscal_start: int = 1,
    country: str | None = None,
) -> Calendar:
    """Work out the periods from the input's days."""
    days, closing = activity.days, activity.closing
    _refuse_stray_date(days)
    native = _native_frequency(days)
    wanted = frequency or native
    if wanted.per_year > native.per_year and len(days) > 3 and native.months:
        if wanted.days:
            raise InputError(f"The data are {native.name}, and can't be split into {wanted.noun}s.")
        native = wanted
    summed = wanted.per_year < native.per_year
    if wanted.days:
        edges, dates = _lay_out_days(days, wanted, summed, horizon)
    else:
        edges, dates = _lay_out_months(days, wanted, native, fiscal_start, horizon)
    length = len(dates) - horizon
    if length > MAX_PERIODS:
        raise InputError(
            f"The dates run from {days[0]} to {days[-1]}: over {MAX_PERIODS:,} periods."
        )
    off = _days_off(country, edges)
    calendar = Calendar(wanted, edges, dates, length, np.zeros(length, bool), fiscal_start)
    if length > 1 and _unfinished(days, closing, native, edges[length], off):
        note = f"Left out: the unfinished {wanted.noun} from {edges[length - 1]}."
        calendar = calendar.rewound(1).noting(note)
    if calendar.length > 2 and summed and _late_start(days, edges):
        note = f"Left out: the part of a {wanted.noun} before {edges[1]}."
        calendar = replace(
            calendar.noting(note),
            edges=calendar.edges[1:],
            dates=calendar.dates[1:],
            length=calendar.length - 1,
        )
    workdays = None if country is None else _workdays(calendar, off)
    calendar = replace(calendar, workdays=workdays)
    return replace(calendar, missed=_missed(calendar, days))


def _months(days: Days) -> Integers:
    return days.astype("M8[M]").astype(np.int64)


def _first_days(months: Integers) -> Days:
    return months.astype("M8[M]").astype("M8[D]")


def _month_ends(days: Days) -> Flags:
    return np.asarray(_months(days + _DAY) > _months(days))


def _refuse_stray_date(days: Days) -> None:
    """One mistyped year would put years of zeros into every series."""
    gaps = np.diff(days).astype(np.int64)
    for end, day in ((-1, days[-1]), (0, days[0])):
        if len(gaps) >= 6 and gaps[end] > max(400, 5 * np.sort(gaps)[-3]):
            raise InputError(
                f"The date {day} is {gaps[end]:,} days from the nearest other. "
                "Correct it, or remove its rows."
            )


def _native_frequency(days: Days) -> Frequency:
    gaps = np.diff(days).astype(np.int64)
    months = np.unique(_months(days))
    at_edges = (_month_ends(days) | _month_ends(days - _DAY)).all()
    once_a_month = 0 < len(gaps) == len(months) - 1 and gaps.min() >= 25
    if at_edges or once_a_month:
        step = np.gcd.reduce(np.diff(months)) or 1
        return YEARLY if step % 12 == 0 else QUARTERLY if step % 3 == 0 else MONTHLY
    if len(gaps) >= 6 and np.isin(gaps, (28, 35, 42)).all() and np.median(gaps) == 28:
        raise InputError(
            "The dates are four or five weeks apart, as in a 4-4-5 calendar. Name each period "
            "by its month, as in 2027-03 or FY2027 P03."
        )
    return WEEKLY if len(gaps) and not (gaps % 7).any() else DAILY


def _lay_out_days(days: Days, wanted: Frequency, summed: bool, horizon: int) -> tuple[Days, Days]:
    weekday = (days[0].astype(np.int64) + 3) % 7
    first = days[0] - weekday * _DAY if summed else days[0]
    step = wanted.days * _DAY
    dates = first + np.arange((days[-1] - first) // step + horizon + 2) * step
    # A week that is dated from Friday to Sunday is named for its end.
    ends = wanted == WEEKLY and not summed and weekday >= 4
    return dates - 6 * int(ends) * _DAY, dates[:-1]


def _lay_out_months(
    days: Days, wanted: Frequency, native: Frequency, fiscal_start: int, horizon: int
) -> tuple[Days, Days]:
    step, first = wanted.months, int(_months(days)[0])
    day_numbers = (days - _first_days(_months(days))).astype(np.int64)
    late = native.months > 0 and (day_numbers >= 24).mean() > 0.5
    at_end = late and (_month_ends(days).any() or len(set(day_numbers)) > 1)
    if wanted == native:
        last_month = at_end or (first - fiscal_start + 2) % step == 0
        lead = step - 1 if last_month else 0
        day = int(day_numbers[0]) if len(set(day_numbers)) == 1 else 0
    else:
        lead, day = (first - fiscal_start + 1) % step, 0
    count = (int(_months(days)[-1]) - first + lead) // step + 1 + horizon
    starts = first - lead + np.arange(count + 1) * step
    dated = starts[:-1] + (lead if wanted == native else (step - 1) * at_end)
    month_ends = _first_days(dated + 1) - _DAY
    dates = month_ends if at_end else np.minimum(_first_days(dated) + day * _DAY, month_ends)
    return _first_days(starts), dates


def _unfinished(days: Days, closing: Integers, native: Frequency, end: Any, off: Days) -> bool:
    """Do the data stop earlier in their last period than their usual pauses would explain?"""
    if native.months:
        return bool(_months(end[None])[0] - _months(days)[-1] > native.months)
    if native == WEEKLY:
        return bool(days[-1] + 7 * _DAY < end)
    weekdays = np.bincount((days.astype(np.int64) + 3) % 7, minlength=7)
    open_on = (weekdays > weekdays.max() / 4).tolist()
    left = np.busday_count(days[-1] + _DAY, end, open_on, off)
    pauses = np.busday_count(days[:-1] + _DAY, days[1:], open_on, off)
    if left == 0:
        early = closing[-1] < np.quantile(closing[:-1], 0.05) - _GRACE_SECONDS
        return bool(early and days[-1] + _DAY == end)
    # Days that were closed a year ago too, as at the year's end, are not waited for.
    year_ago = _first_days(_months(end[None]) - 12)[0] + (end - _first_days(_months(end[None]))[0])
    then = (days > year_ago - (end - days[-1])) & (days < year_ago)
    closed = days[0] < year_ago - 31 * _DAY and left <= 8 and not then.any()
    return bool(left > np.quantile(pauses, 0.9) and not closed)


def _late_start(days: Days, edges: Days) -> bool:
    """Do the data begin so far into the first period that it would look like a slump?"""
    usual = np.quantile(np.diff(days).astype(np.int64), 0.9)
    late = (days[0] - edges[0]).astype(np.int64)
    return bool(late >= max(usual, (edges[1] - edges[0]).astype(np.int64) / 6))


def _days_off(country: str | None, edges: Days) -> Days:
    """Return the weekends and public holidays of a country, or of a region such as DE-BY."""
    if country is None:
        return np.array([], "M8[D]")
    import holidays

    code, _, region = country.partition("-")
    try:
        national = holidays.country_holidays(code.upper(), subdiv=region.upper() or None)
    except NotImplementedError as error:
        raise InputError(f"{error}. Give an ISO code, such as DE or DE-BY.") from error
    every = np.arange(edges[0], edges[-1])
    return every[[not national.is_working_day(day) for day in every.tolist()]]


def _workdays(calendar: Calendar, off: Days) -> Floats:
    """Return working days over their usual number: the mean, or for a day its weekday's norm."""
    counts = np.busday_count(calendar.edges[:-1], calendar.edges[1:], "1111111", off).astype(float)
    if calendar.frequency != DAILY:
        return np.asarray(counts / counts.mean())
    usual = np.resize(
        [np.median(counts[day::7]) for day in range(min(7, len(counts)))], len(counts)
    )
    return np.where(usual > 0, counts, 1.0)


def _missed(calendar: Calendar, days: Days) -> Flags:
    """Mark the periods without a row that can't be put down to a weekend or a yearly closure."""
    absent = ~np.isin(np.arange(calendar.length), calendar.locate(days))
    usual = np.zeros(calendar.length, bool)
    season, year = calendar.frequency.season, calendar.frequency.per_year
    for cycle in {season, year} - {1}:
        phases = np.arange(calendar.length) % cycle
        times = np.bincount(phases, absent)
        usual |= ((times >= 2) & (times >= np.bincount(phases) / 2))[phases]
    if calendar.frequency == DAILY and calendar.workdays is not None:
        usual |= calendar.workdays[: calendar.length] == 0
    missed = absent & ~usual
    often = missed.sum() > max(1, _RARE * calendar.length)
    # Where weekends are absent, a day without rows is far more often a holiday than a lost load.
    if often or (calendar.frequency == DAILY and usual.mean() > _RARE):
        return np.zeros(calendar.length, bool)
    return missed
