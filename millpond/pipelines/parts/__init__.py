"""The step that turns track-and-trace messages and raw values into the genealogy of parts."""

from millpond.pipelines.load import Load
from millpond.pipelines.messages import PART_TYPES
from millpond.pipelines.parts.journal import Journal
from millpond.pipelines.parts.windows import windows_to_redo


def refine(load: Load) -> None:
    journal = Journal(load)
    journal.recover()
    messages, windows = load.messages(*PART_TYPES), windows_to_redo(load)
    rules = [load.config.parts.match_seconds, load.config.parts.serial_labels]
    rules_changed = load.memory.get("identity rules", rules) != rules
    load.memory["identity rules"] = rules
    if messages is not None or windows or rules_changed:
        from millpond.pipelines.parts.running import resolve

        resolve(load, journal, messages, windows, everything=rules_changed)
