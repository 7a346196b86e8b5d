"""The errors that a user can mend. The command line prints them and exits with status 2."""

import difflib
from collections.abc import Iterable


class MillpondError(Exception):
    """A mistake of the user's. The message names the cause and the fix."""


class InputError(MillpondError):
    """The data or an argument can't be used as given."""


class ConfigError(MillpondError):
    """The config file is wrong."""


class SetupError(MillpondError):
    """Something that the job needs is missing or out of reach: Java, a jar, a server."""


def suggest(wanted: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to a mistyped one, or the first few."""
    by_lower = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(wanted.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    names = list(by_lower.values())
    more = ", ..." if len(names) > 12 else "."
    return f"Choose from: {', '.join(names[:12])}{more}" if names else "There are none."
