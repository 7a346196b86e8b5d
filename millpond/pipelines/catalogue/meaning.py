"""One signal's row of the catalogue. Config outranks the server, which outranks the vocabulary."""

import math
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from millpond.core.config.cycles import CycleSections, matches
from millpond.pipelines.catalogue import vocabulary
from millpond.pipelines.catalogue.units import conversion, quantity_of
from millpond.pipelines.tables.signals import SIGNALS

type Facts = dict[str, list[Any]]


def configured(asset: str, tag: str, config: CycleSections) -> dict[str, Any]:
    """Return what `[[signals]]` says of a signal. Later sections outrank earlier ones."""
    said: dict[str, Any] = {}
    for rule in config.signals:
        if matches(asset, rule.asset) and matches(tag, rule.tag):
            said |= rule.model_dump(exclude={"asset", "tag"}, exclude_none=True)
    if "concept" in said:
        said["concept"] = vocabulary.concept_uri(said["concept"])
    return said


def describe(asset: str, tag: str, facts: Facts, config: CycleSections) -> dict[str, Any]:
    said = configured(asset, tag, config)
    concept = vocabulary.named_by(tag)
    if "concept" in said:
        concept = vocabulary.BY_URI.get(said["concept"])
    layers = [
        (
            ("concept", "subsystem", "quantity", "description"),
            (concept.uri, concept.subsystem, concept.quantity, concept.definition)
            if concept
            else (),
        ),
        (("unit", "lower_limit", "upper_limit", "description"), facts.get("published", [])[1:]),
        (("unit",), facts.get("unit", [])[1:]),
        (("subsystem",), facts.get("subsystem", [])[1:]),
        (("lower_limit", "upper_limit"), facts.get("limits", [])[1:]),
    ]
    row: dict[str, Any] = {"asset": asset, "tag": tag, "hierarchy": asset.split("/")}
    for names, values in layers:
        row |= {n: v for n, v in zip(names, values, strict=False) if _is_stated(v)}
    return row | said


def _is_stated(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else value not in (None, "")


def with_units(rows: Sequence[dict[str, Any]]) -> pa.Table:
    """Return the catalogue, with each unit's quantity and its conversion to the standard unit."""
    for row in rows:
        if (unit := row.get("unit")) and "quantity" not in row:
            row["quantity"] = quantity_of(unit)
        if row.get("quantity") in vocabulary.QUANTITIES:
            row["standard_unit"] = standard = vocabulary.QUANTITIES[row["quantity"]][0]
            row["scale"], row["shift"] = (unit and conversion(unit, standard)) or (None, None)
    return pa.Table.from_pylist(rows, SIGNALS.arrow_schema)
