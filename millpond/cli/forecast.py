"""`millpond forecast`."""

from __future__ import annotations

import operator
import re
import runpy
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from millpond.cli.console import DEFAULT_CONFIG, print_table, progress
from millpond.core.errors import InputError

if TYPE_CHECKING:
    from millpond.pipelines.lake import Lake

Engine = Literal["auto", "local", "spark"]
Format = Literal["csv", "parquet", "xlsx", "delta"]
# Parquet or Delta with more cells than this takes over about 6 GB of memory in the local engine.
_LOCAL_CELLS = 300_000_000


def command(
    source: Annotated[
        str, typer.Argument(help="CSV, Excel, Parquet, Delta, a database's URL or a lake table.")
    ],
    horizon: Annotated[int, Option(help="How many periods to forecast.")],
    time: Annotated[
        str | None, Option(help="The date column, or YEAR,MONTH; none if periods are columns.")
    ] = None,
    value: Annotated[
        str | None, Option(help="What to forecast: revenue, or revenue,cost, or profit/revenue.")
    ] = None,
    hierarchy: Annotated[
        list[str] | None,
        Option(help='/ nests and * crosses. Repeat as "COMPANY: a/b" for each company of --by.'),
    ] = None,
    keys: Annotated[
        str | None, Option(help="Columns of independent series, with no totals.")
    ] = None,
    by: Annotated[str | None, Option(help="Columns that split separate hierarchies.")] = None,
    reconcile: Annotated[
        str, Option(help="mint-robust, mint, wls, ols, bottom-up, top-down or none.")
    ] = "mint-robust",
    preset: Annotated[str, Option(help="fast, default or thorough.")] = "default",
    model: Annotated[
        str | None, Option(help="Models to combine, as ets,log-theta; or FILE.py:FUNCTION.")
    ] = None,
    level: Annotated[float, Option(help="The intervals' coverage, in percent.")] = 80,
    frequency: Annotated[
        str | None, Option(help="Sum rows to daily, weekly, monthly, quarterly or yearly.")
    ] = None,
    fiscal_year_start: Annotated[int, Option(help="The fiscal year's first month, 1 to 12.")] = 1,
    country: Annotated[
        str | None, Option(help="Allow for working days, as in DE or DE-BY.")
    ] = None,
    until: Annotated[
        str | None, Option(help="The last closed period, as in 2026-12; later rows are left out.")
    ] = None,
    overrides: Annotated[Path | None, Option(help="Pinned values: keys, period, forecast.")] = None,
    backtest: Annotated[
        bool, Option("--backtest", help="Score the last periods by level.")
    ] = False,
    engine: Annotated[Engine, Option(help="auto takes Spark for remote or huge input.")] = "auto",
    format: Annotated[Format, Option(help="Of the forecast file.")] = "csv",
    out: Annotated[Path, Option(help="The folder for the forecast and its report.")] = Path(),
    to: Annotated[str | None, Option(help="Also write table --name at this database URL.")] = None,
    config: Annotated[
        Path | None, Option(help="Also keep a version in this config's lake.")
    ] = None,
    name: Annotated[str, Option(help="The forecast's name in the lake or database.")] = "",
    query: Annotated[str | None, Option(help="A database's table, or a SELECT.")] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None,
    day_first: Annotated[
        bool | None, Option("--day-first/--month-first", help="How to read 01/02/2027.")
    ] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, . or , if unclear.")] = None,
    encoding: Annotated[str, Option(help="Of a CSV file, such as cp1252.")] = "utf-8",
    timezone: Annotated[str | None, Option(help="Where days begin, as in Europe/Berlin.")] = None,
) -> None:
    """Forecast series so that they add up across a hierarchy. Writes forecast.csv and report.html.

    \b
    Example:
      millpond forecast sales.csv --time date --value revenue --horizon 18 \\
          --hierarchy "division/product * region" --out plan
    """
    with progress("Reading") as say:
        from millpond import forecasting
        from millpond.core.tables import read_table, write_table
        from millpond.core.tables.threads import in_threads
        from millpond.forecasting.layout import key_names

        _make_folder(out)
        written = [out / f"forecast.{format}", out / "report.html"]
        for given in (Path(source), overrides):
            if given and given.resolve() == written[0].resolve():
                raise InputError(f"{given} would be overwritten. Choose another folder with --out.")
        structures = _structures(hierarchy or [])
        lake = _lake(config or (DEFAULT_CONFIG if _names_lake_table(source) else None))
        timezone = timezone or (lake.config.timezone if lake else None)
        key_columns = key_names(structures, keys, by)
        reading: dict[str, Any] = {
            "timezone": timezone or "UTC",
            "day_first": day_first,
            "decimal": decimal,
            "encoding": encoding,
            "fiscal_year_start": fiscal_year_start,
        }
        columns = {"text_columns": key_columns, "date_columns": [time] if time else []}
        as_typed = [
            *key_columns,
            *(f"{key}_key" for key in key_columns),
            "period",
            time or "period",
        ]
        pins = overrides and read_table(overrides, text_columns=as_typed, **reading)
        result = forecasting.forecast(
            _read(source, engine, lake, reading | columns | {"query": query, "sheet": sheet}),
            horizon=horizon,
            time=time,
            value=value,
            hierarchy=structures,
            keys=keys,
            by=by,
            reconcile=reconcile,
            preset=preset,
            model=_model(model),
            level=level,
            frequency=frequency,
            fiscal_year_start=fiscal_year_start,
            country=country,
            until=until,
            overrides=pins,
            backtest=backtest,
            timezone=timezone or ("UTC" if engine == "spark" else None),
            day_first=day_first,
            decimal=decimal,
            progress=say,
        )
        say("Writing")
        name = name or ",".join(kpi.name for kpi in result.plan.layout.kpis)
        notes = result.notes()
        writers = partial(result.write, written[0]), partial(result.write_report, written[1])
        list(in_threads(operator.call, writers))
        if result.accuracy is not None:
            written.append(out / "backtest.csv")
            write_table(result.accuracy, written[-1])
        notes.append(f"Wrote {', '.join(map(str, written))}.")
        if to:
            result.write(to, name=f"{name}_forecast")
            notes.append(f"Wrote the database's table {name}_forecast.")
        if lake:
            from millpond.pipelines.forecasts import publish

            say("Publishing to the lake")
            notes.append(
                f"In gold.forecasts this is '{name}', version {publish(lake, result, name)}."
            )
    if result.accuracy is not None:
        rows = [list(row.values()) for row in result.accuracy.to_pylist()]
        cells = [[f"{c:,.3f}" if isinstance(c, float) else c for c in row] for row in rows]
        print_table(result.accuracy.column_names, cells)
    print("\n".join(notes))


