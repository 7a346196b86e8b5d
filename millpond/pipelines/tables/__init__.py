"""Every table of the lake, each declared once in a module of this package."""

import pkgutil
from functools import cache
from importlib import import_module

from millpond.core.errors import InputError, suggest
from millpond.pipelines.tables.schema import Table

_LAYERS = ("bronze", "silver", "gold")


@cache
def all_tables() -> dict[str, Table]:
    """Return the tables by name, from bronze to gold."""
    names = (found.name for found in pkgutil.iter_modules(__path__) if found.name != "__main__")
    modules = [import_module(f"{__name__}.{name}") for name in names]
    tables = [item for module in modules for item in vars(module).values() if type(item) is Table]
    tables.sort(key=lambda table: (_LAYERS.index(table.layer), table.name))
    return {table.name: table for table in tables}


def find_table(name: str) -> Table:
    """Return the table that a user named."""
    if table := all_tables().get(name.lower()):
        return table
    raise InputError(f"The lake has no table '{name}'. {suggest(name, all_tables())}")
