"""Pairs of features that matter only together, so that neither shows by itself.

Such a pair is correlated among failures in a way that it isn't among the passes made just
before and after them. One matrix product over a few thousand parts compares every pair.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain

import numpy as np
import numpy.typing as npt

from millpond.rca.columns import Ints
from millpond.rca.stats.background import Response
from millpond.rca.stats.bins import BINS, MISSING, Binned

MOST_CASES = 1000
MOST_LEVELS = 8  # of a label, each of which is a side of its own
_CHUNK = 512  # features at a time, which bounds memory
_THREADS = min(os.cpu_count() or 1, 8)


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
    """Return the z scores and rows of the strongest pairs.

    The sides of one `owner` follow each other, and aren't paired.
    """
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

    def partners(start: int) -> list[tuple[float, int, int]]:
        rows, near = slice(start, start + _CHUNK), slice(start, start + _CHUNK + MOST_LEVELS)
        z = (scaled[rows] * contrast) @ scaled[start:].T
        np.abs(z, out=z)
        barred = owner[rows, None] == owner[near]
        z[:, : barred.shape[1]][barred | np.tri(*barred.shape, dtype=np.bool_)] = 0
        found = enumerate(z.argmax(axis=1).tolist())
        return [(float(z[i, j]), start + i, start + j) for i, j in found]

    starts = range(0, len(scaled), _CHUNK)
    # On a wide line this is the longest step that runs on the driver alone.
    with ThreadPoolExecutor(_THREADS) as pool:
        chunks = (pool.map if len(starts) > 1 else map)(partners, starts)
        best = nlargest(wanted, chain.from_iterable(chunks))
    return [pair for pair in best if pair[0] > 3]
