import pyarrow as pa
import pytest

from millpond.core.config.parts import Contextualiser
from millpond.core.errors import ConfigError
from millpond.pipelines.parts.contextualiser import contextualise
from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS, RESTARTS
from millpond.pipelines.tables.streams import READINGS
from tests.support.genealogy import MemoryLake, at, made, ms, uid
from tests.support.lakes import configure

SCANNER = "line1/scanner"
RULE = Contextualiser(
    asset="acme/aachen/screw",
    product="pump",
    steps=[
        {"asset": SCANNER, "tag": "barcode", "role": "parent", "match": "H.*"},
        {"tag": "torque", "name": "left"},
        {"tag": "torque", "name": "right"},
        {"asset": SCANNER, "tag": "barcode", "role": "child", "match": r"\d+"},
    ],
)


def scan(time, barcode, **more):
    return {"asset": SCANNER, "tag": "barcode", "time": at(time), "text": barcode, **more}


def torque(time, value, **more):
    return {"asset": RULE.asset, "tag": "torque", "time": at(time), "number": value, **more}


def lake_of(*readings, until=1000):
    raw = pa.Table.from_pylist(readings[::-1], READINGS.arrow_schema)
    containers = contextualise(raw, RULE, ms(until) * 1000)
    return MemoryLake().refine([made("storage", "H1", 0)], containers=[containers])


def values(lake, table, *names):
    return sorted((tuple(row[name] for name in names) for row in lake.rows(table)), key=repr)


def test_a_full_container_yields_the_part_with_its_link_and_tags():
    lake = lake_of(torque(0, 9), scan(1, "H1"), torque(2, 5), torque(3, 6), scan(4, "007"))
    pump = uid("screw", "007", 1)
    assert ("pump", pump, at(4)) in values(lake, PARTS, "product", "uid", "end_time")
    assert values(lake, PART_LINKS, "child_uid", "parent_aid") == [(pump, "H1")]
    assert values(lake, PART_TAGS, "uid", "name", "number") == [
        (pump, "left", 5),
        (pump, "right", 6),
    ]
    assert not lake.rows(RESTARTS)


def test_an_early_restart_emits_the_part_with_nulls():
    lake = lake_of(scan(1, "H1"), torque(2, 5), scan(9, "H2"))
    assert ("pump", None) in values(lake, PARTS, "product", "aid")
    assert values(lake, PART_TAGS, "name", "number") == [("left", 5), ("right", None)]
    assert values(lake, RESTARTS, "time", "missing") == [(at(9), "right, child barcode")]


def test_an_open_container_waits_and_unusable_values_do_not_fill_it():
    unusable = torque(3, 6, status=0x80000000), scan(4, ""), scan(5, "NOREAD")
    lake = lake_of(scan(1, "H1"), torque(2, 5), *unusable, scan(6, "1"))
    assert values(lake, PARTS, "aid") == [("H1",)]


def test_values_of_one_instant_fill_one_container():
    lake = lake_of(scan(1, "1"), torque(1, 5), torque(1, 6), scan(1, "H1"))
    assert len(lake.rows(PART_TAGS)) == 2


def test_a_container_that_opens_at_the_end_of_the_window_is_left_out():
    lake = lake_of(scan(1, "H1"), scan(9, "H1"), torque(9, 1), torque(9, 2), scan(9, "1"), until=9)
    assert values(lake, PARTS, "aid") == [("H1",), (None,)]


@pytest.mark.parametrize(
    ("asset", "steps", "words"),
    [
        ("a/b/c", '{tag = "x"}', 'role = "child"'),
        ("a/b/c", '{tag = "x", role = "parent"}, {tag = "x", role = "child"}', "`match`"),
        ("a/b/c", '{tag = "x", role = "child", match = "("}', "regular expression"),
        ("a/b/c", '{tag = "x", role = "child"}, {tag = "y"}, {tag = "y"}', "own `name`"),
        ("a/b/storage", '{tag = "x", role = "child"}', "storage"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(tmp_path, asset, steps, words):
    with pytest.raises(ConfigError, match=words):
        configure(tmp_path, f'[[contextualisers]]\nasset = "{asset}"\nsteps = [{steps}]')
