"""One refine's changes to the part tables, written down first so that a crash can't split them.

An event may move between tables, and each table is a commit of its own. After a crash the changes
are applied again, so the next refine starts from tables that agree.
"""

import uuid
from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

from millpond.pipelines.conditions import Span
from millpond.pipelines.load import Load
from millpond.pipelines.refine import STEP_FILES
from millpond.pipelines.tables import all_tables
from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS, PENDING

FOLDER = f"{STEP_FILES}/parts"
_STATE = f"{STEP_FILES}/parts.json"
_COUNTED = {
    PARTS: "part states",
    PART_TAGS: "part tags",
    PART_LINKS: "part links",
    PENDING: "messages that wait for a part (silver.pending)",
}


class Journal:
    """The changes being applied, and the spans that later steps have yet to see through."""

    def __init__(self, load: Load) -> None:
        self._load = load
        self._spans: list[list[Any]] = []  # Table, asset, start, end.

    def recover(self) -> None:
        """Finish what a refine that did not succeed had begun."""
        state = self._load.lake.storage.read_state(_STATE)
        if state.get("id") in (None, self._load.memory.get("parts")):
            return
        self._load.memory["parts"] = state["id"]
        self._touch(state["spans"])
        if state["changes"]:
            self._apply(state["changes"], again=True)

    def commit(self, changes: Sequence[str]) -> None:
        """Apply the events to add and remove that are in these folders, named from the root."""
        self._load.memory["parts"] = uuid.uuid4().hex
        self._write(changes)
        self._apply(changes, again=False)

    def _write(self, changes: Sequence[str]) -> None:
        state = {"id": self._load.memory["parts"], "changes": changes, "spans": self._spans}
        self._load.lake.storage.write_state(_STATE, state)

    def _touch(self, spans: list[list[Any]]) -> None:
        self._spans += spans
        for name, *span in spans:
            self._load.touch(all_tables()[name], [Span(*span)])

    def _apply(self, folders: Sequence[str], *, again: bool) -> None:
        from millpond.pipelines.parts.applying import apply

        for table, spans, growth in apply(self._load.lake, folders, again=again):
            self._touch([[table.name, *astuple(span)] for span in spans])
            if table in _COUNTED and growth > 0:
                self._load.counts[_COUNTED[table]] += growth
        self._write([])
        self._load.lake.storage.remove_folder(FOLDER)
