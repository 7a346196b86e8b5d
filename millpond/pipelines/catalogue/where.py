"""Conditions for `LakeReader.read` on names and a stretch of time."""

from datetime import UTC, datetime

from millpond.core.errors import InputError
from millpond.pipelines.reader import literal


def conditions(
    column: str, start: datetime | None, end: datetime | None, **equal: str | None
) -> str:
    """Return a condition from `start` to before `end`. What is None doesn't bind."""
    terms = [f"{name} = {literal(value)}" for name, value in equal.items() if value is not None]
    for comparison, time in ((">=", start), ("<", end)):
        if time and time.tzinfo is None:
            raise InputError(f"{time} has no time zone. Give one, such as tzinfo=UTC.")
        if time:
            terms.append(f"{column} {comparison} {literal(time.astimezone(UTC).isoformat())}")
    return " AND ".join(terms)
