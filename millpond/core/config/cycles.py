"""The sections on production cycles and the signal catalogue."""

from millpond.core.config.base import Section


class CycleSections(Section):
    """The sections on production cycles and the signal catalogue."""
