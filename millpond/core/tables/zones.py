"""From a wall clock's readings to instants, across the changes to and from summer time."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError
from millpond.core.tables import arrays
from millpond.core.tables.arrays import Integers, Mask
from millpond.core.tables.cells import Problems

type Series = Callable[[], Integers]

TWICE = (
    "came twice, as the clocks went back, and the order of the rows does not tell which is meant."
    " Add the offset, like +02:00"
)
_DAY = 86_400_000_000


def localize(
    wall: Integers, timezone: str, series: Series | None = None
) -> tuple[Integers, Problems]:
    """Return the UTC microseconds of local ones, and the rows that can't be placed.

    When the clocks go back an hour comes twice, and the order of the rows tells which pass a row
    is from. Where rows of several sensors alternate, `series` numbers each row's sensor.
    """
    problems = Problems()
    if timezone == "UTC":
        return wall, problems
    early, late = candidates(wall, timezone)
    if (early == late).all():
        return early, problems
    # Around a skipped hour the two choices are a microsecond apart.
    skipped = late - early == 1
    twice = (late != early) & ~skipped
    skipped &= wall % _DAY != 0  # A bare date is good even where summer time starts at midnight.
    problems.add(f"never happened in {timezone}: the clocks went forward", np.flatnonzero(skipped))
    passes = _passes(wall, twice, late - early)
    if series is not None and (passes[twice] == 0).any():
        numbers = series()
        for number in np.unique(numbers[twice & (passes == 0)]):
            rows = np.flatnonzero(numbers == number)
            passes[rows] = _passes(wall[rows], twice[rows], (late - early)[rows])
    problems.add(TWICE, np.flatnonzero(twice & (passes == 0)))
    return np.where(passes == 1, early, late), problems


def candidates(wall: Integers, timezone: str) -> tuple[Integers, Integers]:
    """Return the earliest and the latest instant that each local time can mean."""
    return _instants(wall, timezone, "earliest"), _instants(wall, timezone, "latest")


def _instants(wall: Integers, timezone: str, choice: str) -> Integers:
    local = arrays.from_numpy(wall, kind=pa.timestamp("us"))
    try:
        placed = pc.assume_timezone(local, timezone, ambiguous=choice, nonexistent=choice)
    except pa.ArrowInvalid:
        raise InputError(
            f"'{timezone}' is not a time zone. Use an IANA name, like Europe/Berlin."
        ) from None
    return arrays.to_numpy(placed)


def _passes(wall: Integers, twice: Mask, shift: Integers) -> Integers:
    """Return 1 or 2 for each row in the repeated hour whose pass can be told, else 0."""
    passes = np.zeros(len(wall), np.int64)
    steps = np.diff(wall)
    # The turn of the clock is a long step against the direction of the rows.
    turns = twice[1:] & twice[:-1] & (2 * np.abs(steps) > shift[1:])
    newest_first = np.sign(steps[~turns]).sum() < 0
    forward = slice(None, None, -1 if newest_first else 1)
    wall, twice, shift, settled = wall[forward], twice[forward], shift[forward], passes[forward]
    edges = np.flatnonzero(np.diff(twice, prepend=False, append=False))
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        led_in = start > 0 and wall[start - 1] < wall[start]
        led_out = end < len(wall) and wall[end] > wall[end - 1]
        turn = _turn(wall[start:end], int(shift[start]), led_in, led_out)
        if turn is not None:
            settled[start : start + turn], settled[start + turn : end] = 1, 2
    return passes


def _turn(wall: Integers, shift: int, led_in: bool, led_out: bool) -> int | None:
    """Return how many of a stretch of rows in the repeated hour are from its first pass."""
    steps = np.diff(wall)
    # Rows that are written a little out of order are no turn of the clock.
    back = np.flatnonzero(steps < -shift // 12)
    if len(back):
        return int(back[0]) + 1 if len(back) == 1 else None
    if led_in and led_out:
        return 1 if len(wall) == 2 and steps[0] <= 0 else None
    return len(wall) if led_in else 0 if led_out else None
