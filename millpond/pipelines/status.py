"""gold.pipeline_health, condensed to a row for each source."""

from datetime import timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from millpond.pipelines.tables.health import WINDOW_SECONDS

RECENT = timedelta(minutes=5)
_TOTALS = ("messages", "samples", "gaps", "rejects", "unknown")


def summarize(health: pa.Table) -> list[dict[str, Any]]:
    """Return each source's totals, with its rate, latency and order over its last five minutes.

    `latency_scaled` places that latency between the least and the greatest in all of `health`.
    """
    sources = sorted(pc.unique(health["source"]).drop_null().to_pylist())
    return [_summarize(name, health.filter(pc.field("source") == name)) for name in sources]


def _summarize(source: str, windows: pa.Table) -> dict[str, Any]:
    newest = pc.max(windows["window_start"]).as_py()
    recent = windows.filter(pc.field("window_start") > newest - RECENT)
    seconds = (newest - pc.min(recent["window_start"]).as_py()).total_seconds() + WINDOW_SECONDS
    latency = pc.mean(recent["latency_seconds"]).as_py()
    least, most = pc.min(windows["latency_min"]).as_py(), pc.max(windows["latency_max"]).as_py()
    spread = latency is not None and most > least
    return {
        "source": source,
        "last_time": pc.max(windows["last_time"]).as_py(),
        "samples_per_second": pc.sum(recent["samples"]).as_py() / seconds,
        "latency_seconds": latency,
        "latency_scaled": (latency - least) / (most - least) if spread else None,
        "order": pc.mean(recent["order"]).as_py(),
        **{name: pc.sum(windows[name]).as_py() for name in _TOTALS},
    }
