"""The entry point. Only the module of the command that was asked for is imported."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from millpond.core.errors import MillpondError, suggest

if TYPE_CHECKING:
    from typer import Typer

# Each name is a module here with a function `command`.
COMMANDS = {
    "demo": "Simulate a plant with planted faults, and find them.",
    "rca": "Find why parts fail a test.",
    "forecast": "Forecast series so that they add up across a hierarchy.",
    "init": "Write a commented millpond.toml.",
    "probe": "Browse an OPC UA server, and measure the rate that it delivers.",
    "collect": "Collect OPC UA and MQTT into Kafka or the landing folder.",
    "ingest": "Load Kafka, landing and watched folders into bronze.",
    "refine": "Turn bronze into silver and gold.",
    "sql": "Query the lake with Spark SQL.",
    "trace": "Show what went into a part, or what it went into.",
    "signals": "List the signal catalogue, or take one concept's readings in one unit.",
    "status": "Show throughput, latency, order, gaps and rejects by source.",
    "serve": "Serve the web page and the REST API.",
    "export": "Keep tables current in a SQL database, or write them to files.",
    "maintain": "Compact, cluster and vacuum the lake, and expire old data.",
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `millpond`. A user's mistake ends with a short message and exit status 2."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # An ASCII terminal must not end a finished job.
        sys.stdout.reconfigure(errors="replace")
    try:
        if name in ("--help", "-h"):
            print(_overview())
        elif name == "--version":
            from importlib.metadata import version

            print(f"millpond {version('millpond')}")
        elif name in COMMANDS:
            _run(name, rest)
        else:
            raise MillpondError(f"There is no command '{name}'. {suggest(name, COMMANDS)}")
    except MillpondError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _overview() -> str:
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    return (
        "Usage: millpond COMMAND [OPTIONS]\n\n"
        "Manufacturing analytics on Spark and Delta Lake.\n\n"
        f"Commands (each has --help):\n{commands}\n\n"
        "Example: millpond rca parts.csv --target eol.result --fail NOK"
    )


def application(name: str) -> Typer:
    """Return the app of one command."""
    import typer

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(context_settings={"help_option_names": ["-h", "--help"]})(
        import_module(f"millpond.cli.{name}").command
    )
    return app


def _run(name: str, arguments: list[str]) -> None:
    try:
        application(name)(arguments, prog_name=f"millpond {name}")
    except SystemExit as stopped:
        if stopped.code:  # Databricks takes any SystemExit for a failure, even that of success.
            raise
    except ModuleNotFoundError as error:
        extra = "edge" if name in ("collect", "probe") else "all"
        raise MillpondError(
            f"`millpond {name}` needs {error.name}, which is not installed. "
            f'In the Millpond folder: pip install ".[{extra}]"'
        ) from error
