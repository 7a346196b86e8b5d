"""The sections that say what to collect and where to send it."""

from millpond.core.config.base import Section


class CollectionSections(Section):
    """The sections that say what to collect and where to send it."""
