"""Where the year, month, day and time stand in a cell of a given shape (see `cells`)."""

import re
from dataclasses import dataclass
from functools import lru_cache

from millpond.core.tables.cells import shape_of

# English, German, French, Spanish, Portuguese, Italian and Dutch. Three letters or more will do.
_MONTHS = (
    "january januar jänner janvier enero janeiro gennaio januari",
    "february februar février febrero fevereiro febbraio februari",
    "march märz mrz maerz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maio maggio mei",
    "june juni juin junio junho giugno",
    "july juli juillet julio julho luglio",
    "august août agosto augustus",
    "september septembre septiembre setembro settembre",
    "october oktober octobre octubre outubro ottobre",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dezembro dicembre",
)
_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "MEZ": 1, "CEST": 2}
_ZONE_HOURS |= {"MESZ": 2, "EET": 2, "EEST": 3}
_PIECES = {
    "Y": "(?P<year>9999)",
    "y": "(?P<year>9999|99)",
    "m": "(?P<month>99?)",
    "d": "(?P<day>99?)(?:st|nd|rd|th)?",
    "B": r"(?P<name>[^\W\d_]{3,10})\.?",
    "Q": "(?P<quarter>9)",
    "W": "(?P<week>99?)",
    "F": "(?:FY|GJ) ?'?",
    "_": "[-./, ]{0,2}",
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_CLOCK = (
    r"(?:(?:T|,? +|_|-|:)(?P<hour>99?)(?:[:.]?(?P<minute>99)"
    r"(?:[:.]?(?P<second>99)(?:[.,:](?P<fraction>9+))?)?|(?= ?[AP]M))"
    r"(?: ?(?P<half>[AP])\.?M\.?)?"
    rf" ?(?P<zone>{'|'.join(_ZONE_HOURS)})?"
    r"(?:(?P<sign>[-+])(?P<zone_hours>99?)(?::?(?P<zone_minutes>99))?)?)?"
)
_DAYS = (
    "{Y}(?P<mark>[-./]) ?{m}(?P=mark) ?{d}",
    "{Y}年{m}月{d}日",
    r"(?P<first>99?)(?P<mark>[-./]) ?(?P<other>99?)(?P=mark) ?{Y}",
    "{d}{_}(?:de )?{B}{_}(?:de )?{Y}",
    "{B}{_}{d}[-./, ]{{1,2}}{Y}",
    "{Y}{_}{B}{_}{d}",
)
# Article numbers and versions look like these too, unless a time of day follows.
_DOUBTFUL_DAYS = (
    "(?P<first>99?)(?P<mark>[-./])(?P<other>99?)(?P=mark)(?P<year>99)",
    "{d}{_}{B}{_}(?P<year>99)",
    "{Y}(?P<month>99)(?P<day>99)",
)
_PERIODS = (
    "{Y}(?:{_}M|[-./ ]){m}",
    "{Y}年{m}月",
    "{m}[-./ ]{Y}",
    "{B}{_}'?{y}",
    "{Y}{_}{B}",
    "{Y}{_}Q{Q}",
    "Q{Q}{_}'?{y}",
    "{Q}Q{_}{y}",
    "{Y}{_}(?:W|KW|CW) ?{W}(?:-(?P<weekday>9))?",
    "(?:W|KW|CW|week) ?{W}[-./, ]{{1,2}}{Y}",
    "{Y}(?P<month>99)",
    "{Y}",
    "{Y}(?P<month>99)(?P<day>99)(?P<hour>99)(?P<minute>99)(?P<second>99)",
)
# These count from the start of a fiscal year. SAP writes the period with three digits.
_FISCAL = (
    "{F}{y}",
    "{F}{y}{_}Q{Q}",
    "Q{Q}{_}{F}{y}",
    "{F}{y}{_}P{m}",
    "{Y}{_}P{m}",
    "P{m}[-./, ]{{1,2}}(?:{F})?{y}",
    "{Y}[-./ ]?(?P<month>999)",
    "(?P<month>999)[-./]{Y}",
)


@dataclass(frozen=True)
class DateSpelling:
    """The places of a shape's digits by field, and what its letters say.

    `first` and `other` are the day and the month, in an order that the shape does not tell.
    """

    places: dict[str, tuple[int, int]]
    certain: bool
    fiscal: bool
    month: int | None
    half: str | None
    zone_hours: int | None
    zone_sign: int

    @property
    def days(self) -> int:
        """About how long the period is that such a cell names."""
        fields = self.places.keys() | ({"month"} if self.month else set())
        lengths = {"day": 1, "first": 1, "weekday": 1, "week": 7, "month": 28, "quarter": 90}
        return next((days for name, days in lengths.items() if name in fields), 365)


@lru_cache(maxsize=4096)
def date_spelling(shape: str) -> DateSpelling | None:
    """Return how a shape spells a date or a period, or None if it does not."""
    if len(shape) > 60 or "99" not in shape:
        return None
    for pattern, kind in _patterns():
        if not (match := pattern.fullmatch(shape)):
            continue
        found = {name: text for name, text in match.groupdict().items() if text}
        month = _month(found["name"]) if "name" in found else None
        if "name" in found and month is None:
            continue
        zone = _ZONE_HOURS[found["zone"].upper()] if "zone" in found else None
        return DateSpelling(
            places={name: match.span(name) for name, text in found.items() if text[0] == "9"},
            certain=kind is _DAYS or (kind is _DOUBTFUL_DAYS and ":" in shape),
            fiscal=kind is _FISCAL,
            month=month,
            half=found.get("half", "").upper() or None,
            zone_hours=0 if "sign" in found else zone,
            zone_sign=-1 if found.get("sign") == "-" else 1,
        )
    return None


def is_date(text: str) -> bool:
    """Tell whether one cell can only be meant as a date."""
    spelling = spelling_of(text)
    return spelling is not None and spelling.certain


def spelling_of(text: str) -> DateSpelling | None:
    return date_spelling(shape_of(text))


@lru_cache(maxsize=1)
def _patterns() -> list[tuple[re.Pattern[str], tuple[str, ...]]]:
    patterns: list[tuple[re.Pattern[str], tuple[str, ...]]] = []
    for kind in (_DAYS, _DOUBTFUL_DAYS, _PERIODS, _FISCAL):
        for form in kind:
            date = form.format_map(_PIECES)
            whole = date if kind in (_PERIODS, _FISCAL) else _WEEKDAY + date + _CLOCK
            patterns.append((re.compile(whole, re.IGNORECASE), kind))
    return patterns


def _month(name: str) -> int | None:
    fitting = [
        number
        for number, names in enumerate(_MONTHS, 1)
        if any(known.startswith(name.lower()) for known in names.split())
    ]
    return fitting[0] if len(fitting) == 1 else None
