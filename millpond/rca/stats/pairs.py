"""Pairs of features that matter only together, so that neither shows by itself.

Such a pair is correlated among failures in a way that it isn't among the passes made just
before and after them. One matrix product over a few thousand parts compares every pair.
"""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from millpond.rca.columns import Ints
from millpond.rca.stats.background import Response
from millpond.rca.stats.bins import BINS, MISSING, Binned

MOST_CASES = 1000
MOST_LEVELS = 8  # of a label, each of which is a side of its own
_CHUNK = 1024  # features at a time, which bounds memory


@dataclass(frozen=True, eq=False)
class Sides:
    """Ways to split parts in two. `tables` holds -1 or 1 for each bin, and 0 for missing."""

    feature: Ints
    tables: npt.NDArray[np.int8]
    sketch: npt.NDArray[np.int8]  # the side of each case, then of each control


def cases_and_controls(response: Response) -> tuple[Ints, Ints]:
    """Return the parts with the worst results, and their neighbours in time that did well."""
    bad = response.y > (0.5 if response.binary else 0.43)  # a number's highest third
    good = np.flatnonzero(response.y < (0.5 if response.binary else -0.43))
    cases = np.flatnonzero(bad)
    cases = cases[:: -(-len(cases) // MOST_CASES) or 1]
    reach = int(np.clip(MOST_CASES // max(len(cases), 1), 1, 4))
    near = np.searchsorted(good, cases)[:, None] + np.arange(-reach, reach)
    return cases, good[np.unique(near[(near >= 0) & (near < len(good))])]


def sides(binned: Binned, response: Response) -> Sides:
    """Split each number at its median, and each label with few levels by level."""
    running = binned.counts[:, :MISSING].cumsum(axis=1)
    middles = np.abs(running - running[:, -1:] / 2).argmin(axis=1)
    bins = np.arange(BINS)
    features, upper = [], []
    for feature, (column, steps) in enumerate(zip(binned.columns, binned.steps, strict=True)):
        if 2 < steps <= MOST_LEVELS and column.is_assignment:
            features += [feature] * steps
            upper += [bins == level for level in range(steps)]
        elif steps != 1 and (column.levels is None or steps == 2):
            features.append(feature)
            upper.append(bins > middles[feature])
    tables = np.where(np.array(upper).reshape(-1, BINS), 1, -1).astype(np.int8)
    tables[:, MISSING] = 0
    codes = binned.codes.take(np.concatenate(cases_and_controls(response)), axis=1)[features]
    return Sides(np.array(features, dtype=np.int64), tables, np.take_along_axis(tables, codes, 1))


def strongest(
    sketch: npt.NDArray[np.int8], owner: Ints, cases: int, wanted: int
) -> list[tuple[float, int, int]]:
    """Return the z scores and rows of the strongest pairs. Sides of one `owner` aren't paired."""
    controls = sketch.shape[1] - cases
    if min(cases, controls) < 8:
        return []
    scaled = sketch.astype(np.float32)
    for group in (scaled[:, :cases], scaled[:, cases:]):
        group -= group.mean(axis=1, keepdims=True)
    # The floor keeps a side that few parts are on from standing out by one coincidence.
    scaled /= np.sqrt(np.einsum("ij,ij->i", scaled, scaled) / scaled.shape[1] + 0.05)[:, None]
    contrast = np.repeat([1 / cases, -1 / controls], [cases, controls])
    contrast = (contrast / np.sqrt(1 / cases + 1 / controls)).astype(np.float32)
    best = []
    for start in range(0, len(scaled), _CHUNK):
        rows = slice(start, start + _CHUNK)
        z = np.triu(np.abs((scaled[rows] * contrast) @ scaled[start:].T), 1)
        z[owner[rows, None] == owner[start:]] = 0
        partners = z.argmax(axis=1)
        best += [(float(z[i, j]), start + i, start + int(j)) for i, j in enumerate(partners)]
    return [pair for pair in sorted(best, reverse=True)[:wanted] if pair[0] > 3]
