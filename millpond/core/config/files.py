"""The sections on watched folders, alerts and KPIs."""

from millpond.core.config.base import Section


class FileSections(Section):
    """The sections on watched folders, alerts and KPIs."""
