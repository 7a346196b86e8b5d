"""Where the actuals end. A month's figure has the same date whether it is complete or not."""

import numpy as np

from millpond.core.errors import InputError
from millpond.forecasting.arrays import Floats
from millpond.forecasting.dating import Activity
from millpond.forecasting.periods import DAILY, Calendar

# This many numbers that are all zero at once, for the first time, are a template's formulas.
_TEMPLATE_NUMBERS = 5
# A last period with less than this share of the usual amount gets a note.
_DOUBTFUL = 0.7


def close_at(calendar: Calendar, day: np.datetime64) -> Calendar:
    """End the history with the period of this day."""
    length = int(calendar.locate(np.array([day]))[0]) + 1
    if length < 1:
        raise InputError(f"--until is {day}, but the data begin with {calendar.dates[0]}.")
    return _cut(calendar, length, "as asked")


def close_books(calendar: Calendar, activity: Activity, today: np.datetime64) -> Calendar:
    """Leave out periods of zeros that are still to come, and one that is under way."""
    period, length = calendar.locate(activity.days), calendar.length
    inside = (period >= 0) & (period < length)
    sizes, numbers = (
        np.bincount(period[inside], each[inside], length)
        for each in (activity.sizes, activity.numbers)
    )
    booked, now = len(np.trim_zeros(sizes, "b")), calendar.locate(np.array([today]))[0]
    if 0 < booked < length:
        many = sizes[:booked].all() and numbers[booked:].min() >= _TEMPLATE_NUMBERS
        this_year = calendar.frequency.months and length - booked < calendar.frequency.per_year
        if booked - 1 <= now < length - 1 or (many and this_year):
            calendar, length = _cut(calendar, booked, "which has only zeros"), booked
    if length < 2:
        return calendar
    start, end, noun = *calendar.edges[length - 1 : length + 1], calendar.frequency.noun
    share = _share_of_usual(sizes[:length], calendar)
    if now == length - 1 and share < (1 + (today - start) / (end - start)) / 2:
        return calendar.rewound(1).noting(f"Left out: the unfinished {noun} from {start}.")
    if share < _DOUBTFUL and calendar.frequency != DAILY:
        return calendar.noting(
            f"The last {noun} has {share:.0%} of the usual amount. If it is not closed "
            f"yet, add --until {calendar.dates[length - 2]}."
        )
    return calendar


def _share_of_usual(sizes: Floats, calendar: Calendar) -> float:
    """Compare the last period with those just before it or, if less, the one a cycle ago."""
    season = calendar.frequency.season
    usual = min([np.median(sizes[-4:-1]), *sizes[-season - 1 : -season]])
    return float(sizes[-1] / usual) if usual else 1.0


def _cut(calendar: Calendar, length: int, why: str) -> Calendar:
    if length >= calendar.length:
        return calendar
    note = f"Left out: the time from {calendar.edges[length]}, {why}."
    return calendar.rewound(calendar.length - length).noting(note)
