"""`millpond signals`."""

import json
import sys
from datetime import UTC, timedelta
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from millpond.cli.console import DEFAULT_CONFIG, ConfigOption, print_table
from millpond.cli.times import read_time
from millpond.core.errors import InputError

_LISTED = ["asset", "tag", "subsystem", "quantity", "unit", "lower_limit", "upper_limit", "concept"]


def command(
    concept: Annotated[str | None, typer.Argument(help="Only signals with this meaning.")] = None,
    asset: Annotated[str | None, typer.Option(help="Only at or below this asset.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the concept's readings here: CSV, Parquet or Excel.")
    ] = None,
    unit: Annotated[str | None, typer.Option(help="The unit to write those readings in.")] = None,
    start: Annotated[str | None, typer.Option("--from", help="Readings from this time.")] = None,
    end: Annotated[
        str | None, typer.Option("--to", help="Readings up to this time or day.")
    ] = None,
    json_ld: Annotated[
        bool, typer.Option("--json-ld", help="Print the vocabulary and the signals as JSON-LD.")
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """List the signal catalogue, or take one concept's readings from every machine in one unit.

    \b
    Example: millpond signals melt_temperature --unit K --out melt.csv
    """
    from millpond.core.config import load
    from millpond.core.tables import write_table
    from millpond.pipelines.catalogue.selection import find_signals, read_concept
    from millpond.pipelines.catalogue.vocabulary import as_json_ld

    if (unit or start or end or out) and not (concept and out and not json_ld):
        raise InputError(
            "To take readings, give a concept and --out, without --json-ld: "
            "millpond signals melt_temperature --unit K --out melt.csv"
        )
    settings = load(config)
    if concept and out:
        zone = ZoneInfo(settings.lake.timezone)
        since, last = read_time(start, zone), read_time(end, zone, is_last=True)
        until = last and last.astimezone(UTC) + timedelta(microseconds=1)
        readings = read_concept(settings, concept, unit, asset=asset, start=since, end=until)
        write_table(readings, out)
        print(f"Wrote {len(readings):,} readings to {out}.")
        return
    signals = find_signals(settings, concept, asset)
    if not len(signals) and not json_ld:
        fix = "Check [lake] path, and run `millpond ingest` and `millpond refine`"
        if concept or asset:
            fix = "Give no concept and no --asset to list them all"
        print(f"Note: No signal was found. {fix}.", file=sys.stderr)
    if json_ld:
        print(json.dumps(as_json_ld(signals.to_pylist()), indent=1, ensure_ascii=False))
    elif sys.stdout.isatty():
        print_table(_LISTED, (row.values() for row in signals.select(_LISTED).to_pylist()))
    else:
        write_table(signals.drop_columns("hierarchy"), sys.stdout.buffer)
