"""Searches within groups, in logarithmic time however many rows one label has."""

import numpy as np

from millpond.pipelines.parts.events import Indices


def grouped(groups: Indices, values: Indices) -> Indices:
    """Return one number for each row, which sorts like its (group, value)."""
    distinct, ranks = np.unique(values, return_inverse=True)
    return groups * len(distinct) + ranks


def last_at_most(groups: Indices, values: Indices, in_group: Indices, bound: Indices) -> Indices:
    """Return, for each query, the row of its group with the greatest value up to `bound`, or -1.

    Of rows with equal values, the last is returned.
    """
    if not len(groups):
        return np.full(len(in_group), -1)
    distinct, ranks = np.unique(values, return_inverse=True)
    width = len(distinct) + 1
    keys = groups * width + ranks + 1
    order = np.argsort(keys, kind="stable")
    wanted = in_group * width + np.searchsorted(distinct, bound, side="right")
    place = np.searchsorted(keys[order], wanted, side="right") - 1
    found = order[place]
    return np.where((place >= 0) & (groups[found] == in_group), found, -1)


def running_max(groups: Indices, values: Indices) -> Indices:
    """Return the greatest value so far within each group. Rows are sorted by group."""
    distinct, ranks = np.unique(values, return_inverse=True)
    offsets = groups * len(distinct)
    return distinct[np.maximum.accumulate(offsets + ranks) - offsets]


def last_reaching(values: Indices, start: Indices, least: Indices) -> Indices:
    """Return the last index up to `start` whose value is at least `least`. There must be one."""
    found = start.copy()
    short = np.flatnonzero(values[start] < least)
    if not len(short):
        return found
    # Level k holds the maximum of the 2^k values that end at each index.
    levels = [values]
    while (step := 1 << (len(levels) - 1)) < len(values):
        below = levels[-1]
        levels.append(np.concatenate([below[:step], np.maximum(below[step:], below[:-step])]))
    place, least = start[short], least[short]
    for level in reversed(range(len(levels))):
        place = np.where(levels[level][place] < least, place - (1 << level), place)
    found[short] = place
    return found
