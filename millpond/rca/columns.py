"""A feature as the statistics see it: one value for each part, and what its name suggests."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import numpy.typing as npt

type Floats = npt.NDArray[np.float64]
type Ints = npt.NDArray[np.int64]
type Mask = npt.NDArray[np.bool_]
type Tolerances = Mapping[str, tuple[float | None, float | None]]

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DOT = re.compile(r"\.(?![\s(\[]|$)")  # not that of "Serial No." or "Temp. (°C)"
_NUMBERING = {"id", "no", "nr", "num", "number", "code", "idx", "index", "uid", "uuid"}
_EQUIPMENT = {
    *("machine", "tool", "fixture", "cavity", "nest", "die", "mold", "mould", "spindle", "head"),
    *("tester", "bench", "rig", "line", "lane", "operator", "chamber", "oven", "press", "robot"),
    *("station", "cell", "slot", "socket", "jig", "pallet", "carrier", "supplier", "recipe"),
}
_LOTS = {"lot", "batch", "charge", "heat", "melt", "coil", "reel", "order"}


@dataclass(frozen=True, eq=False)
class Column:
    """A feature's values, with NaN for missing. A label's values index its `levels`."""

    name: str
    station: str
    values: Floats
    levels: tuple[str, ...] | None = None
    derived: bool = False  # Worked out here, such as the shift, and not recorded by the plant.

    def take(self, rows: Ints) -> Self:
        """Return the column for these parts only."""
        return replace(self, values=self.values[rows])

    @cached_property
    def codes(self) -> dict[str, int]:
        """The value of each level, by its name without case."""
        return {level.casefold(): code for code, level in enumerate(self.levels or ())}

    @property
    def is_assignment(self) -> bool:
        """Whether it says which machine, tool or lot a part got, and not what was measured."""
        if self.levels is not None:
            return True
        return is_whole(self.values) and (names_equipment(self.name) or names_lot(self.name))

    def spell(self, value: float) -> str:
        """Return one of the values as a person would write it."""
        return f"{value:.15g}" if self.levels is None else self.levels[int(value)]


def station_of(name: str) -> str:
    """Return the station of `station.parameter`, or nothing for a name with no such dot."""
    station, *parameter = _DOT.split(name, maxsplit=1)
    return station if parameter else ""


def is_whole(values: Floats) -> bool:
    """Whether every value that is there is a whole number."""
    if any(each % 1 > 0 for each in values[:4].tolist()):  # which settles most measurements
        return False
    return not (np.abs(values - np.rint(values)) > 0).any()


def names_equipment(name: str) -> bool:
    """Whether a name ends like `machine` or `tool_id`."""
    return _subject(name) in _EQUIPMENT


def names_lot(name: str) -> bool:
    """Whether a name ends like `lot` or `BatchNo`."""
    return _subject(name) in _LOTS


def names_identifier(name: str) -> bool:
    """Whether a name ends like `serial` or `workpiece_id`."""
    return bool({*_words(name)[-1:]} & {*_NUMBERING, "serial", "sn", "barcode"})


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(_DOT.split(name)[-1])]


def _subject(name: str) -> str:
    return next((word for word in reversed(_words(name)) if word not in _NUMBERING), "")
