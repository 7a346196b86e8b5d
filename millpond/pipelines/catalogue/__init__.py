"""The signal catalogue: what each signal means, from config and from what its server publishes."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from millpond.pipelines.catalogue.meaning import Facts, describe, with_units
from millpond.pipelines.conditions import Span, covering, one_of
from millpond.pipelines.load import Load
from millpond.pipelines.tables.signals import SIGNALS
from millpond.pipelines.tables.streams import READINGS

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# By asset and tag. A fact is [time, *values], and the newest wins whatever the order of loading.
type Known = dict[str, dict[str, Facts]]

_FROM_READINGS = {
    "last": (),
    "unit": ("unit",),
    "subsystem": ("subsystem",),
    "limits": ("lower_tolerance", "upper_tolerance"),
}


def refine(load: Load) -> None:
    memory = load.memory.setdefault("catalogue", {"read": {}, "published": {}})
    rules = [rule.model_dump() for rule in load.config.signals]
    spans, published = load.touched(READINGS), load.of_kind("tags")
    if not spans and published is None and rules == memory.get("rules", []):
        return
    if spans:
        _note_readings(load, memory["read"], spans)
    if published is not None:
        _note_published(memory["published"], published)

    rows = [
        describe(asset, tag, facts | memory["published"].get(asset, {}).get(tag, {}), load.config)
        for asset, tags in sorted(memory["read"].items())
        for tag, facts in sorted(tags.items())
    ]
    digest = hashlib.sha256(json.dumps(rows).encode()).hexdigest()
    if digest != memory.get("written") and (rows or load.lake.exists(SIGNALS)):
        load.lake.replace(SIGNALS, with_units(rows))
        load.counts["signals in the catalogue"] = len(rows)
    memory |= {"rules": rules, "written": digest}


def extents(load: Load) -> dict[str, dict[str, tuple[int, int]]]:
    """Return times that enclose all readings of each tag, by asset, once this step has run."""
    return {
        asset: {tag: (facts["first"][0], facts["last"][0]) for tag, facts in tags.items()}
        for asset, tags in load.memory.get("catalogue", {}).get("read", {}).items()
        if tags
    }


def _note_readings(load: Load, known: Known, spans: Sequence[Span]) -> None:
    readings = load.lake.read(READINGS)
    found = _survey(readings.where(covering(spans)))
    # A corrected file may have taken away the very reading that a fact came from.
    doubtful = [
        (asset, tag)
        for asset in {span.asset for span in spans} & known.keys()
        if (touched := [span for span in spans if span.asset == asset])
        for tag, facts in known[asset].items()
        if not _confirmed(facts, found.get(asset, {}).get(tag, {}), touched)
    ]
    if doubtful:
        assets, tags = zip(*doubtful, strict=True)
        for asset, tag in doubtful:
            del known[asset][tag]
        _merge(
            known, _survey(readings.where(f"{one_of('asset', assets)} AND {one_of('tag', tags)}"))
        )
    _merge(known, found)


def _confirmed(facts: Facts, found: Facts, touched: Sequence[Span]) -> bool:
    return all(
        (name in found and _rank(found[name]) >= _rank(fact))
        or not any(span.start_us <= fact[0] <= span.end_us for span in touched)
        for name, fact in facts.items()
        if name != "first"
    )


def _survey(readings: DataFrame) -> Known:
    from pyspark.sql import functions as F

    stated = [column for columns in _FROM_READINGS.values() for column in columns]
    time = F.unix_micros("time")
    # First by all that is stated, which Spark does by hashing; newest structs would need a sort.
    variants = readings.groupBy("asset", "tag", *stated).agg(
        F.min(time).alias("first"), F.max(time).alias("last")
    )
    newest = [
        F.max(F.when(F.coalesce(*columns or ["last"]).isNotNull(), F.struct("last", *columns)))
        for columns in _FROM_READINGS.values()
    ]
    surveyed = variants.groupBy("asset", "tag").agg(F.min("first"), *newest)
    known: Known = {}
    for asset, tag, first, *facts in surveyed.collect():
        named = {name: list(fact) for name, fact in zip(_FROM_READINGS, facts, strict=True) if fact}
        known.setdefault(asset, {})[tag] = {"first": [first], **named}
    return known


def _note_published(known: Known, messages: DataFrame) -> None:
    from millpond.ingestion.unpack import read_tags

    for (payload,) in messages.select("payload").collect():
        batch = read_tags(bytes(payload))
        tags = {
            tag.tag: {
                "published": [batch.collected_us, tag.unit, tag.low, tag.high, tag.description]
            }
            for tag in batch.tags
        }
        _merge(known, {batch.source.asset or "": tags})


def _merge(known: Known, found: Known) -> None:
    for asset, tags in found.items():
        for tag, facts in tags.items():
            kept = known.setdefault(asset, {}).setdefault(tag, {})
            for name, fact in facts.items():
                choose = min if name == "first" else max
                kept[name] = choose(fact, kept.get(name, fact), key=_rank)


def _rank(fact: Iterable[Any]) -> list[tuple[bool, Any]]:
    """Order facts as Spark orders structs: field by field, with null first."""
    return [(value is not None, value) for value in fact]
