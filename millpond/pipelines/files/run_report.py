"""A finished run's report: its curves and statistics, in one small offline page.

The curves are plain SVG. With Plotly's bundle each of thousands of reports would take 4 MB.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from millpond.core import pages
from millpond.core.control_charts import Values
from millpond.core.tables import arrays

WIDTH, HEIGHT = 900, 160


def report_path(asset: str, run_id: str, sha256: str) -> str:
    """Return a report's path from the lake's root. Each version of a file has its own."""
    steps = [re.sub(r"[^A-Za-z0-9_-]", "_", step)[:80] for step in [*asset.split("/"), run_id]]
    return f"reports/runs/{'/'.join(steps)}-{sha256[:8]}.html"


def render_run(run: Mapping[str, Any], readings: Sequence[Mapping[str, Any]], timezone: str) -> str:
    """Return the page for a row of silver.runs and its readings, one set of columns a variable."""
    curves = []
    for variable in readings:
        seconds = (arrays.to_numpy(variable["time"]) - run["start_time"]) / 1e6
        order = np.argsort(seconds, kind="stable")
        curves.append(
            _curve(variable["tag"], seconds[order], arrays.to_numpy(variable["number"])[order])
        )
    started = datetime.fromtimestamp(run["start_time"] / 1e6, ZoneInfo(timezone))
    return pages.render(
        __package__,
        "run.html",
        run=run,
        started=f"{started:%Y-%m-%d %H:%M:%S %Z}",
        seconds=(run["end_time"] - run["start_time"]) / 1e6,
        curves=curves,
        width=WIDTH,
        height=HEIGHT,
    )


def _curve(name: str, seconds: Values, values: Values) -> dict[str, Any]:
    low, high = float(values.min()), float(values.max())
    across = seconds / (seconds[-1] or 1) * WIDTH
    down = (
        (high - values) / (high - low) * HEIGHT if high > low else np.full(len(values), HEIGHT / 2)
    )
    if len(values) > 2 * WIDTH:
        # Keep each pixel's least and greatest value, so that a spike stays in sight.
        starts = np.flatnonzero(np.diff(across.astype(np.int64), prepend=-1))
        extremes = [np.maximum.reduceat(down, starts), np.minimum.reduceat(down, starts)]
        across, down = np.repeat(across[starts], 2), np.column_stack(extremes).ravel()
    points = np.rint(np.column_stack([across, down])).astype(np.int64).ravel()
    return {
        "name": name,
        "points": " ".join(map(str, points.tolist())),
        "seconds": float(seconds[-1]),
        "count": len(values),
        "mean": float(values.mean()),
        "deviation": float(values.std(ddof=1)) if len(values) > 1 else 0.0,
        "low": low,
        "median": float(np.median(values)),
        "high": high,
    }
