"""Spark SQL conditions that let Delta skip files, with users' text quoted."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

HOUR_US = 3_600_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MOST_RANGES = 32  # A longer condition costs more to plan than it saves in reading.


@dataclass(frozen=True, order=True)
class Span:
    """A stretch of one asset's time, both ends included, in microseconds since 1970."""

    asset: str
    start_us: int
    end_us: int


def text(value: str) -> str:
    """Return text as a Spark SQL string."""
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return "'" + escaped.replace("${", "$\\u007B") + "'"  # Spark fills in ${...} before parsing.


def instant(microseconds: int) -> str:
    """Return a time as a Spark SQL literal that means the same in any session time zone."""
    return f"TIMESTAMP '{(_EPOCH + timedelta(microseconds=microseconds)).isoformat()}'"


def one_of(column: str, values: Iterable[str]) -> str:
    listed = ", ".join(map(text, sorted(set(values))))
    return f"`{column}` IN ({listed})" if listed else "false"


def during(column: str, ranges: Iterable[tuple[int, int]]) -> str:
    """Return a condition that holds in all these ranges of time, and in as little else as pays."""
    merged: list[list[int]] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1] + 1:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    if not merged:
        return "false"
    widest = sorted(range(1, len(merged)), key=lambda i: merged[i - 1][1] - merged[i][0])
    cuts = sorted(widest[: _MOST_RANGES - 1])
    terms = (  # Delta refuses BETWEEN in the condition of a replace.
        f"`{column}` >= {instant(merged[first][0])} AND `{column}` <= {instant(merged[end - 1][1])}"
        for first, end in zip([0, *cuts], [*cuts, len(merged)], strict=True)
    )
    return f"({' OR '.join(terms)})"


def covering(spans: Iterable[Span], column: str = "time") -> str:
    """Return a condition on `asset` and a time that holds for at least these spans."""
    spans = list(spans)
    times = during(column, ((span.start_us, span.end_us) for span in spans))
    return f"{one_of('asset', (span.asset for span in spans))} AND {times}"
