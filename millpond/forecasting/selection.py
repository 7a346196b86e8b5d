"""Which models run for a series, and how their forecasts become one."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from millpond.core.tables.threads import in_threads
from millpond.forecasting.adjustments import adjust_for_calendar
from millpond.forecasting.arrays import Flags, Floats, Integers
from millpond.forecasting.batch import Batch, Model
from millpond.forecasting.cleaning import first_known
from millpond.forecasting.models import POOLED, find_model
from millpond.forecasting.models.ets import smooth
from millpond.forecasting.periods import Calendar

type UserModel = Callable[[Floats, int, int], ArrayLike]

REGULAR, INTERMITTENT, SHORT, CONSTANT, DEAD = KINDS = range(5)
SHORT_PERIODS = 6
# Demand that lasts this many periods at a time, on average, has stopped rather than being sparse.
_STEADY_SPELL = 8
_STATUS = {
    SHORT: f"short history: {SHORT_PERIODS} periods or fewer",
    DEAD: "inactive: forecast as zero",
}
_DEFAULT = (
    "ets", "sqrt-ets", "log-theta", "ces", "adjusted-arima", "sqrt-airline", "pooled_linear",
)  # fmt: skip
PRESETS = {
    "fast": ("ets", "log-theta", "arima"),
    "default": _DEFAULT,
    "thorough": (
        *_DEFAULT, "optimised_theta", "arima", "boxcox-stl", "boosting", "neural",
    ),
}  # fmt: skip
_SPARSE = ("ets", "tsb", "adida")
# A weighted mean of the middle forecasts: nearly a median, but smooth in the weights.
_MIDDLE = (0.3, 0.7)


@dataclass(frozen=True)
class Recipe:
    """What the user chose, and then what was learned from a sample of the run's series.

    `weights` favour the models with the least rolling-origin error. `widths[kind, step]` turns a
    standard deviation into half an interval.
    """

    preset: str = "default"
    models: tuple[str, ...] = ()
    function: UserModel | None = None
    pooled: Mapping[str, Model] = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)
    widths: Floats | None = None

    def members(self, kind: int) -> tuple[str, ...]:
        if self.models and kind != DEAD:
            return self.models
        fixed = {INTERMITTENT: _SPARSE, SHORT: ("naive", "mean"), CONSTANT: ("naive",), DEAD: ()}
        return fixed.get(kind, PRESETS[self.preset])

    def map[T, R](self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Work in threads, unless a user's function is involved, which may not be safe in them."""
        return map(work, items) if self.function else in_threads(work, items)


@dataclass(frozen=True)
class Fits:
    """Forecasts before reconciliation. `errors` are one step ahead, and NaN before the start."""

    mean: Floats
    spread: Floats
    errors: Floats
    kinds: Integers
    model: np.ndarray
    status: np.ndarray
    members: dict[str, Floats]


def prepare(history: Floats, calendar: Calendar) -> tuple[Batch, Floats, Integers]:
    """Return the batch that models see, the factors that undo its scaling, and each one's kind."""
    end, frequency = history.shape[1], calendar.frequency
    values = np.nan_to_num(history)
    starts = _launches(values, first_known(history).clip(max=end - 1))
    size = np.abs(values).sum(axis=1, keepdims=True) / (end - starts[:, None])
    raw = Batch(
        values / np.where(size > 0, size, 1), starts, frequency.season, calendar.horizon,
        calendar.workdays,
    )  # fmt: skip
    batch, factors = adjust_for_calendar(raw, calendar)
    kinds = np.full(len(batch), REGULAR)
    kinds[_intermittent(batch)] = INTERMITTENT
    kinds[((raw.values == raw.values[:, -1:]) | ~raw.alive).all(axis=1)] = CONSTANT
    kinds[batch.lengths <= SHORT_PERIODS] = SHORT
    kinds[~values[:, -max(frequency.per_year, 2) :].any(axis=1)] = DEAD
    return batch, factors * size, kinds


def _intermittent(batch: Batch) -> Flags:
    """Are there many zeros, which neither the season nor a long pause explains?"""
    busy = batch.values != 0
    spells = (busy[:, 1:] & ~busy[:, :-1]).sum(axis=1) + busy[:, 0]
    # Syntetos and Boylan's cut-off: 1.32 periods between demands.
    sparse = (batch.zero_share > 1 - 1 / 1.32) & (busy.sum(axis=1) < _STEADY_SPELL * spells)
    return np.asarray(sparse & (batch.pattern.strength < 0.4))


def _launches(values: Floats, starts: Integers) -> Integers:
    """Skip leading zeros where they are too many to be chance, given how the series went on."""
    first = (values != 0).argmax(axis=1).clip(starts)
    after = values.shape[1] - first
    chance = (after - np.count_nonzero(values, axis=1) + 0.5) / (after + 1)
    return np.where((chance ** (first - starts) < 0.02) | (chance < 0.05), first, starts)


