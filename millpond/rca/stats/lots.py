"""Lots: telling them from machines, allowing for them, and finding one that stands out.

Lots always differ a little. So a lot is a finding only if it is an outlier among the others,
whose effects are taken to be normal on the logit scale with a spread that they alone decide.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc, expit, log_ndtr, logsumexp, softmax

from millpond.rca.columns import (
    Column,
    Floats,
    Ints,
    is_whole,
    names_equipment,
    names_identifier,
    names_lot,
)
from millpond.rca.stats.background import Background, Clustering, split_gain
from millpond.rca.stats.bins import MISSING

FEWEST_LOTS = 6  # fewer can't show a spread
MOST_MACHINES = 10  # an unnamed label with more levels is treated as lots
MOST_OUTLIERS = 3
NEIGHBOURS = 4  # lots on each side in time that show the drift at a lot
_SPREADS = np.array([0.01, 0.07, 0.14, 0.22, 0.32, 0.45, 0.6, 0.8, 1.0, 1.25, 1.55, 2.0, 2.7])
_DEVIATES = np.linspace(-4, 12, 81)


@dataclass(frozen=True, eq=False)
class Lots:
    """A column read as lots. Parts with no lot share the last index."""

    column: Column
    lot: Ints
    values: Floats
    in_runs: bool
    also_a_number: bool  # Whole numbers in runs may be lots or a setpoint, so both are tried.


@dataclass(frozen=True)
class Outliers:
    """The worst lots, with a log p-value that allows for the number of lots."""

    levels: tuple[str, ...]
    log_p: float


def as_lots(column: Column) -> Lots | None:
    """Return the column as lots if it has many levels, or levels that come and go."""
    is_label = column.levels is not None
    if not is_label and not is_whole(column.values):
        return None
    values, lot = np.unique(column.values, return_inverse=True)
    if len(values) < FEWEST_LOTS:
        return None
    shares = np.bincount(lot) / len(lot)
    changes = int(np.count_nonzero(lot[1:] != lot[:-1]))
    in_runs = bool(changes < 0.6 * (1 - shares @ shares) * len(lot))
    named, equipment = names_lot(column.name), names_equipment(column.name)
    coded = is_label or named or equipment or names_identifier(column.name)
    if coded:
        many = len(values) > (MISSING if equipment else MOST_MACHINES)
        is_lots = many or named or (in_runs and not equipment) or changes < 3 * len(values)
    else:
        is_lots = in_runs and changes < 2 * len(values)
    return Lots(column, lot, values, in_runs, not coded) if is_lots else None


def clustering(lots: Lots, background: Background) -> Clustering | None:
    """Return how much the lots' results differ, if that is clearly more than chance."""
    sums = np.bincount(lots.lot, background.residual)
    weights = np.bincount(lots.lot, background.weight)
    excess = float(sums @ sums - background.residual @ background.residual)
    pairs = float(weights @ weights - background.weight @ background.weight)
    if excess <= 1.5 * np.sqrt(2 * max(pairs, 0.0)) or pairs <= 0:
        return None
    return Clustering(lots.column.name, lots.lot, excess / pairs)


def outliers(lots: Lots, background: Background) -> Outliers:
    """Test the worst lots against all others, and where there is drift also against their time."""
    parts = np.bincount(lots.lot).astype(np.float64)
    expected = np.bincount(lots.lot, background.mean)
    excess = np.bincount(lots.lot, background.residual)
    binary = background.response.binary
    plain = _outliers(lots, parts, expected, excess, binary)
    if len(parts) < 3 * NEIGHBOURS:
        return plain
    weight = np.bincount(lots.lot, background.weight)
    in_time = np.argsort(np.bincount(lots.lot, np.arange(len(lots.lot))) / parts)
    kernel = np.arange(-NEIGHBOURS, NEIGHBOURS + 1) != 0
    counted = np.arange(len(parts)) != (excess / np.sqrt(weight + 1)).argmax()
    near_excess, near_weight = (
        np.convolve((each * counted)[in_time], kernel, "same")[np.argsort(in_time)]
        for each in (excess, weight)
    )
    drift = weight * near_excess / (near_weight + 3)
    if ((excess - drift) ** 2 * counted).sum() > 0.9 * (excess**2 * counted).sum():
        return plain
    timed = _outliers(lots, parts, expected + drift, excess - drift, binary)
    best = min(plain, timed, key=lambda each: each.log_p)
    return Outliers(best.levels, best.log_p + np.log(2))


