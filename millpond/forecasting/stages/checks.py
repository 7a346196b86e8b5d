"""Slips in a hand-kept table that would give a wrong forecast without a word."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError
from millpond.forecasting.arrays import Floats
from millpond.forecasting.hierarchy import combine, sorted_codes
from millpond.forecasting.layout import Layout

_SUBTOTAL = r"(?i)^((grand |sub-?)?totals?|gesamt(ergebnis|summe)?|summe?|all)$"


def refuse_subtotals(leaves: pa.Table, layout: Layout, values: Floats) -> None:
    """Stop at rows called Total that hold the sum of the others, once or at several levels."""
    marked, example = np.zeros(len(leaves), bool), ""
    for key, slot in zip(layout.keys, layout.slots, strict=True):
        labels = pc.unique(leaves[slot])
        if words := labels.filter(pc.match_substring_regex(labels, _SUBTOTAL)):
            marked |= pc.is_in(leaves[slot], words).to_numpy()
            example = f"{key} '{words[0]}'"
    if example and (parts := np.nansum(values[~marked])):
        times = np.nansum(values[marked]) / parts
        if times > 0.5 and abs(times - round(times)) < 0.005:
            raise InputError(
                f"The rows with {example} hold the sum of the other rows, and would count twice. "
                "Remove them: totals are worked out from the hierarchy."
            )


def refuse_respelled_keys(leaves: pa.Table, layout: Layout, values: Floats) -> None:
    """Stop at `North` beside `north`, unless series that differ only so run at the same time."""
    for key, slot in zip(layout.keys, layout.slots, strict=True):
        labels = pc.unique(leaves[slot])
        spelling = sorted_codes(pa.chunked_array([_fold(labels)]))
        if (uses := np.bincount(spelling)).max() == 1:
            continue
        leaf = combine([sorted_codes(_fold(leaves[each])) for each in layout.slots], len(leaves))
        twins = np.flatnonzero(np.bincount(leaf)[leaf] > 1)
        twins = twins[np.argsort(leaf[twins], kind="stable")]
        active = np.nan_to_num(values[twins]) != 0
        if not (active[1:] & active[:-1])[np.diff(leaf[twins]) == 0].any():
            first, second, *_ = labels.filter(spelling == uses.argmax()).to_pylist()
            raise InputError(
                f"The {key} '{first}' is also written '{second}'. Spell it one way or, if they "
                "are two things, rename one."
            )


def _fold(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(texts, "NFKC")), ".")
