"""Production cycles: readings cut by a counter or trigger, with phases, features and parts."""

from millpond.core.config.cycles import CycleConfig
from millpond.pipelines.catalogue import extents
from millpond.pipelines.conditions import Span
from millpond.pipelines.cycles.planning import machine_of, on_machine_clock
from millpond.pipelines.load import Load
from millpond.pipelines.tables.parts import PARTS
from millpond.pipelines.tables.streams import GAPS, READINGS


def refine(load: Load) -> None:
    """Cut again the cycles that new readings, parts or gaps, or a changed rule, concern."""
    rules = {rule.asset: rule for rule in load.config.cycles}
    before = {
        asset: CycleConfig.model_validate(rule)
        for asset, rule in load.memory.get("cycles", {}).items()
    }
    if not rules and not before:
        return
    known = extents(load)
    machines = {asset: machine_of(rule, known) for asset, rule in rules.items()}
    changed = {
        asset: before.get(asset)
        for asset in rules | before
        if rules.get(asset) != before.get(asset) and asset in known
    }
    readings: list[Span] = []
    others: list[Span] = []
    for asset, rule in rules.items():
        if asset in known:
            readings += (new := on_machine_clock(rule, load.touched(READINGS)))
            others += on_machine_clock(rule, load.touched(GAPS))
            offset = rule.parts.offset_us
            others += [
                Span(asset, span.start_us + offset, span.end_us + offset)
                for span in load.touched(PARTS)
                if span.asset == rule.parts_asset
            ]
            # A mistyped tag would otherwise show only as cycles that never come.
            absent = rule.named_tags - {signal.name for signal in machines[asset].signals}
            for tag in sorted(absent) if new or asset in changed else ():
                load.counts[f"[[cycles]] tag with no readings ({asset}: {tag})"] = 1
        elif rule != before.get(asset):
            load.counts[f"[[cycles]] asset with no readings ({asset})"] = 1
    if readings or others or changed:
        from millpond.pipelines.cycles.update import update

        update(load, machines, readings, others, changed)
    load.memory["cycles"] = {asset: rule.model_dump(mode="json") for asset, rule in rules.items()}
