"""Column names: finding the one that a user means, and making a header's names distinct."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from millpond.core.errors import InputError, suggest


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Return what `Part ID`, `part_id` and `partId` have in common."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def match_column(names: Iterable[str], wanted: str) -> str | None:
    """Return the column of this name, ignoring case and then spacing if need be, or None."""
    names = list(names)
    for spelling in (str, str.casefold, fold):
        found = [name for name in names if spelling(name) == spelling(wanted)]
        if len(found) > 1:
            raise InputError(f"'{wanted}' could be the column '{found[0]}' or '{found[1]}'.")
        if found:
            return found[0]
    return None


def find_column(names: Iterable[str], wanted: str) -> str:
    """Return the column that `match_column` finds, or raise an InputError with the nearest."""
    names = list(names)
    if (found := match_column(names, wanted)) is None:
        raise InputError(f"There is no column '{wanted}'. {suggest(wanted, names)}")
    return found


def distinct_names(header: Iterable[str]) -> list[str]:
    """Name a blank header `column_3` by its place, and a repeated one `torque_2`."""
    given = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in header]
    reserved = set(given)
    names: dict[str, None] = {}
    for place, cell in enumerate(given, 1):
        name = stem = cell or f"column_{place}"
        repeat = 1
        while name in names or (name != cell and name in reserved):
            repeat += 1
            name = f"{stem}_{repeat}"
        names[name] = None
    return list(names)
