"""Calendar effects that are divided out before modelling and multiplied back after it."""

from dataclasses import replace

import numpy as np

from millpond.forecasting.arrays import Flags, Floats
from millpond.forecasting.batch import Batch
from millpond.forecasting.cleaning import fill
from millpond.forecasting.periods import DAILY, Calendar
from millpond.forecasting.seasons import find_pattern

# A period with less than this share of the usual activity says nothing about the level.
_SHUT = 0.15


def adjust_for_calendar(batch: Batch, calendar: Calendar) -> tuple[Batch, Floats]:
    """Return the batch without closures, working days and a daily series' yearly pattern.

    The second result is the factor for each series and period, through the horizon.
    """
    factors = _open_periods(batch)
    batch = _divide(batch, factors)
    unsigned = (batch.values >= 0).all(axis=1)
    if calendar.workdays is not None:
        extra = calendar.workdays - 1
        working = 1 + np.outer(_workday_elasticity(batch, extra) * unsigned, extra)
        batch, factors = _divide(batch, working), factors * working
    if calendar.frequency == DAILY and batch.end >= 2 * DAILY.per_year:
        yearly = _yearly_factors(batch, unsigned)
        batch, factors = _divide(batch, yearly), factors * yearly
    return batch, factors


def _divide(batch: Batch, factors: Floats) -> Batch:
    past = factors[:, : batch.end]
    if (past == 1).all():
        return batch
    values = np.where(past < _SHUT, np.nan, batch.values / past.clip(_SHUT))
    values[~batch.alive] = 0
    fill(values, batch.starts, batch.season)
    return replace(batch, values=values)


def _open_periods(batch: Batch) -> Floats:
    """Return 0 for a season that is always zero, such as Sunday, in an otherwise busy series."""
    factors = np.ones((len(batch), batch.end + batch.horizon))
    cycles = min(batch.end // batch.season, 8)
    rows = np.flatnonzero((batch.zero_share > 0) & (batch.lengths >= 3 * batch.season))
    if len(rows) and batch.season > 1:
        first, shape = batch.end - cycles * batch.season, (len(rows), cycles, batch.season)
        busy = (batch.values[rows, first:] != 0).reshape(shape).sum(axis=1)
        seen = batch.alive[rows, first:].reshape(shape).sum(axis=1)
        regular = busy.sum(axis=1) >= 0.9 * (seen * (busy > 0)).sum(axis=1)
        phases = (np.arange(factors.shape[1]) - first) % batch.season
        factors[rows[regular]] = (busy > 0)[regular][:, phases]
    return factors


def _workday_elasticity(batch: Batch, extra: Floats) -> Floats:
    """Regress each series' swings on those of the working days, and shrink an unsure slope.

    A swing is the change on the cycle before, which removes trend and season from both.
    """
    lag = batch.season
    if batch.end <= lag:
        return np.zeros(len(batch))
    now, before = batch.values[:, lag:], batch.values[:, :-lag]
    days = 1 + extra[: batch.end]
    level = (now + before) / (days[lag:] + days[:-lag]).clip(0.5)
    usable = batch.alive[:, :-lag] & (level > 0)
    swings = usable * (now - before) / level.clip(1e-9)
    swings -= usable * (swings.sum(axis=1) / usable.sum(axis=1).clip(1))[:, None]
    changes = usable * (days[lag:] - days[:-lag])
    energy = (changes**2).sum(axis=1) + 1e-12
    slopes = (swings * changes).sum(axis=1) / energy
    noise = ((swings - slopes[:, None] * changes) ** 2).sum(axis=1) / usable.sum(axis=1).clip(1)
    trust = (1 - noise / energy / (slopes**2 + 1e-12)).clip(0)
    elasticity = (slopes * trust).clip(-1, 1)
    return np.where(elasticity > 0.95, 1.0, elasticity)


def _yearly_factors(batch: Batch, unsigned: Flags) -> Floats:
    pattern = find_pattern(
        batch.adjusted.clip(0), batch.starts, DAILY.per_year, batch.horizon, unsigned
    )
    return np.asarray(1 + pattern.effects * unsigned[:, None])
