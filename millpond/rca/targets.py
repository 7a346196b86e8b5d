"""What is to be explained: which parts failed, in what order, and the sample that is studied."""

import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from millpond.core.errors import InputError, suggest
from millpond.core.tables import arrays
from millpond.rca.columns import Column, Floats, Ints, Mask
from millpond.rca.data import long, values
from millpond.rca.data.source import Attempts
from millpond.rca.stats.background import Response

FEWEST_FAILURES = 8
FEWEST_PARTS = 20
_FEW_VALUES = 12  # A number with more is a measurement, and not a code.
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_FAILURE_MODE = re.compile(r"defect|fail|fault|error|reason|mode|reject", re.IGNORECASE)
_BOOLEANS = {"1": "true", "0": "false", "true": "1", "false": "0"}
_PASSES = {"ok", "io", "i.o.", "pass", "passed", "good", "none", "no", "false", "0"}

type Fail = str | float | bool | None


@dataclass(frozen=True)
class Target:
    """A test, or with `fail` one failure mode of it. `product` limits it to one type of part."""

    name: str
    fail: Fail = None
    product: str | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    """A target's parts in order of time. `y` is 1 for a failure, or the number if `fail` is None.

    `sample` holds the rows that are studied, and `weight` how many parts each stands for.
    """

    attempts: Attempts
    product: str | None
    fail: str | None
    y: Floats
    sample: Ints
    weight: Floats
    modes: dict[str, int]
    notes: tuple[str, ...]

    @property
    def is_sampled(self) -> bool:
        """Whether some parts are left out of the search."""
        return len(self.sample) < len(self.y)

    @cached_property
    def response(self) -> Response:
        """The sample's results. A number becomes its normal score, so outliers can't rule."""
        y = self.y[self.sample]
        if self.fail is not None:
            return Response(y, True)
        _, level, counts = np.unique(y, return_inverse=True, return_counts=True)
        scores = ndtri((counts.cumsum() - counts / 2) / len(y))[level]
        return Response((scores - scores.mean()) / scores.std(), False)


def by_product(attempts: Attempts, target: Target) -> Iterator[tuple[Attempts, Target]]:
    """Yield the attempts and the target for each type of part."""
    products = _products(attempts)
    known = np.flatnonzero(~np.isnan(products.values))
    codes = products.values[known]
    order = np.argsort(codes, kind="stable")
    distinct, starts = np.unique(codes[order], return_index=True)
    for code, rows in zip(distinct, np.split(known[order], starts)[1:], strict=True):
        yield _take(attempts, rows), replace(target, product=products.spell(code))


def within(attempts: Attempts, start: datetime | None, end: datetime | None, zone: str) -> Attempts:
    """Return the attempts from `start` up to `end`. A time without a zone is in `zone`."""
    if start is None and end is None:
        return attempts
    if not attempts.has_clock:
        raise InputError("--from and --to need a column of dates. Name one with --time.")
    low, high = (
        default if each is None else each.replace(tzinfo=each.tzinfo or ZoneInfo(zone)).timestamp()
        for each, default in ((start, -np.inf), (end, np.inf))
    )
    rows = np.flatnonzero((attempts.time >= low * 1e6) & (attempts.time < high * 1e6))
    if not len(rows):
        raise InputError(f"No part has a first result of '{attempts.name}' in that time.")
    return _take(attempts, rows)


def outcome(attempts: Attempts, target: Target, most: int) -> Outcome:
    """Read a target's results, and take a sample if there are more than `most` parts."""
    name, notes = attempts.name, list[str]()
    if target.product is not None:
        own = _equals(_products(attempts), target.product, "product")
        attempts = _take(attempts, np.flatnonzero(own))
    result = _typed(attempts)
    known = ~np.isnan(result.values)
    spelled = {result.spell(each).casefold() for each in np.unique(result.values[known])[:100]}
    is_mode = target.fail is not None and bool(_FAILURE_MODE.search(name))
    if is_mode and known.mean() < 0.5 and result.levels and not spelled & _PASSES:
        notes.append(f"A part with no {name} counts as a pass.")
    elif not known.all():
        notes.append(f"{np.count_nonzero(~known):,} parts have no {name} and are left out.")
        rows = np.flatnonzero(known)
        attempts, result = _take(attempts, rows), result.take(rows)

    distinct, counts = np.unique(result.values, return_counts=True)
    if len(distinct) < 2:
        holds = f"only one value, '{result.spell(distinct[0])}'" if len(distinct) else "no values"
        raise InputError(f"'{name}' has {holds}, so there is nothing to explain.")
    fail = target.fail
    if fail is None and len(distinct) == 2:
        fail = result.spell(distinct[::-1][counts[::-1].argmin()])
        notes.append(f"'{fail}' is the rarer value of {name}, so it is taken as the failure.")
    elif fail is None and result.levels is not None:
        raise InputError(
            f"'{name}' has {len(distinct)} values. Say which is the failure with --fail."
            f" {suggest('', map(result.spell, distinct))}"
        )
    y = result.values if fail is None else _failed(result, str(fail)).astype(np.float64)
    _check_enough(name, y, fail)

    order = _unsorted_ties(attempts.time, y) if fail is not None else None
    if order is not None:
        attempts, y = _take(attempts, order), y[order]
    modes = {}
    if result.levels is not None:
        modes = {result.spell(v): int(n) for v, n in zip(distinct, counts, strict=True) if v == v}
    sample, weight = _sample(y, fail is not None, most)
    spelling = None if fail is None else str(fail)
    return Outcome(attempts, target.product, spelling, y, sample, weight, modes, tuple(notes))