def _outliers(
    lots: Lots, parts: Floats, expected: Floats, excess: Floats, binary: bool
) -> Outliers:
    """Test the worst lot; then the worst two or three, which would hide each other."""
    if binary:
        seen, expected = np.rint(expected + excess), np.clip(expected, 1e-3, parts - 1e-3)
        offset = np.log(expected / (parts - expected))
        effect, noise = np.log((seen + 0.5) / (expected + 0.5)), 1 / (seen + 0.5)
    else:
        seen, offset, effect, noise = excess, np.zeros(len(parts)), excess / parts, 1 / parts
    surprise = np.where(np.isnan(lots.values), -np.inf, effect / np.sqrt(noise + 0.1))
    worst = np.argsort(-surprise, kind="stable")
    best = Outliers((lots.column.spell(lots.values[worst[0]]),), 0.0)
    for count in range(1, min(MOST_OUTLIERS, len(parts) // FEWEST_LOTS) + 1):
        suspect, others = worst[count - 1], worst[count:]
        # A lot that chance alone explains needs no closer look.
        alone = split_gain(excess[suspect], seen[suspect] - excess[suspect], parts[suspect], binary)
        if effect[suspect] <= max(effect[worst[0]] / 2, 0) or alone < 2 * np.log(
            len(parts) * count**2
        ):
            break
        belief, centre, spread = _spread(seen[others], parts[others], offset[others], binary)
        if binary:
            logit = offset[suspect] + centre[:, None] + spread[:, None] * _DEVIATES
            tails = bdtrc(seen[suspect] - 1, int(parts[suspect]), expit(logit))
            log_tail = np.log(tails @ softmax(-(_DEVIATES**2) / 2) + 1e-300)
        else:
            log_tail = log_ndtr((centre - effect[suspect]) / np.sqrt(spread**2 + noise[suspect]))
        adjusted = float(logsumexp(belief + log_tail) + np.log(len(parts) * count**2))
        if adjusted < max(best.log_p, np.log(1e-3)):
            levels = tuple(
                lots.column.spell(value) for value in np.sort(lots.values[worst[:count]])
            )
            best = Outliers(levels, adjusted)
    return best


def _spread(
    seen: Floats, parts: Floats, offset: Floats, binary: bool
) -> tuple[Floats, Floats, Floats]:
    """For each spread on a grid: its log posterior, and the centre and spread of a new lot.

    The lots' effects and their centre are integrated out by Laplace's method.
    """
    precision = 1 / _SPREADS[:, None] ** 2
    centre, effect = np.zeros_like(precision), np.zeros((len(_SPREADS), len(seen)))
    for _ in range(8 if binary else 2):
        linear = offset + centre + effect
        mean = expit(linear) if binary else linear
        weight = parts * mean * (1 - mean) if binary else parts + 0 * mean
        working = seen - parts * mean + weight * (centre + effect)
        shrink = precision / (weight + precision)
        information = (weight * shrink).sum(axis=1, keepdims=True) + 0.1
        new_centre = (working * shrink).sum(axis=1, keepdims=True) / information
        step = (working - weight * new_centre) / (weight + precision) - effect
        centre, effect = new_centre, effect + (np.clip(step, -1, 1) if binary else step)
    linear = offset + centre + effect
    fitted = seen * linear - parts * (np.logaddexp(0, linear) if binary else linear**2 / 2)
    evidence = (fitted - precision * effect**2 / 2 + np.log(shrink) / 2).sum(axis=1)
    evidence -= np.log(information[:, 0]) / 2
    evidence[0] += np.log(3)  # Lots that don't differ at all are common.
    return (
        evidence - logsumexp(evidence),
        centre[:, 0],
        np.sqrt(_SPREADS**2 + 1 / information[:, 0]),
    )
