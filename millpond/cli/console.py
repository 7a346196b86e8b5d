"""What the commands share on the terminal: the `--config` option, progress and tables."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[Path, typer.Option("--config", help="The config file.")]
DEFAULT_CONFIG = Path("millpond.toml")


@contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner on a terminal, and yield a function that sets the words beside it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    # A descriptor of its own, since standard error is redirected while a JVM starts.
    with os.fdopen(os.dup(2), "w") as terminal, Console(file=terminal).status(first) as status:
        yield lambda words: status.update(Text(words))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows as a table. Cells are text, never markup; piped output is not wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*(Text("" if cell is None else str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)
