"""`millpond status`."""

from datetime import datetime
from typing import Annotated

import typer

from millpond.cli.console import DEFAULT_CONFIG, ConfigOption, print_table

_HEADINGS = {
    "source": "Source",
    "last_time": "Last message (UTC)",
    "samples": "Samples",
    "samples_per_second": "Throughput (/s)",
    "latency_seconds": "Latency (s)",
    "latency_scaled": "Scaled",
    "order": "Order",
    "gaps": "Gaps",
    "rejects": "Rejects",
    "unknown": "Unknown",
}


def command(
    config: ConfigOption = DEFAULT_CONFIG,
    windows: Annotated[
        int, typer.Option(min=0, help="List this many of the newest 10 s windows instead.")
    ] = 0,
) -> None:
    """Show how each source's data is arriving, as of the last refine.

    Throughput, latency and order are of a source's last five minutes. Scaled places the latency
    between its least (0) and greatest (1). Order is 1 when messages arrive in sequence.

    \b
    Example: millpond status --windows 30
    """
    from millpond.core.config import load
    from millpond.pipelines.lake import Lake
    from millpond.pipelines.reader import LakeReader
    from millpond.pipelines.status import summarize
    from millpond.pipelines.tables.health import PIPELINE_HEALTH

    lake = load(config).lake
    if lake.catalog:
        health = Lake(lake).read(PIPELINE_HEALTH).toArrow()
    else:
        health = LakeReader(lake).read(PIPELINE_HEALTH)
    if not health.num_rows:
        print("Nothing has arrived yet. Run `millpond ingest`, then `millpond refine`.")
        return
    if windows:
        newest = health.sort_by([("window_start", "descending"), ("source", "ascending")])
        headings = {"window_start": "Window (UTC)", **_HEADINGS}
        rows = newest.slice(0, windows).to_pylist()
    else:
        headings, rows = _HEADINGS, summarize(health)
    print_table(list(headings.values()), ([_cell(row[key]) for key in headings] for row in rows))


def _cell(value: object) -> object:
    match value:
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}"
        case float():
            return f"{value:,.2f}"
        case int():
            return f"{value:,}"
    return value
