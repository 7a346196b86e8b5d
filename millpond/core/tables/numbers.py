"""Numbers as people write them: `1.234,50 €`, `(1,200)`, `12-`, `7 %`."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError
from millpond.core.tables import arrays, cells
from millpond.core.tables.arrays import Column
from millpond.core.tables.cells import Locate, Parsed, Problems, Shape

NOT_A_NUMBER = "is not a number. Correct it, or leave the cell empty"
AMBIGUOUS = (
    "could have a decimal mark or a thousands mark. Say which is the decimal mark with"
    ' --decimal . or --decimal , (in a config: decimal = ",")'
)
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽₺]|(?:EUR|USD|GBP|CHF|JPY|CNY|SEK|NOK|DKK|PLN|CZK|CAD|AUD|INR) "
_SPELLING = re.compile(
    rf"""(?P<open>\()?\s*(?P<sign>[-+−–])?\s*(?P<currency>(?-x:{_CURRENCY}))?\s*
    (?(open)|(?P<late_open>\()?)(?(sign)|(?P<late_sign>[-−–])?)
    (?P<body>9(?:[9.,'\u2019\ ]*9)?[.,]?|[.,]9+)(?P<exponent>[eE][-+]?9{{1,3}})?
    (?P<last_sign>[-−])?(?P<close>\))?
    (?:\s?(?P<symbol>[%$€£¥₹₩₽₺]|°[CF]?)|\ (?P<unit>[^\W\d_]{{1,4}}(?:/[^\W\d_]{{1,3}})?))?
    (?P<late_close>\))?""",
    re.VERBOSE,
)
_ACCOUNTING_ZERO = re.compile(rf"(?:{_CURRENCY})\s*-|-\s*(?:{_CURRENCY})")  # As Excel shows it.
# These look like a unit, but change a number's size or sign beside one that lacks them.
_FACTOR = re.compile(r"[kKMBTSH]|(?i:cr|dr|bn|mn|mio|mrd|tsd|[kmt](eur|usd|gbp|chf))")
# The digits and marks of a number by its decimal mark, with Western or Indian grouping.
_BODIES = {
    mark: re.compile(
        rf"(9*|9{{1,3}}([{other}'\u2019 ])(999\2)*999|9{{1,2}}(,99)+,999)([{mark}]9*)?"
    )
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class _Spelling:
    """How the cells of one shape spell a number. `marks` holds each decimal mark that fits."""

    marks: str
    body: tuple[int, int]
    exponent: tuple[int, int]
    negative: bool
    unit: str


def parse_numbers(
    column: Column, *, decimal: str | None = None, locate: Locate = cells.row_number
) -> pa.Array:
    """Return a column as float64, or raise an InputError about its first bad cell."""
    return try_numbers(column, decimal=decimal).or_raise(column, locate)


def try_numbers(column: Column, *, decimal: str | None = None, usual: str | None = None) -> Parsed:
    """Read a column as float64 and mark the cells that are no number. NaN and infinity are null.

    The decimal mark is `decimal`, else what the column's cells show, else `usual`.
    """
    check_decimal(decimal)
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return Parsed(_finite(arrays.whole(column).cast(pa.float64(), safe=False)))
    texts = cells.tidy(column)
    mark = decimal or usual
    if mark and (plain := plain_numbers(texts, mark)) is not None:
        return Parsed(plain)
    groups = list(cells.shapes(texts))
    return _read(groups, len(texts), decimal or _most_shown(groups) or usual)


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not '{decimal}'.")


def plain_numbers(texts: pa.Array, decimal: str) -> pa.Array | None:
    """Return the numbers if each cell holds only a sign, digits, this mark and an exponent."""
    if decimal == ",":
        if (arrays.to_bytes(texts)[1] == ord(".")).any():
            return None
        texts = pc.replace_substring(texts, ",", ".")
    numbers = cells.cast_or_none(texts, pa.float64())
    return None if numbers is None else _finite(numbers)


def decimal_shown(texts: pa.Array) -> str | None:
    """Return the decimal mark that a tidy column of numbers proves, as `0.5` or `1.234,5` do."""
    groups = list(cells.shapes(texts))
    numeric = sum(len(shape.rows) for shape in groups if _spelling(shape.text))
    return _most_shown(groups) if 2 * numeric > sum(len(shape.rows) for shape in groups) else None


def presumed_decimal(texts: pa.Array, usual: str | None) -> str | None:
    """Return the mark that a file's format makes usual, unless these cells have a comma.

    Between commas `1.234` is a fraction, but a quoted `"1,234"` could be either.
    """
    return None if (arrays.to_bytes(texts)[1] == ord(",")).any() else usual


def is_number(text: str) -> bool:
    """Tell whether one cell spells a number."""
    return _spelling(cells.shape_of(text)) is not None


@lru_cache(maxsize=4096)
def _spelling(shape: str) -> _Spelling | None:
    if len(shape) > 80 or not (match := _SPELLING.fullmatch(shape)):
        return None
    opened = bool(match["open"] or match["late_open"])
    signs = [match[name] for name in ("sign", "late_sign", "last_sign") if match[name]]
    marks = "".join(mark for mark, body in _BODIES.items() if body.fullmatch(match["body"]))
    if not marks or opened != bool(match["close"] or match["late_close"]) or len(signs) > 1:
        return None
    if match["exponent"] and len(marks) == 2:
        marks = re.sub("[^.,]", "", match["body"]) or marks
    unit = match["currency"] or match["symbol"] or match["unit"] or ""
    negative = opened or signs not in ([], ["+"])
    return _Spelling(marks, match.span("body"), match.span("exponent"), negative, unit.strip())


def _marks_that_fit(shape: Shape, spelling: _Spelling) -> tuple[str, bool]:
    """Return the decimal marks that fit a shape's cells, and whether the choice matters."""
    start, end = spelling.body
    inside = re.sub("[^.,]", "", shape.text[start:end])
    if inside and len(spelling.marks) == 2 and not shape.integers(start, start + 1).all():
        return inside, True  # No number with a thousands mark starts with a zero.
    return spelling.marks, bool(inside)


def _most_shown(groups: list[Shape]) -> str | None:
    votes: Counter[str] = Counter()
    for shape in groups:
        if spelling := _spelling(shape.text):
            marks, _ = _marks_that_fit(shape, spelling)
            if len(marks) == 1:
                votes[marks] += len(shape.rows)
    return votes.most_common(1)[0][0] if votes else None


def _read(groups: list[Shape], count: int, decimal: str | None) -> Parsed:
    values = np.full(count, np.nan)
    problems = Problems()
    units: Counter[str] = Counter()
    for shape in groups:
        if (spelling := _spelling(shape.text)) and spelling.unit:
            units[spelling.unit] += len(shape.rows)
    unit = units.most_common(1)[0][0] if units else ""
    # "3 Mio" among plain numbers is no 3. Only a currency's symbol can be left off at will.
    written = sum(len(shape.rows) for shape in groups)
    unit_is_usual = units[unit] == written if _FACTOR.fullmatch(unit) else 2 * units[unit] > written
    for shape in groups:
        if not (spelling := _spelling(shape.text)):
            if _ACCOUNTING_ZERO.fullmatch(shape.text):
                values[shape.rows] = 0
            elif not re.fullmatch(r"[-+−]?(inf(inity)?|∞)", shape.text, re.IGNORECASE):
                problems.add(NOT_A_NUMBER, shape.rows)
            continue
        marks, matters = _marks_that_fit(shape, spelling)
        if spelling.unit.replace("/", "").isalpha() and not unit_is_usual:
            problems.add(NOT_A_NUMBER, shape.rows)
        elif spelling.unit not in ("", unit):
            problems.add(f"is not in {unit}, as other cells are. Use one unit", shape.rows)
        elif matters and decimal is None:
            problems.add(AMBIGUOUS, shape.rows)
        elif matters and decimal and decimal not in marks:
            reason = f"does not fit the decimal mark '{decimal}'. Write all numbers one way"
            problems.add(reason, shape.rows)
        else:
            values[shape.rows] = _values(shape, spelling, decimal or ".")
    return Parsed(arrays.from_numpy(values, np.isfinite(values)), problems)


def _values(shape: Shape, spelling: _Spelling, decimal: str) -> np.typing.NDArray[np.float64]:
    """Copy out the digits, the decimal mark and the exponent, and let Arrow round correctly."""
    body = shape.part(*spelling.body)
    layout = np.frombuffer(shape.text[slice(*spelling.body)].encode(), np.uint8)
    kept = np.where(layout == ord(decimal), np.uint8(ord(".")), body)
    kept = kept[:, (layout == ord("9")) | (layout == ord(decimal))]
    percent = spelling.unit == "%"
    if spelling.exponent[0] >= 0:
        kept = np.hstack([kept, shape.part(*spelling.exponent)])
    elif percent:
        kept = np.hstack([kept, np.tile(np.frombuffer(b"e-2", np.uint8), (len(kept), 1))])
        percent = False
    plain = arrays.from_bytes(np.arange(len(kept) + 1) * kept.shape[1], kept.ravel())
    values: np.typing.NDArray[np.float64] = arrays.to_numpy(plain.cast(pa.float64())) / (
        100 if percent else 1
    )
    return 0 - values if spelling.negative else values


def _finite(numbers: pa.Array) -> pa.Array:
    values = arrays.to_numpy(numbers)
    return arrays.from_numpy(values, np.isfinite(values))
