"""`millpond export`."""

import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import typer

from millpond.cli.console import DEFAULT_CONFIG, ConfigOption, progress
from millpond.cli.rounds import FollowOption
from millpond.cli.times import read_time
from millpond.core.config import Config, load
from millpond.core.errors import ConfigError, InputError, SetupError


def command(
    tables: Annotated[
        list[str] | None,
        typer.Argument(help="Tables to write to files, such as silver.parts or parts_with_tags."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    follow: FollowOption = False,
    out: Annotated[
        Path | None, typer.Option(help="The files' folder; by default this one.")
    ] = None,
    format: Annotated[
        Literal["csv", "parquet", "xlsx"] | None, typer.Option(help="The files' format; csv.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", help="The first day or time, as 2027-01-04T06:00.")
    ] = None,
    end: Annotated[str | None, typer.Option("--to", help="The last day or time.")] = None,
    asset: Annotated[
        list[str] | None, typer.Option(help="Only this asset and those below it. May be repeated.")
    ] = None,
) -> None:
    """Bring the config's SQL databases and HTTP endpoints up to date, or write tables to files.

    \b
    Examples:
      millpond export --follow
      millpond export parts_with_tags --format xlsx --from 2027-01-04 --out extracts
    """
    if tables and follow:
        raise InputError("--follow is for databases and endpoints. Files are written once.")
    if not tables and any((out, format, start, end, asset)):
        raise InputError("Name the tables to write, as in: millpond export silver.parts --out DIR")
    settings = load(config)
    if not tables:
        _keep_current(settings, follow=follow)
        return
    zone = ZoneInfo(settings.lake.timezone)
    first, last = read_time(start, zone), read_time(end, zone, is_last=True)
    if first and last and first > last:
        raise InputError("--from is after --to. Swap them.")

    from millpond.serving.engine import Engine
    from millpond.serving.exports.extracts import why_empty, write_extract
    from millpond.serving.exports.sources import find_source
    from millpond.serving.view import View

    sources = [find_source(name) for name in tables]
    with View(Engine(settings.lake), asset or None) as view:
        for source in sources:
            path = (out or Path()) / f"{source.name}.{format or 'csv'}"
            with progress(f"Writing {source.name}"):
                count = write_extract(view, source, path, first, last)
            print(f"Wrote {count:,} rows to {path}")
            if not count and (reason := why_empty(view, source)):
                print(f"Note: {reason}", file=sys.stderr)


def _keep_current(settings: Config, *, follow: bool) -> None:
    if not settings.exports and not settings.push:
        raise ConfigError(
            "The config has no [[exports]] or [[push]]. Add one, "
            "or name tables to write to files, as in: millpond export silver.parts"
        )
    from millpond.serving import jobs
    from millpond.serving.engine import Engine
    from millpond.serving.exports.database import DatabaseExport
    from millpond.serving.push.outbox import Outbox

    stop = threading.Event()
    engine = Engine(settings.lake)
    work: list[jobs.Job] = [*map(DatabaseExport, settings.exports)]
    work += [Outbox(endpoint, stop) for endpoint in settings.push]
    if follow:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with jobs.following(work, engine, stop), suppress(KeyboardInterrupt):
            stop.wait()
        return
    with progress("Exporting") as say:
        counts, problems = jobs.run_once(work, engine, say)
    if counts or not problems:
        print(jobs.summary(counts))
    if problems:
        raise SetupError("\n".join(problems))
