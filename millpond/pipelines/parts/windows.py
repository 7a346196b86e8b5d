"""Which stretch of each contextualiser's containers a refine has to make again."""

from dataclasses import replace

from millpond.core.config.parts import Contextualiser
from millpond.pipelines.conditions import HOUR_US, Span, instant, text
from millpond.pipelines.load import Load
from millpond.pipelines.tables.parts import PARTS
from millpond.pipelines.tables.streams import READINGS

_NEVER_US = 7_258_118_400_000_000  # The year 2200, after any reading.
_USUAL_PAUSE_US = 24 * HOUR_US


def windows_to_redo(load: Load) -> list[Span]:
    """Return a span for each rule that has new raw values, or was added, changed or removed."""
    rules = {rule.asset: rule.model_dump(mode="json") for rule in load.config.contextualisers}
    known, load.memory["contextualisers"] = load.memory.get("contextualisers", {}), rules
    changed = {asset for asset in rules | known if rules.get(asset) != known.get(asset)}
    if changed and not load.lake.exists(READINGS):
        return []
    windows = [Span(asset, 0, _NEVER_US) for asset in sorted(changed)]
    for rule in load.config.contextualisers:
        sources = {step.asset or rule.asset for step in rule.steps}
        spans = [span for span in load.touched(READINGS) if span.asset in sources]
        if spans and rule.asset not in changed:
            start, end = min(span.start_us for span in spans), max(span.end_us for span in spans)
            windows.append(_between_containers(load, rule, start, end))
    if windows and (changed or READINGS.name in load.config.lake.keep_days):
        # Parts whose raw values have expired can't be made again, so they stay.
        ((oldest,),) = load.lake.read(READINGS).selectExpr("unix_micros(min(time))").collect()
        oldest = oldest or _NEVER_US
        windows = [replace(span, start_us=max(span.start_us, oldest)) for span in windows]
    return windows


def _between_containers(load: Load, rule: Contextualiser, start: int, end: int) -> Span:
    """Widen a span to where containers are known to open, which no value within it can move."""
    made = load.lake.read(PARTS).where(f"origin = 'rule' AND asset = {text(rule.asset)}")
    for earliest in (start - _USUAL_PAUSE_US, 0):
        ((before, after),) = (
            made.where(f"begin_time >= {instant(earliest)}")
            .selectExpr(
                f"unix_micros(max(IF(begin_time < {instant(start)}, begin_time, NULL)))",
                f"unix_micros(min(IF(begin_time > {instant(end)}, begin_time, NULL)))",
            )
            .collect()
        )
        if before is not None:
            break
    return Span(rule.asset, before or 0, (after or _NEVER_US) - 1)
