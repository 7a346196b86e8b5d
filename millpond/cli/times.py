"""Times given as options."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from millpond.core.errors import InputError


def read_time(text: str | None, zone: ZoneInfo, *, is_last: bool = False) -> datetime | None:
    """Read an ISO 8601 time, in a zone unless it has an offset.

    The last time of a span takes in all of a bare day, and the later of two in a clock change.
    """
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
        if is_last and len(text) <= len("2027-01-04"):
            time += timedelta(days=1, microseconds=-1)
    except (ValueError, OverflowError):
        raise InputError(f"'{text}' is not a time. Write it like 2027-01-04T06:00.") from None
    return time if time.tzinfo else time.replace(tzinfo=zone, fold=is_last)
