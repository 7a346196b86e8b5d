import json
import math
from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from millpond.pipelines.message_readings import SCHEMA, read_message
from millpond.pipelines.messages import Topic, parse_topic, read_time
from tests.support.machine import public_data

NOON_MS = 1_767_268_800_000  # 2026-01-01 12:00 UTC


def read(topic, **fields):
    rows = read_message(topic, json.dumps({"timestamp_ms": NOON_MS, **fields}).encode(), 0)
    return {tag: tuple(value) for _, tag, _, _, *value in rows}


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("ia/acme/aachen/m1/count", Topic("acme/aachen/m1", "count")),
        ("ia.acme.aachen.m1.processValue.t", Topic("acme/aachen/m1", "processValue", ("t",))),
        ("ia/acme/aachen/m1.a/state", Topic("acme/aachen/m1.a", "state")),
        ("ia/acme/aachen/m1/addOrder", Topic("acme/aachen/m1", None)),
        ("ia/rawBarcode/edge1/reader2", Topic("edge1/reader2", "rawBarcode")),
        ("umh/v1/acme/aachen/_historian/head", Topic("acme/aachen", "_historian", ("head",))),
        ("umh/v1/_historian", Topic(None, None)),
        ("weather", Topic(None, None)),
    ],
)
def test_a_topic_names_asset_and_type(topic, expected):
    assert parse_topic(topic) == expected


@pytest.mark.parametrize(
    "stamp",
    [
        *(NOON_MS, NOON_MS // 1000, NOON_MS * 1000, NOON_MS * 10**6, float(NOON_MS), str(NOON_MS)),
        *("2026-01-01T12:00:00Z", "2026-01-01 13:00:00+01:00"),
    ],
)
def test_an_unambiguous_time_is_read(stamp):
    assert read_time(stamp) == NOON_MS * 1000


@pytest.mark.parametrize(
    "stamp", [0, -1, 15888796894, 10**400, math.nan, True, "2026-10-25 02:30:00", "soon", [1], None]
)
def test_any_other_time_is_refused(stamp):
    with pytest.raises(ValueError, match="timestamp_ms"):
        read_time(stamp)


def test_values_keep_their_exact_form():
    values = read(
        "ia/a/b/c/processValue", big=2**53 + 1, serial="007", on=True, xs=[1, 2.5], no=None
    )
    assert values == {
        "big": (2.0**53, "9007199254740993", None),
        "serial": (None, "007", None),
        "on": (1.0, None, None),
        "xs": (None, None, [1.0, 2.5]),
        "no": (None, None, None),
    }


def test_historian_groups_and_nesting_name_the_tag():
    assert list(read("umh/v1/acme/_historian/head", pos={"x": 1})) == ["head.pos.x"]


def test_a_message_with_no_time_takes_its_arrival_and_says_so():
    (row,) = read_message("ia/a/b/c/state", b'{"state": 1}', 42)
    assert row[2:4] == (42, "received")


def test_the_published_historian_examples_are_read():
    examples = map(json.loads, public_data("umh_payloads.jsonl").read_text().splitlines())
    payloads = [example["payload"] for example in examples if "_historian" in example["doc"]]
    counts = [len(read_message("umh/v1/acme/_historian", text.encode(), 0)) for text in payloads]
    assert counts == [1, 3, 3, 3, 3]


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)
payloads = st.dictionaries(st.sampled_from(["timestamp_ms", "value", "count"]), anything)


@given(
    st.text("/.ia") | st.sampled_from(["ia/a/b/c/count", "ia/a/b/c/processValue/t"]),
    st.binary() | payloads.map(lambda fields: json.dumps(fields).encode()),
)
def test_any_message_gives_storable_rows_or_a_reason(topic, payload):
    rows = None
    with suppress(ValueError):
        rows = read_message(topic, payload, 0)
    if rows is not None:
        columns = [list(column) for column in zip(*rows, strict=True)]
        assert pa.record_batch(columns, SCHEMA).num_rows > 0


def test_a_payload_nested_without_end_is_refused():
    with pytest.raises(ValueError, match="recursion"):
        read_message("ia/a/b/c/processValue", b'{"a":' * 100_000, 0)
