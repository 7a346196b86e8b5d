"""A state's tags, cycle features and parents, gathered into one visit."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.config.parts import PartsConfig, is_storage
from millpond.pipelines.parts.events import Indices, is_any, widen
from millpond.pipelines.tables.parts import VISITS
from millpond.pipelines.tables.schema import DOUBLE, INT, LONG, STRING, TIME

# Of two values with one name in a visit, the one of higher rank holds, and then the later.
_CYCLE, _LOT, _TAG, _SCRAP = range(4)
_VALUES = pa.schema(
    {"visit": INT, "name": STRING, "rank": LONG, "time": TIME, "number": DOUBLE, "text": STRING}
)


def station_of(asset: str, product: str | None, settings: PartsConfig) -> str:
    """Return an asset's step of the process. Each product has its own in storage."""
    name = asset.rpartition("/")[2]
    if is_storage(asset):
        name = f"storage_{product}" if product else "storage"
    listed = (station for station, assets in settings.stations.items() if asset in assets)
    return next(listed, name).replace(".", "_")  # A dot parts station from parameter.


def assemble(records: pa.Table, settings: PartsConfig) -> pa.Table:
    """Return the visits of the states among these records, which are by `kind`:

    - `state`: uid, name (the product), time, text (the part), number (scrap), aid, asset, end_time
    - `tag` and `cycle`: uid, name, time, number, text
    - `link`: uid, name (for a parent from storage, its product), text (the parent part)
    """
    states = records.filter(is_any(records["kind"], "state"))
    states = states.append_column("station", _stations(states, settings))
    states = states.sort_by([("station", "ascending"), ("uid", "ascending")])
    others = records.select(["kind", "name", "time", "number", "text"]).append_column(
        "visit", pc.index_in(records["uid"], states["uid"].combine_chunks())
    )
    others = others.filter(pc.field("visit").is_valid())
    tags, features, links = (
        others.filter(is_any(others["kind"], kind)) for kind in ("tag", "cycle", "link")
    )
    links = links.group_by(["visit", "name", "text"], use_threads=False).aggregate([])
    links = links.sort_by([("visit", "ascending"), ("text", "ascending")])
    scrap = pc.equal(states["number"], 1).cast(STRING)
    scrap = pa.table({"visit": pa.array(np.arange(len(states)), INT), "text": scrap})
    values = _latest(
        {
            _CYCLE: features,
            _LOT: _lots(links),
            _TAG: tags,
            _SCRAP: scrap.append_column("name", pa.repeat("is_scrap", len(scrap))),
        }
    )
    is_number = pc.field("number").is_valid()
    parents = _offsets(links, len(states)), links["text"].combine_chunks()
    visits = {
        **{name: states[name] for name in ("station", "time", "end_time", "uid", "aid", "asset")},
        "part_id": states["text"],
        "machine": states["asset"],
        "product": states["name"],
        "numbers": _maps(values.filter(is_number), "number", len(states)),
        "labels": _maps(values.filter(~is_number), "text", len(states)),
        "parents": pa.ListArray.from_arrays(*parents),
    }
    return pa.table(visits, VISITS.arrow_schema)


def _stations(states: pa.Table, settings: PartsConfig) -> pa.Array:
    both = pc.binary_join_element_wise(states["asset"], pc.fill_null(states["name"], ""), "\0")
    encoded = pc.dictionary_encode(both.combine_chunks())
    pairs = (pair.split("\0", 1) for pair in encoded.dictionary.to_pylist())
    names = [station_of(asset, product, settings) for asset, product in pairs]
    return pa.array(names, STRING).take(encoded.indices)


def _lots(links: pa.Table) -> pa.Table:
    """Return a label for each product that a visit took from storage, which names the lots."""
    stocked = links.filter(pc.field("name").is_valid())
    lots = stocked.group_by(["visit", "name"], use_threads=False).aggregate([("text", "list")])
    named = pc.binary_join_element_wise(lots["name"], "lot", "_")
    name = pc.if_else(pc.equal(lots["name"], ""), "lot", named)
    text = pc.binary_join(lots["text_list"], " + ")
    return pa.table({"visit": lots["visit"], "name": name, "text": text})


def _latest(by_rank: dict[int, pa.Table]) -> pa.Table:
    """Return one value for each visit and name, sorted by both. Null and NaN are no values."""
    values = pa.concat_tables(
        widen(rows.append_column("rank", pa.repeat(rank, len(rows))), _VALUES)
        for rank, rows in by_rank.items()
    )
    usable = pc.coalesce(pc.is_finite(values["number"]), pc.is_valid(values["text"]))
    values = values.filter(usable).combine_chunks()
    names = pc.unique(values["name"]).sort()
    name = np.asarray(pc.index_in(values["name"], names))
    slot = np.asarray(values["visit"]).astype(np.int64) * len(names) + name
    order = np.argsort(slot)
    if (np.diff(slot[order]) == 0).any():
        ties = [(column, "ascending") for column in ("slot", "rank", "time", "number", "text")]
        order = np.asarray(pc.sort_indices(values.append_column("slot", pa.array(slot)), ties))
    return values.take(order[np.diff(slot[order], append=-1) != 0])


def _offsets(rows: pa.Table, visits: int) -> Indices:
    return np.searchsorted(np.asarray(rows["visit"]), np.arange(visits + 1))


def _maps(values: pa.Table, column: str, visits: int) -> pa.MapArray:
    keys, items = (values[name].combine_chunks() for name in ("name", column))
    return pa.MapArray.from_arrays(_offsets(values, visits), keys, items)
