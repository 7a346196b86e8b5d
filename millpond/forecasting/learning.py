"""What a sample of the series teaches the run: pooled models, weights and interval widths."""

import warnings
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from millpond.forecasting.arrays import Floats
from millpond.forecasting.batch import Model
from millpond.forecasting.models import POOLED, pooled
from millpond.forecasting.periods import Calendar
from millpond.forecasting.selection import (
    INTERMITTENT,
    KINDS,
    REGULAR,
    SHORT_PERIODS,
    Fits,
    Recipe,
    fit,
    prepare,
)

SAMPLE_SERIES = 1_500
# A user's model may take seconds a series, and the sample is fitted in one process.
USER_SAMPLE_SERIES = 24
# Evidence from this many series counts as much as the prior.
_PRIOR_SERIES = 30
# A model with 10% more error than the rest gets exp(−_KEENNESS / 10) of their weight.
_KEENNESS = 6.0
# Errors on new data exceed a fitted model's own estimate by about this much.
_OPTIMISM = 1.05

type Trial = tuple[Fits, Floats]


def learn(sample: Floats, calendar: Calendar, recipe: Recipe, coverage: float) -> Recipe:
    """Forecast the sample from up to three earlier origins, and return the recipe improved."""
    horizon, length = calendar.horizon, calendar.length
    season = calendar.frequency.season
    # A trial that is too short to see the season says nothing about a run that does see it.
    needed = 2 * season if length >= 1.5 * season else 0
    room = length - max(needed, SHORT_PERIODS + 1)
    reach = max(min(horizon, length // 3, room), 0)
    backs = sorted({reach // 2, reach, reach + (reach + 1) // 2} - {0}, reverse=True)
    backs = [back for back in backs if back <= room]

    def train(back: int) -> dict[str, Model]:
        return _train(sample[:, : length - back], calendar.rewound(back), recipe)

    # The trials' models are trained at the earliest origin, so that none has seen its future.
    with warnings.catch_warnings():  # Here, as it is not safe within threads.
        warnings.filterwarnings("ignore", "Stochastic Optimizer")  # A network is stopped early.
        final, *early = recipe.map(train, [0, *backs[:1]])

    def try_from(back: int) -> Trial:
        fits = fit(
            sample[:, :-back].copy(), calendar.rewound(back), replace(recipe, pooled=early[0])
        )
        return fits, sample[:, -back:][:, :horizon]

    trials = list(recipe.map(try_from, backs))
    return replace(
        recipe,
        pooled=final,
        weights=_weights(trials),
        widths=np.array([_widths(trials, kind, horizon, coverage) for kind in KINDS]),
    )


def _train(history: Floats, calendar: Calendar, recipe: Recipe) -> dict[str, Model]:
    names = [name for name in recipe.members(REGULAR) if name in POOLED]
    if not names:
        return {}
    batch, _, kinds = prepare(history, calendar)
    trained = {name: pooled.train(POOLED[name], batch.take(kinds == REGULAR)) for name in names}
    return {name: model for name, model in trained.items() if model}


def _weights(trials: list[Trial]) -> dict[str, float]:
    """Weigh each model by its error as a share of the models' median error on the same series."""
    shares, names = [], []
    for fits, actual in trials:
        if fits.members:
            names, actual = list(fits.members), actual[fits.kinds == REGULAR]
            forecasts = np.array(list(fits.members.values()))[:, :, : actual.shape[1]]
            errors = np.abs(forecasts - actual).mean(axis=2)
            typical = np.ma.median(np.ma.masked_invalid(errors), axis=0).filled(np.nan)
            shares.append(np.nan_to_num(errors / (typical + 1e-300), nan=1.0).clip(1 / 3, 3))
    if not shares:
        return {}
    series = max(share.shape[1] for share in shares)
    losses = np.log(np.hstack(shares)).mean(axis=1) * series / (series + _PRIOR_SERIES)
    return dict(zip(names, np.exp(-_KEENNESS * (losses - losses.min())).clip(0.05), strict=True))


def _widths(trials: list[Trial], kind: int, horizon: int, coverage: float) -> Floats:
    """Return, by step, the multiple of the standard deviation that held the wanted share."""
    prior = NormalDist().inv_cdf(0.5 + coverage / 200) * _OPTIMISM
    misses, steps, series = [], [], 0
    for fits, actual in trials if kind in (REGULAR, INTERMITTENT) else ():
        known = slice(actual.shape[1])
        usable = (fits.kinds == kind)[:, None] & (fits.spread[:, known] > 0)
        misses.append(np.abs(actual - fits.mean[:, known])[usable] / fits.spread[:, known][usable])
        steps.append(np.nonzero(usable)[1])
        series = max(series, int(usable.any(axis=1).sum()))
    if not series:
        return np.full(horizon, prior)
    miss, step = np.concatenate(misses), np.concatenate(steps)
    halves = [half for half in (step <= np.median(step), step > np.median(step)) if half.any()]
    found = [np.quantile(miss[half], coverage / 100) for half in halves]
    curve = np.interp(np.arange(horizon), [step[half].mean() for half in halves], found)
    # Series share their shocks, so even a large sample is only a few periods' worth of evidence.
    trust = 0.85 * series / (series + _PRIOR_SERIES / 3)
    return np.asarray(prior * (curve / prior).clip(1 / 3, 3) ** trust)
