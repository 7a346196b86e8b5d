"""Readings of one concept from every machine, in one unit, with no JVM."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.config import Config
from millpond.core.errors import InputError
from millpond.pipelines.catalogue.meaning import configured
from millpond.pipelines.catalogue.units import conversion
from millpond.pipelines.catalogue.vocabulary import concept_uri
from millpond.pipelines.catalogue.where import conditions
from millpond.pipelines.reader import LakeReader, literal
from millpond.pipelines.tables.signals import SIGNALS
from millpond.pipelines.tables.streams import READINGS

_COLUMNS = ["asset", "tag", "time", "number", "text", "array", "unit", "status"]


def find_signals(config: Config, concept: str | None = None, asset: str | None = None) -> pa.Table:
    """Return the catalogue's rows for a concept, at an asset and everything below it."""
    where = f"concept = {literal(concept_uri(concept))}" if concept else None
    signals = LakeReader(config.lake).read(SIGNALS, where=where)
    if asset:
        path = pc.binary_join_element_wise(signals["asset"], "", "/")
        signals = signals.filter(pc.starts_with(path, f"{asset.rstrip('/')}/"))
    return signals.sort_by([("asset", "ascending"), ("tag", "ascending")])


def read_concept(
    config: Config,
    concept: str,
    unit: str | None = None,
    *,
    asset: str | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
) -> pa.Table:
    """Return a concept's readings from `start` to before `end`, in `unit` or its standard unit.

    Each reading is converted from the unit that it was sent with, unless config corrects that.
    One that can't be converted is an error, never a number in the wrong unit.
    """
    signals = find_signals(config, concept, asset).to_pylist()
    if not signals:
        raise InputError(
            f"No signal{f' of {asset}' if asset else ''} means '{concept}'. "
            "Give it as `concept` in a [[signals]] section, and run `millpond refine`."
        )
    units = (signal[name] for name in ("standard_unit", "unit") for signal in signals)
    target = unit or next(filter(None, units), None)
    reader, converted = LakeReader(config.lake), []
    for signal in signals:
        where = conditions("time", start, end, asset=signal["asset"], tag=signal["tag"])
        readings = reader.read(READINGS, _COLUMNS, where)
        corrected = configured(signal["asset"], signal["tag"], config).get("unit")
        converted.append(_convert(readings, corrected, signal["unit"], target))
    return pa.concat_tables(converted).sort_by([(name, "ascending") for name in _COLUMNS[:3]])


def _convert(
    readings: pa.Table, corrected: str | None, usual: str | None, target: str | None
) -> pa.Table:
    if target is None or not len(readings):
        return readings
    sent = readings["unit"].combine_chunks().fill_null("").dictionary_encode()
    factors = []
    for unit in (corrected or unit or usual for unit in sent.dictionary.to_pylist()):
        if not unit or not (found := conversion(unit, target)):
            problem = f"is in '{unit}', which can't be converted" if unit else "has no unit"
            raise InputError(
                f"{readings['tag'][0]} of {readings['asset'][0]} {problem} to give '{target}'. "
                "Ask for another unit, or set its `unit` in a [[signals]] section."
            )
        factors.append(found)
    scale, shift = np.array(factors)[np.asarray(sent.indices)].T
    arrays = readings["array"].combine_chunks()
    rows = np.asarray(arrays.value_parent_indices())
    items = pc.add(pc.multiply(arrays.flatten(), scale[rows]), shift[rows])
    offsets = np.append(0, np.cumsum(np.bincount(rows, minlength=len(readings)))).astype(np.int32)
    columns = {
        "number": pc.add(pc.multiply(readings["number"], scale), shift),
        "array": pa.ListArray.from_arrays(offsets, items, arrays.type, mask=arrays.is_null()),
        "unit": pa.repeat(target, len(readings)),
    }
    return pa.table({name: columns.get(name, readings[name]) for name in _COLUMNS})
