"""The sections on the web page, exports and pushes."""

from millpond.core.config.base import Section


class ServingSections(Section):
    """The sections on the web page, exports and pushes."""
