"""Slips in a hand-kept table that would give a wrong forecast without a word."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError, suggest
from millpond.forecasting.arrays import Flags, Floats
from millpond.forecasting.hierarchy import combine, key_codes, sorted_codes
from millpond.forecasting.layout import ANY, BLANK, Layout
from millpond.forecasting.packing import unpack
from millpond.forecasting.stages.plan import Plan

_SUBTOTAL = (
    r"(^|[ (*])((sub-?|sous-)?total[es]?|totaal|(zwischen|gesamt)?(summe|ergebnis)|gesamt|sum"
    r"|result)($|[ :)])|^(all|alle|\*+)$"
)
_ACTUAL = r"^ *(actuals?|act|ist|real) *$"
_PLANNED = r"^ *(budget|bud|plan|forecast|fc|fcst|target|soll|prognose)($|[^a-z])"
# The labels that `check_unused` wants to see. Arrow and Java both read this pattern.
TELLING = f"(?i){_SUBTOTAL}|{_ACTUAL}|{_PLANNED}"
# A subtotal may be rounded. One that has no name must fit more closely, as chance may do as well.
_NAMED_TOLERANCE, _BLANK_TOLERANCE = 5e-3, 2e-4


def check_leaves(leaves: pa.Table, plan: Plan) -> None:
    """Look at all the leaves of a run: their keys, `size`, and the periods they are `active` in."""
    layout = plan.layout
    if layout.by:
        _refuse_unknown_companies(leaves, plan)
    _refuse_respelled_keys(leaves, layout)
    if layout.totals:
        _refuse_subtotals(leaves, layout)
    _refuse_outline(leaves, layout)


def check_unused(column: str, sums: Mapping[str | None, float], layout: Layout) -> None:
    """Look at a column that is no key, so that its rows will be added together.

    `sums` has the amounts by each label that is TELLING, by None, and under "" those of all others.
    """
    subtotals, actual, planned = (
        sorted(label for label in sums if label and re.search(pattern, label, re.IGNORECASE))
        for pattern in (_SUBTOTAL, _ACTUAL, _PLANNED)
    )
    if actual and planned:
        raise InputError(
            f"The column '{column}' has rows of '{actual[0]}' and of '{planned[0]}', which would "
            f"be added together. Keep only the actuals, or separate them with --by '{column}'."
        )
    marked = sum(sums[label] for label in subtotals) + (0 if layout.time else sums.get(None, 0))
    _refuse_repeated_sum(column, [*subtotals, BLANK][0], marked, sum(sums.values()) - marked)


def _refuse_repeated_sum(column: str, label: str, marked: float, others: float) -> None:
    """Stop at rows called Total that hold the sum of all others, once or at several levels."""
    times = marked / others if others else 0
    if 0.5 < times < 10 and abs(times - round(times)) < _NAMED_TOLERANCE:
        raise _counts_twice(column, label)


def _counts_twice(column: str, label: str) -> InputError:
    which = f"no {column}" if label == BLANK else f"{column} '{label}'"
    return InputError(
        f"The rows with {which} hold the sum of other rows, and would count twice. "
        "Remove the subtotals: totals are worked out from the hierarchy."
    )


def _refuse_unknown_companies(leaves: pa.Table, plan: Plan) -> None:
    layout = plan.layout
    companies = pc.unique(leaves["k0"]).to_pylist()
    for company in companies:
        layout.structure_of(company)
    for company in layout.structures.keys() - {ANY, *companies}:
        raise InputError(f"There is no {layout.by[0]} '{company}'. {suggest(company, companies)}")
    if plan.pins:
        groups = leaves.group_by(layout.by_slots).aggregate([]).to_pydict().values()
        if plan.pins.keys() - set(zip(*groups, strict=True)):
            raise InputError(
                f"An override has a {' or '.join(layout.by)} that is empty or not in the data."
            )


def _refuse_subtotals(leaves: pa.Table, layout: Layout) -> None:
    """Stop at leaves whose key is a word for "total", or is empty, and that sum their siblings."""
    slots, size = layout.slots[len(layout.by) :], leaves["size"].to_numpy()
    words = np.array([_labelled(leaves[slot], f"(?i){_SUBTOTAL}") for slot in slots])
    marks = words | [pc.fill_null(pc.equal(leaves[slot], BLANK), False) for slot in slots]
    if not marks.any():
        return
    named, codes = words.any(axis=0), key_codes(leaves, layout.slots)

    def example(row: int) -> tuple[str, str]:
        place = len(layout.by) + int((words if named[row] else marks)[:, row].argmax())
        return layout.keys[place], leaves[layout.slots[place]][row].as_py()

    if named.any():
        _refuse_repeated_sum(*example(int(named.argmax())), size[named].sum(), size[~named].sum())
    pattern = combine(marks, len(leaves))
    for row in np.unique(pattern, return_index=True)[1]:
        if not (spanned := marks[:, row]).any():
            continue
        shared = [*layout.by_slots, *np.array(slots)[~spanned]]
        family = combine([codes[slot] for slot in shared], len(leaves))
        parts = ~named & ~marks[spanned].any(axis=0)
        sums, members = (np.bincount(family, each)[family] for each in (size * parts, parts))
        suspects = (pattern == pattern[row]) & (size != 0) & (members >= 2 - named)
        fitting = suspects & _close(size, sums, named)
        if fitting.any() and 2 * fitting.sum() >= suspects.sum():
            raise _counts_twice(*example(int(fitting.argmax())))


def _close(size: Floats, sums: Floats, named: Flags) -> Flags:
    tolerance = np.where(named, _NAMED_TOLERANCE, _BLANK_TOLERANCE)
    return np.asarray(np.abs(size - sums) <= tolerance * np.abs(size))


def _labelled(column: pa.ChunkedArray, pattern: str) -> Flags:
    labels = pc.unique(column)
    return np.asarray(pc.is_in(column, labels.filter(pc.match_substring_regex(labels, pattern))))


def _refuse_outline(leaves: pa.Table, layout: Layout) -> None:
    """Stop where a key is written once above its rows, as in a pivot table."""
    for key, slot in zip(layout.keys, layout.slots, strict=True):
        if not (blanks := pc.sum(pc.equal(leaves[slot], BLANK)).as_py()):
            continue
        written = leaves.filter(pc.field(slot) != BLANK)
        if not 1 < len(written) == len(pc.unique(written[slot])):
            continue
        empty = leaves.filter(pc.field(slot) == BLANK)
        later = empty.select(layout.slots[layout.slots.index(slot) + 1 :]).columns
        above_periods = _most_periods(written) == 1 < _most_periods(empty)
        if above_periods or (blanks >= len(written) and _has_labels(later)):
            raise InputError(
                f"Each {key} is written once, and is empty in the other rows. Fill it into every "
                "row (in a pivot table: Repeat All Item Labels), or write 'none' where it has none."
            )


def _most_periods(leaves: pa.Table) -> int:
    return int(np.bitwise_count(unpack(leaves["active"], np.uint8)).sum(axis=1).max())


def _has_labels(columns: Iterable[pa.ChunkedArray]) -> bool:
    return any(pc.any(pc.not_equal(column, BLANK)).as_py() for column in columns)


def _refuse_respelled_keys(leaves: pa.Table, layout: Layout) -> None:
    """Stop at `North` beside `north`, unless series that differ only so run at the same time."""
    for place, (key, slot) in enumerate(zip(layout.keys, layout.slots, strict=True)):
        labels = pc.unique(leaves[slot])
        if len(pc.unique(_fold(labels))) == len(labels):
            continue
        folded = {each: sorted_codes(_fold(leaves[each])) for each in layout.slots}
        company = list(key_codes(leaves, layout.by_slots[:place]).values())
        written = combine([*company, sorted_codes(leaves[slot])], len(leaves))
        firsts = np.unique(written, return_index=True)[1]
        spelling = combine([*company, folded[slot]], len(leaves))[firsts]
        if (uses := np.bincount(spelling)).max() == 1:
            continue
        leaf = combine(folded.values(), len(leaves))
        twins = np.flatnonzero(np.bincount(leaf)[leaf] > 1)
        twins = twins[np.argsort(leaf[twins], kind="stable")]
        active = unpack(leaves["active"], np.uint8)[twins]
        if not (active[1:] & active[:-1])[np.diff(leaf[twins]) == 0].any():
            first, second, *_ = leaves[slot].take(firsts[spelling == uses.argmax()]).to_pylist()
            raise InputError(
                f"The {key} '{first}' is also written '{second}'. Spell it one way or, if they "
                "are two things, rename one."
            )


def _fold(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(texts, "NFKC")), ".")
