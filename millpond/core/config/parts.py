"""The sections on track and trace."""

from millpond.core.config.base import Section


class PartSections(Section):
    """The sections on track and trace."""
