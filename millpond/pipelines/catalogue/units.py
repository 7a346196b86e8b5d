"""Converting between units as controllers spell them."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from millpond.pipelines.catalogue.vocabulary import QUANTITIES

if TYPE_CHECKING:
    from pint import UnitRegistry

# Spellings that pint doesn't know, or reads as coulomb, farad or a yarn count.
_SPELLINGS = {
    "c": "degC",
    "f": "degF",
    "degc": "degC",
    "degf": "degF",
    "cel": "degC",
    "nm": "N*m",
    "lpm": "l/min",
    "gpm": "gallon/min",
    "bar": "bar",
    "psi": "psi",
}


@cache
def _registry() -> UnitRegistry[Any]:
    import pint

    return pint.UnitRegistry()


@lru_cache(maxsize=10_000)
def conversion(unit: str, target: str) -> tuple[float, float] | None:
    """Return the scale and shift that turn a value in one unit into the other, if there are any."""
    if unit == target:
        return 1.0, 0.0
    spelled = _spell(unit), _spell(target)
    if None in spelled:
        return None
    try:
        zero, thousand = (_registry().Quantity(x, spelled[0]).m_as(spelled[1]) for x in (0.0, 1e3))
    except Exception:  # Pint's parser raises a dozen unrelated kinds on text that is no unit.
        return None
    # Rounded, since pint goes through base units and leaves 1 mm as 0.9999999999999999 mm.
    return float(f"{(thousand - zero) / 1e3:.14g}"), float(f"{zero:.14g}")


def quantity_of(unit: str) -> str | None:
    """Return which of the vocabulary's quantities a unit measures."""
    return next((name for name, (to, _) in QUANTITIES.items() if conversion(unit, to)), None)


def _spell(unit: str) -> str | None:
    unit = unit.strip().strip("[]").replace("º", "°").replace("℃", "°C").replace("° ", "°")
    if unit != "nm" and (known := _SPELLINGS.get(unit.lower().replace(" ", ""))):
        return known
    unit = re.sub(
        r"(?<=[^\W\d])\^?(-?\d)(?!\d)", r"**\1", unit.translate(str.maketrans("²³", "23"))
    )
    bare = re.sub(r"(?<=[^\W\d])\*\*-?\d|^1/", " ", unit)
    # Pint evaluates arithmetic, so a tower of powers from a server would hang it.
    return unit if 0 < len(unit) <= 60 and not re.search(r"\d|\^|\*\*", bare) else None
