"""A batch of series as the models see it: cleaned, scaled to a mean size of one, and described."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from millpond.forecasting.arrays import Flags, Floats, Integers
from millpond.forecasting.seasons import Pattern, find_pattern


@dataclass(frozen=True)
class Batch:
    """Series that end in the same period. A row holds zeros before its `starts` entry.

    `workdays` is each period's share of the usual working days, through the horizon.
    """

    values: Floats
    starts: Integers
    season: int
    horizon: int
    workdays: Floats | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def end(self) -> int:
        return int(self.values.shape[1])

    @cached_property
    def lengths(self) -> Integers:
        return self.end - self.starts

    @cached_property
    def alive(self) -> Flags:
        return np.arange(self.end) >= self.starts[:, None]

    @cached_property
    def positive(self) -> Flags:
        return np.asarray((self.values > 0).sum(axis=1) == self.lengths)

    @cached_property
    def pattern(self) -> Pattern:
        return find_pattern(self.values, self.starts, self.season, self.horizon, self.positive)

    @cached_property
    def adjusted(self) -> Floats:
        """The values without their seasonal pattern."""
        return self.pattern.remove(self.values)

    @cached_property
    def zero_share(self) -> Floats:
        return np.asarray(1 - np.count_nonzero(self.values, axis=1) / self.lengths)

    def blank(self) -> Floats:
        """Return room for a forecast. A model leaves NaN where it has nothing to say."""
        return np.full((len(self), self.horizon), np.nan)

    def take(self, rows: Flags) -> Batch:
        if rows.all():
            return self
        part = replace(self, values=self.values[rows], starts=self.starts[rows])
        if known := vars(self).get("pattern"):  # Costly, so it is handed on.
            vars(part)["pattern"] = known.take(rows)
        return part


type Model = Callable[[Batch], Floats]