def fit(history: Floats, calendar: Calendar, recipe: Recipe) -> Fits:
    """Forecast each row of cleaned history, which is NaN before the series' start."""
    batch, factors, kinds = prepare(history, calendar)
    past, future = factors[:, : batch.end], factors[:, batch.end :]
    smoothed = smooth(batch)
    mean, members = np.zeros_like(smoothed.mean), {}
    model = np.full(len(batch), "zero", object)
    status = np.array([_STATUS.get(kind, "") for kind in KINDS], object)[kinds]
    for kind in (REGULAR, INTERMITTENT, SHORT, CONSTANT):
        if not (rows := kinds == kind).any():
            continue
        part = batch.take(rows)
        forecasts = {
            name: smoothed.mean[rows] if name == "ets" else _run(name, part, recipe)
            for name in recipe.members(kind)
        }
        weights = recipe.weights if kind == REGULAR else {}
        mean[rows], model[rows] = _combine(forecasts, weights, part)
        if kind == REGULAR:
            members = {name: each * future[rows] for name, each in forecasts.items()}
    status[(kinds == REGULAR) & ~batch.values[:, -2:].any(axis=1)] = "zero of late"
    status[model == ""] = "model failed: too little history for it"
    model[model == ""] = "naive"

    spread = _spread(batch, np.nan_to_num(smoothed.spread), mean, kinds) * future
    errors = np.where(batch.alive, np.nan_to_num(smoothed.errors) * past, np.nan)
    errors[kinds >= CONSTANT] = 0
    fits = Fits(mean * future, spread, errors, kinds, model, status, members)
    if recipe.function is not None:
        _apply(recipe.function, history, calendar, fits)
    np.maximum(fits.mean, 0, out=fits.mean, where=~(history < 0).any(axis=1, keepdims=True))
    return fits


def _run(name: str, batch: Batch, recipe: Recipe) -> Floats:
    if name in POOLED:
        return recipe.pooled[name](batch) if name in recipe.pooled else batch.blank()
    return find_model(name)(batch)


def _combine(
    forecasts: dict[str, Floats], weights: Mapping[str, float], batch: Batch
) -> tuple[Floats, np.ndarray]:
    """Return the combined forecasts and the names of the models in each; else the last value."""
    stack = np.stack(list(forecasts.values()), axis=2)
    usable: Flags = np.isfinite(stack).all(axis=1)
    shares = usable * [weights.get(name, 1.0) for name in forecasts]
    shares /= shares.sum(axis=1, keepdims=True).clip(1e-12)
    stack = np.where(usable[:, None], stack, 0)
    order = stack.argsort(axis=2)
    reached = np.take_along_axis(shares[:, None], order, axis=2).cumsum(axis=2).clip(*_MIDDLE)
    inside = np.diff(reached, axis=2, prepend=_MIDDLE[0]) / (_MIDDLE[1] - _MIDDLE[0])
    mean = np.einsum("nhm,nhm->nh", inside, np.take_along_axis(stack, order, axis=2))
    _, first, which = np.unique(
        usable @ (1 << np.arange(len(forecasts))), return_index=True, return_inverse=True
    )
    names = ["+".join(np.array(list(forecasts))[used]) for used in usable[first]]
    mean = np.where(usable.any(axis=1, keepdims=True), mean, batch.values[:, -1:])
    return mean, np.array(names, object)[which]


def _spread(batch: Batch, smoothed: Floats, mean: Floats, kinds: Integers) -> Floats:
    """Take the smoother's standard deviations, wider in a high season and for a short history."""
    effects = batch.pattern.effects[:, batch.end :] * batch.pattern.relative[:, None]
    spread = smoothed * np.sqrt(1 + effects)
    # A few points say little about the noise: assume a fifth of the level on top.
    doubt = np.hypot(spread, 0.2 * mean * np.arange(1, batch.horizon + 1) ** 0.25)
    return np.where(kinds[:, None] == SHORT, doubt, spread * (kinds[:, None] < CONSTANT))


def _apply(function: UserModel, history: Floats, calendar: Calendar, fits: Fits) -> None:
    """Put the user's forecasts in place of the built-in ones, which stay where a call fails."""
    name, horizon = getattr(function, "__name__", type(function).__name__), calendar.horizon
    for row, start in enumerate(first_known(history)):
        try:
            with warnings.catch_warnings(action="ignore"):
                answer = function(history[row, start:].copy(), horizon, calendar.frequency.season)
            forecast = np.asarray(answer, float).ravel()
            if len(forecast) != horizon or not np.isfinite(forecast).all():
                raise ValueError(f"it must return {horizon} finite numbers")
        except Exception as error:
            reason = " ".join(str(error).split())[:200]
            fits.status[row] = f"{name} failed: {type(error).__name__}: {reason}"
        else:
            fits.mean[row], fits.model[row], fits.status[row] = forecast, name, ""