def _make_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {out} can't be made: {error.strerror}.") from None


def _structures(texts: list[str]) -> dict[str, str] | None:
    """Return each company's hierarchy; the one under "" holds for all others."""
    parts = [text.rpartition(": ") for text in texts]
    structures = {company.strip(): text for company, _, text in parts}
    if len(structures) < len(texts):
        raise InputError('Give --hierarchy once, or once a company, as "COMPANY: a/b".')
    return structures or None


def _model(text: str | None) -> Any:
    """Return model names as they are, or load FILE.py:FUNCTION."""
    if not text or not (match := re.fullmatch(r"(.+\.py)(?::(\w+))?", text)):
        return text
    try:
        defined = runpy.run_path(match[1])
    except Exception as error:
        raise InputError(f"{match[1]} can't be loaded: {type(error).__name__}: {error}") from None
    if not callable(function := defined.get(match[2])):
        raise InputError(f"Name a function that {match[1]} defines, as in {match[1]}:my_model.")
    return function


def _names_lake_table(source: str) -> bool:
    return bool(re.fullmatch(r"(bronze|silver|gold)\.\w+", source)) and not Path(source).exists()


def _lake(config: Path | None) -> Lake | None:
    if config is None:
        return None
    from millpond.core.config import load
    from millpond.pipelines.lake import Lake

    return Lake(load(config).lake)


def _read(source: str, engine: str, lake: Lake | None, options: dict[str, Any]) -> Any:
    from millpond.core import jars
    from millpond.core.spark import session
    from millpond.core.tables import read_spark, read_table

    if lake and _names_lake_table(source):
        from millpond.pipelines.reader import LakeReader
        from millpond.pipelines.tables import find_table

        on_spark = engine == "spark" or lake.config.catalog
        return (lake if on_spark else LakeReader(lake.config)).read(find_table(source))
    path, remote = Path(source), source.startswith(("s3a://", "abfss://", "gs://", "hdfs://"))
    files = list(path.rglob("*.parquet")) if path.is_dir() else [path] * (path.suffix == ".parquet")
    if remote or files:  # These have types, so their columns need no second pass.
        options |= {"text_columns": (), "date_columns": ()}
    if engine == "local" or (engine == "auto" and not remote and _cells(files) <= _LOCAL_CELLS):
        return read_table(source, **options)
    packages = [jars.DELTA] if remote or (path / "_delta_log").is_dir() else []
    packages += [jars.S3] if source.startswith("s3a:") else []
    return read_spark(lake.spark if lake else session(*packages), source, **options)


def _cells(files: list[Path]) -> int:
    """Count by the files' footers: a ledger packs so well that its size in bytes says little."""
    cells = 0
    for file in files:
        import pyarrow.parquet

        with suppress(OSError, ValueError):  # The reader will say what is wrong.
            footer = pyarrow.parquet.read_metadata(file)
            cells += footer.num_rows * footer.num_columns
    return cells