def _products(attempts: Attempts) -> Column:
    if products := attempts.product and values.as_column("product", "", attempts.product):
        return products
    raise InputError("No column tells the types of part. Give that column the name 'product'.")


def _typed(attempts: Attempts) -> Column:
    """Results in a long table are text even if they are all numbers."""
    result = values.as_column(attempts.name, attempts.station, attempts.result)
    if result is None:
        kind = attempts.result.type
        raise InputError(f"'{attempts.name}' must hold numbers or labels, not {kind}.")
    if result.levels:
        numbers = long.split_values(arrays.strings(result.levels))[0]
        if not np.isnan(numbers).any():
            return Column(result.name, result.station, values.look_up(numbers, result.values))
    return result


def _failed(result: Column, fail: str) -> Mask:
    """`fail` is a value, a comparison such as `>5`, or several of them with commas between."""
    is_level = fail.strip().casefold() in map(str.casefold, result.levels or ())
    fail = (
        fail
        if is_level
        else re.sub(r"^(\s*[<>]=?\s*[-+]?\d+),(?!\d{3}\s*$)(\d+\s*)$", r"\1.\2", fail)
    )
    failed = np.zeros(len(result.values), dtype=np.bool_)
    for each in [fail] if is_level else fail.split(","):
        limit = re.fullmatch(r"\s*([<>]=?)\s*([-+]?\d*\.?\d+(?:e[-+]?\d+)?)\s*", each)
        if limit and result.levels is None:
            failed |= _COMPARISONS[limit[1]](result.values, float(limit[2]))
        else:
            failed |= _equals(result, each, result.name)
    return failed


def _equals(column: Column, wanted: str, name: str) -> Mask:
    known = {column.spell(each): each for each in np.unique(column.values) if each == each}
    folded = {text.casefold(): value for text, value in known.items()}
    text = wanted.strip().casefold()
    for spelling in (text, text.removesuffix(".0"), _BOOLEANS.get(text)):
        if spelling in folded:
            return np.asarray(column.values == folded[spelling])
    measured = column.levels is None and len(known) > _FEW_VALUES
    fix = "Give a limit, such as '>5' or '<0.2,>1.5'." if measured else suggest(wanted, known)
    raise InputError(f"'{name}' is never '{wanted}'. {fix}")


def _check_enough(name: str, y: Floats, fail: Fail) -> None:
    if fail is not None:
        for what, count in (("failures", int(y.sum())), ("passes", int(len(y) - y.sum()))):
            if count < FEWEST_FAILURES:
                raise InputError(
                    f"Too few {what}: '{name}' has {count} among {len(y):,} parts, and at least"
                    f" {FEWEST_FAILURES} are needed. Give a longer stretch of production."
                )
    if len(y) < FEWEST_PARTS:
        raise InputError(f"Too few parts: '{name}' has {len(y)}, and {FEWEST_PARTS} are needed.")


def _unsorted_ties(time: Ints, y: Floats) -> Ints | None:
    """Return a random order within each time, if parts of one time come sorted by result."""
    tie = np.cumsum(values.changes(time)) - 1
    parts, failures = np.bincount(tie), np.bincount(tie, y)
    by_chance = (2 * failures * (parts - failures) / parts).sum()
    if np.count_nonzero((np.diff(tie) == 0) & (np.diff(y) != 0)) >= 0.6 * by_chance:
        return None
    return np.lexsort((np.random.default_rng(0).random(len(y)), tie))


def _sample(y: Floats, binary: bool, most: int) -> tuple[Ints, Floats]:
    """Failures are rare, so they and a small share of the passes hold most of the evidence.

    The draws depend only on a part's place, so targets at one station pick the same passes.
    """
    chance = np.full(len(y), min(most / len(y), 1.0))
    if binary and len(y) > most:
        rare = y == (y.mean() < 0.5)
        cases, controls = most / 5, 2 * most / 5
        chance = np.minimum(np.where(rare, cases / rare.sum(), controls / (~rare).sum()), 1)
    sample = np.flatnonzero(np.random.default_rng(0).random(len(y)) < chance)
    return sample, 1 / chance[sample]


def _take(attempts: Attempts, rows: Ints) -> Attempts:
    taken: dict[str, pa.Array] = {
        name: values.take(array, rows)
        for name in ("key", "part_id", "result", "product")
        if (array := getattr(attempts, name)) is not None
    }
    return replace(attempts, time=attempts.time[rows], **taken)
