"""The calendar of a run: how long a period is, how it is dated, and which ones have data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from millpond.core.errors import InputError, suggest
from millpond.forecasting.arrays import Flags, Floats, Integers

type Days = NDArray[np.datetime64[Any]]


@dataclass(frozen=True)
class Frequency:
    """A period lasts so many `days`, or so many `months`. `season` is the cycle that models see."""

    name: str
    noun: str
    season: int
    per_year: int
    days: int = 0
    months: int = 0


DAILY = Frequency("daily", "day", 7, 365, days=1)
WEEKLY = Frequency("weekly", "week", 52, 52, days=7)
MONTHLY = Frequency("monthly", "month", 12, 12, months=1)
QUARTERLY = Frequency("quarterly", "quarter", 4, 4, months=3)
YEARLY = Frequency("yearly", "year", 1, 1, months=12)
FREQUENCIES = (DAILY, WEEKLY, MONTHLY, QUARTERLY, YEARLY)


@dataclass(frozen=True)
class Calendar:
    """`length` periods of history, then the horizon. Period i is from edges[i] to edges[i + 1].

    `missed` marks history that no series has a row for, and that counts as unknown. `workdays` is
    each period's working days as a share of the usual number, where a country was named. `notes`
    tell the user what was left out.
    """

    frequency: Frequency
    edges: Days
    dates: Days
    length: int
    missed: Flags
    fiscal_start: int = 1
    workdays: Floats | None = None
    notes: tuple[str, ...] = ()

    @property
    def horizon(self) -> int:
        return len(self.dates) - self.length

    def locate(self, days: Days) -> Integers:
        """Return each day's period; it is outside 0 to `length` for one that was left out."""
        return np.searchsorted(self.edges, days, side="right") - 1

    def rewound(self, periods: int) -> "Calendar":
        """Return the calendar as it stood so many periods ago."""
        keep = len(self.dates) - periods
        return replace(
            self,
            edges=self.edges[: keep + 1],
            dates=self.dates[:keep],
            length=self.length - periods,
            missed=self.missed[: self.length - periods],
            workdays=None if self.workdays is None else self.workdays[:keep],
        )

    def noting(self, note: str) -> "Calendar":
        return replace(self, notes=(*self.notes, note))

    def fiscal_years(self) -> Integers:
        """Return the year in which each period's fiscal year ends, and one more at either end."""
        step = np.diff(self.edges)
        middles = self.edges[:-1] + step // 2
        middles = np.concatenate([middles[:1] - step[0], middles, middles[-1:] + step[-1]])
        months = middles.astype("M8[M]").astype(np.int64)
        return np.asarray((months + (13 - self.fiscal_start) % 12) // 12 + 1970)


def find_frequency(name: str) -> Frequency:
    for frequency in FREQUENCIES:
        if name.lower() in (frequency.name, frequency.noun, frequency.noun[0]):
            return frequency
    names = [frequency.name for frequency in FREQUENCIES]
    raise InputError(f"There is no frequency '{name}'. {suggest(name, names)}")
