"""`millpond rca`: find why parts fail a test."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

import typer

from millpond.cli.console import DEFAULT_CONFIG, print_table, progress
from millpond.cli.times import read_time
from millpond.core.errors import InputError

if TYPE_CHECKING:
    from millpond.rca import Findings, Target

# Parquet or Delta fits in one process up to this size on disk, and up to this many texts. Names
# that repeat on every row take next to no room on disk, but do in memory.
LOCAL_BYTES, LOCAL_TEXTS = 250_000_000, 50_000_000
_LEADS_SHOWN = 3


class Engine(StrEnum):
    """Where the scan runs."""

    auto = "auto"
    local = "local"
    spark = "spark"


def _option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def command(
    source: Annotated[
        str | None, typer.Argument(help="CSV, Excel, Parquet or Delta: wide, long or visits.")
    ] = None,
    target: Annotated[
        list[str] | None, _option("The test's result. Repeat it for several.", metavar="NAME")
    ] = None,
    fail: Annotated[
        str | None, _option("The failing value, or a limit such as '>5'.", metavar="VALUE")
    ] = None,
    part_id: Annotated[str | None, _option("The column of serial numbers.", metavar="COL")] = None,
    time: Annotated[str | None, _option("The column of times.", metavar="COL")] = None,
    ignore: Annotated[str, _option("Features or stations to leave out.", metavar="COL,COL")] = "",
    stations: Annotated[str, _option("The stations in process order.", metavar="A,B,C")] = "",
    engine: Annotated[
        Engine, typer.Option(help="auto takes Spark for large tables.")
    ] = Engine.auto,
    out: Annotated[Path, typer.Option(help="The folder for the results.", metavar="DIR")] = Path(),
    config: Annotated[Path | None, _option("Analyse the lake of this config, not a file.")] = None,
    all_tests: Annotated[bool, _option("With --config: every test.", "--all-tests")] = False,
    start: Annotated[
        str | None, _option("First day or time tested.", "--from", metavar="DATE")
    ] = None,
    end: Annotated[str | None, _option("Last day, or end time.", "--to", metavar="DATE")] = None,
    by_product: Annotated[
        bool, _option("Analyse each type of part apart.", "--by-product")
    ] = False,
    extractors: Annotated[
        Path | None, _option("A Python file of @rca.extractor functions.")
    ] = None,
    timezone: Annotated[str, typer.Option(help="Of times that carry no zone.")] = "UTC",
    day_first: Annotated[
        bool | None, _option("How to read 01/02/2027.", "--day-first/--month-first")
    ] = None,
    decimal: Annotated[str | None, _option("The decimal mark.", metavar=".|,")] = None,
    sheet: Annotated[str | None, _option("The workbook's sheet.", metavar="NAME")] = None,
    encoding: Annotated[str, typer.Option(help="Of a CSV file.")] = "utf-8",
) -> None:
    """Find why parts fail a test. Writes report.html, causes.csv and the affected parts.

    \b
    Examples:
      millpond rca parts.csv --target eol.result --fail NOK --out findings
      millpond rca --config millpond.toml --target eol.result --from 2027-01-04
    """
    if source is not None and config is not None:
        raise InputError("Give either a file or --config, not both.")
    if not target and not (all_tests and source is None):
        raise InputError("Name the test's result with --target, such as --target eol.result.")
    from millpond.rca.extractors import load_extractors

    with progress("Reading the table") as say:
        options: dict[str, Any] = {
            "fail": fail,
            "ignore": _names(ignore),
            "stations": _names(stations),
            "by_product": by_product,
            "extractors": load_extractors(extractors) if extractors else (),
            "progress": say,
        }
        if by_product or len(target or ()) > 1:
            options["skipped"] = _say_skipped
        if source is None:
            found = _on_lake(config, target, start, end, options)
        else:
            from millpond import rca

            options |= _window(start, end, _zone(timezone)) | {"part_id": part_id, "time": time}
            how = {"day_first": day_first, "decimal": decimal, "sheet": sheet, "encoding": encoding}
            texts = [part_id or "part_id", "station", "value"]
            table = _read(source, engine, text_columns=texts, timezone=timezone, **how)
            options["ignore"] = _names(ignore, table.schema.names)
            ordered = "://" not in source and not Path(source).is_dir()
            found = rca.analyze_many(
                table, target or (), timezone=timezone, row_order=ordered, **options
            )
        if not found:
            raise InputError("No test could be analysed.")
        say("Writing the report")
        folders = [out] if len(found) == 1 else _folders(out, found)
        for findings, folder in zip(found, folders, strict=True):
            findings.write(folder)
    for findings, folder in zip(found, folders, strict=True):
        print_findings(findings)
        print(f"\nReport: {folder / 'report.html'}\n")


def print_findings(findings: Findings) -> None:
    """Print the answer, the causes and the first leads."""
    title = findings.target + (f" of {findings.product}" if findings.product else "")
    failed = "" if findings.fail is None else f", {findings.failures:,} {findings.fail}"
    print(f"{title}: {findings.parts:,} parts{failed}, {findings.candidates:,} candidates.")
    for note in findings.notes:
        print(note)
    for name, (count, first) in findings.extractor_errors.items():
        print(f"The extractor {name} failed on {count:,} parts. The first error: {first}")
    print(f"\n{findings.answer}\n")
    rate: Callable[[float], str] = ("{:.4g}" if findings.fail is None else "{:.1%}").format
    rows = [
        (
            *(each.rank, each.verdict, each.rule, f"{each.parts:,}"),
            *(rate(each.mean_in), rate(each.mean_out)),
            "" if each.excess_failures is None else f"{each.excess_failures:,.0f}",
        )
        for each in findings.ranked[: len(findings.reported) + _LEADS_SHOWN]
    ]
    if rows:
        print_table(("Rank", "Verdict", "Rule", "Parts", "Inside", "Outside", "Excess"), rows)


def _on_lake(
    config: Path | None, tests: list[str] | None, start: str | None, end: str | None, options: Any
) -> list[Findings]:
    from millpond.core.config import load
    from millpond.pipelines.causes import analyze_lake

    if config is None and not DEFAULT_CONFIG.exists():
        raise InputError("Give a file to analyse, or a lake's config with --config.")
    lake = load(config or DEFAULT_CONFIG)
    return analyze_lake(lake, tests, **_window(start, end, _zone(lake.lake.timezone)), **options)


def _read(source: str, engine: Engine, **how: Any) -> Any:
    from millpond.core import tables
    from millpond.core.tables.reading import format_of

    form = "delta" if "://" in source else format_of(source)
    if engine is Engine.auto:
        is_large = "://" in source or (form != "text" and _is_large(Path(source)))
        engine = Engine.spark if is_large else Engine.local
    if engine is Engine.local:
        return tables.read_table(source, **how)
    from millpond.core import jars
    from millpond.core.spark import session

    if form != "text":  # Types are known, and trimming the station would hide it from the files.
        how["text_columns"] = ()
    needed = [jars.DELTA] * (form == "delta") + [jars.S3] * source.startswith("s3a://")
    return tables.read_spark(session(*needed), source, **how)


def _is_large(path: Path) -> bool:
    import pyarrow as pa
    from pyarrow.parquet import read_metadata

    files = [path] if path.is_file() else [f for f in path.rglob("*.parquet") if f.is_file()]
    if sum(each.stat().st_size for each in files) > LOCAL_BYTES:
        return True
    texts = 0
    for file in files:
        with suppress(OSError, pa.ArrowException):  # The reader will say what is wrong with it.
            footer = read_metadata(file)
            kinds = (column.physical_type for column in footer.schema)
            places = [place for place, kind in enumerate(kinds) if kind == "BYTE_ARRAY"]
            groups = map(footer.row_group, range(footer.num_row_groups))
            texts += sum(group.column(place).num_values for group in groups for place in places)
    return texts > LOCAL_TEXTS


def _window(start: str | None, end: str | None, zone: ZoneInfo) -> dict[str, Any]:
    return {"start": read_time(start, zone), "end": read_time(end, zone, is_last=True)}


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"'{name}' is no time zone. Name one like Europe/Berlin.") from None


def _names(text: str, columns: Iterable[str] = ()) -> list[str]:
    """Split a list at its commas, other than those within a column's name."""
    whole = [name for name in columns if "," in name and name in text]
    for name in sorted(whole, key=len, reverse=True):
        text = text.replace(name, "")
    return whole + [name.strip() for name in text.split(",") if name.strip()]


def _folders(out: Path, found: list[Findings]) -> list[Path]:
    """Return a folder for each target, named so that no name can lead out of `out`."""
    folders: list[Path] = []
    for number, findings in enumerate(found, 1):
        name = "-".join(filter(None, (findings.target, findings.product)))
        folder = out / re.sub(r"[^\w.-]|^\.+", "_", name)[:100]
        folders.append(folder if folder not in folders else out / f"{folder.name}-{number}")
    return folders


def _say_skipped(target: Target, error: InputError) -> None:
    product = f" of {target.product}" if target.product else ""
    print(f"Skipped {target.name}{product}: {error}", file=sys.stderr)
