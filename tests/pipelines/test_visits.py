import math

import pyarrow as pa

from millpond.core.config.parts import PartsConfig
from millpond.pipelines.tables.schema import DOUBLE, STRING, TIME
from millpond.pipelines.visits_assembly import assemble
from tests.support.genealogy import at

RECORDS = pa.schema(
    dict.fromkeys(["kind", "uid", "name", "text", "aid", "asset"], STRING)
    | {"time": TIME, "end_time": TIME, "number": DOUBLE}
)


def visits(*records, **settings):
    assembled = assemble(pa.Table.from_pylist(records, RECORDS), PartsConfig(**settings))
    return {visit["uid"]: visit for visit in assembled.to_pylist(maps_as_pydicts="strict")}


def state(uid, asset, product="pump", scrap=0):
    return {"kind": "state", "uid": uid, "asset": asset, "name": product, "number": scrap}


def value(kind, name, time, held):
    column = "text" if isinstance(held, str) else "number"
    return {"kind": kind, "uid": "1", "name": name, "time": at(time), column: held}


def test_a_visit_has_the_last_usable_value_of_each_name():
    found = visits(
        state("1", "a/b/test", scrap=1),
        state("2", "a/b/test"),
        *(value("tag", "torque", time, held) for time, held in [(2, 5), (1, 9), (3, math.nan)]),
        value("tag", "leak", 1, None),
        value("tag", "tool", 0, "T1"),
        value("cycle", "tool", 9, "die 4"),
        value("cycle", "shot_distance", 9, 1.5),
    )
    assert found["1"]["numbers"] == {"torque": 5, "shot_distance": 1.5}
    assert found["1"]["labels"] == {"tool": "T1", "is_scrap": "true"}
    assert (found["2"]["numbers"], found["2"]["labels"]) == ({}, {"is_scrap": "false"})


def test_parents_are_listed_and_lots_are_labels_by_product():
    parents = [("screw", "S2"), ("screw", "S1"), ("", "L"), (None, "H1"), (None, "H1")]
    links = [{"kind": "link", "uid": "1", "name": lot, "text": part} for lot, part in parents]
    visit = visits(state("1", "a/b/assembly"), *links)["1"]
    assert visit["parents"] == ["H1", "L", "S1", "S2"]
    assert visit["labels"] == {"screw_lot": "S1 + S2", "lot": "L", "is_scrap": "false"}


def test_stations_group_parallel_machines_and_have_no_dots():
    assets = ["a/b/hpdc1", "a/c/hpdc2", "a/b/op1.5", "a/b/storage"]
    found = visits(*(state(asset, asset) for asset in assets), stations={"casting": assets[:2]})
    stations = [found[asset]["station"] for asset in assets]
    assert stations == ["casting", "casting", "op1_5", "storage_pump"]
    assert [found[asset]["machine"] for asset in assets] == assets
