"""`millpond trace`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from millpond.cli.console import DEFAULT_CONFIG, ConfigOption, print_table
from millpond.cli.times import read_time
from millpond.core.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

_ROWS_ON_A_TERMINAL = 50
_RECALL_LIST = ["aid", "product", "asset", "begin_time", "end_time", "is_scrap", "part_id", "uid"]


def command(
    label: Annotated[str | None, typer.Argument(help="A label (AID), UID or part id.")] = None,
    forward: Annotated[
        bool, typer.Option("--forward", help="List the finished products that it went into.")
    ] = False,
    machine: Annotated[
        str | None, typer.Option(help="Trace forward from all that was on this asset.")
    ] = None,
    finding: Annotated[
        str | None, typer.Option(help="Trace forward from this finding_id of gold.causes.")
    ] = None,
    start: Annotated[str | None, typer.Option("--from", help="Forward: from this time.")] = None,
    end: Annotated[
        str | None, typer.Option("--to", help="Forward: up to this time, or through this day.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(help="Backward: the part that bore a reused label at this time.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write a .csv, .xlsx or .parquet file instead.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show what went into a part, as a tree with every tag; or what it went into, as a recall list.

    Times are ISO 8601, in the lake's time zone unless they have an offset. A recall list is CSV
    when piped.

    \b
    Examples: millpond trace GB-0042
              millpond trace LOT-17 --forward --out recall.xlsx
              millpond trace --machine acme/aachen/hpdc1 --from 2027-01-04T06:00 --to 2027-01-04
    """
    from millpond.core.config import load
    from millpond.pipelines import trace, trace_tree
    from millpond.pipelines.reader import LakeReader

    if sum(source is not None for source in (label, machine, finding)) != 1:
        raise InputError("Give one of a label, --machine or --finding.")
    is_backward = label is not None and not forward
    if at and not is_backward:
        raise InputError("--at is for a backward trace. Use --from and --to.")
    if (start or end) and (is_backward or finding):
        raise InputError("--from and --to go with --forward or --machine.")
    label = label and label.encode(errors="replace").decode()  # A shell can pass any bytes.
    lake = load(config).lake
    reader, zone = LakeReader(lake), ZoneInfo(lake.timezone)
    since, until = read_time(start, zone), read_time(end or at, zone, is_last=True)

    if label is None:
        found = (
            trace.forward_from_machine(reader, machine, since, until)
            if machine is not None
            else trace.forward_from_finding(reader, finding or "")
        )
    elif forward:
        found = trace.forward(reader, label, start=since, end=until)
    else:
        found = trace.backward(reader, label, at=until)

    if is_backward and not out:
        sys.stdout.writelines(f"{line}\n" for line in trace_tree.as_lines(found, zone))
    else:
        rows = trace_tree.as_table(found) if is_backward else found.finished.select(_RECALL_LIST)
        _deliver(rows, out, zone)
    for note in found.notes:
        print(f"Note: {note}", file=sys.stderr)


def _deliver(rows: pa.Table, out: Path | None, zone: ZoneInfo) -> None:
    if out or not sys.stdout.isatty():
        from millpond.core.tables import write_table

        write_table(rows, out or sys.stdout.buffer)
        if out:
            print(f"Wrote {len(rows):,} rows to {out}")
        return
    shown = [
        (
            *(row[name] for name in ("aid", "product", "asset")),
            f"{row['begin_time'].astimezone(zone):%Y-%m-%d %H:%M:%S}",
            "scrap" if row["is_scrap"] else "",
        )
        for row in rows.slice(0, _ROWS_ON_A_TERMINAL).to_pylist()
    ]
    print_table(("Label", "Product", "Last at", "Since", ""), shown)
    more = (
        f", the first {len(shown)} shown. Use --out FILE for all" if len(rows) > len(shown) else ""
    )
    print(f"{len(rows):,} on the recall list{more}.")
