import json
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from millpond.ingestion import unpack, wire
from tests.support.machine import ROOT

NOW = 1_800_000_000_000_000


@pytest.fixture
def stream():
    return new_stream()


def new_stream():
    return wire.Stream(wire.describe("plc", "opc.tcp://plc:4840", "acme/aachen/hpdc1"))


def strict_json(record):
    return json.loads(record, parse_constant=pytest.fail)


ROWS = st.fixed_dictionaries(
    {
        "tag": st.integers(0, 1),
        "source_time": st.integers(-(10**15), 10**15),
        "status": st.integers(0, 2**32 - 1),
        "number": st.none() | st.floats(),
        "text": st.none() | st.text(),
        "array": st.none() | st.lists(st.floats(), max_size=4),
    }
)


@given(st.lists(st.lists(ROWS, min_size=1, max_size=4), max_size=3))
def test_samples_come_back_exactly_from_one_line_of_strict_json(batches):
    stream, records = new_stream(), []
    for rows in batches:
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        records += stream.samples("shot", NOW, ["a", "b"], ["bar", None], columns)
    assert all(strict_json(record) and len(record.splitlines()) == 1 for record in records)

    table = unpack.read_samples(records)
    sent = [row for rows in batches for row in rows]
    for name in ("status", "number", "text", "array"):
        assert repr(table[name].to_pylist()) == repr([row[name] for row in sent])
    assert table["tag"].to_pylist() == ["ab"[row["tag"]] for row in sent]
    assert table["unit"].to_pylist() == [["bar", None][row["tag"]] for row in sent]
    assert table["time"].cast("int64").to_pylist() == [NOW + row["source_time"] for row in sent]


@given(st.lists(st.tuples(st.text(), st.binary()), min_size=1, max_size=5))
def test_mqtt_payloads_come_back_byte_for_byte(messages):
    (record,) = new_stream().messages([(topic, payload, NOW) for topic, payload in messages])
    assert [(row.topic, row.payload) for row in unpack.open_batch(record)] == messages


def test_every_kind_shares_one_count_and_no_id_repeats_across_starts(stream):
    records = [
        *stream.messages([("a", b"1", NOW), ("a", b"1", NOW)]),
        stream.gap(None, 1, 2, "why"),
        *stream.samples(None, NOW, ["a"], [None], {"tag": [0]}),
        *stream.tags(None, [wire.TagDescription(tag="a", node="i=1")]),
        new_stream().gap(None, 1, 2, "why"),
    ]
    rows = [row for record in records for row in unpack.open_batch(record)]
    assert [row.sequence for row in rows] == [0, 1, 2, 3, 4, 0]
    assert len({row.message_id for row in rows}) == 6


def test_samples_with_no_time_keep_their_order_and_stay_distinct(stream):
    columns = {
        "tag": [0] * 4,
        "source_time": [-9, None, None, None],
        "server_time": [-8, -7, None, None],
    }
    table = unpack.read_samples(stream.samples(None, NOW, ["a"], [None], columns))
    assert table["time_origin"].to_pylist() == ["source", "server", "received", "received"]
    assert table["time"].cast("int64").to_pylist() == [NOW - 9, NOW - 7, NOW - 1, NOW]


def test_large_batches_are_split_to_fit_kafkas_default_limit(stream):
    names = [f"tag{i}" for i in range(300)]
    columns = {"tag": list(range(300)), "text": [name * 2000 for name in names]}
    samples = stream.samples(None, NOW, names, [None] * 300, columns)
    messages = stream.messages([(name, b"\xff" * 9000, NOW) for name in names])

    assert max(map(len, samples + messages)) < 2**20
    table = unpack.read_samples(samples)
    assert (table["tag"].to_pylist(), table["text"].to_pylist()) == (names, columns["text"])
    rows = [row for record in samples + messages for row in unpack.open_batch(record)]
    assert [row.topic for row in rows[len(samples) :]] == names
    assert [row.sequence for row in rows] == list(range(len(rows)))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"version": 2}, "version 2 is unknown"),
        ({"version": 2, "kind": "events"}, "version 2 is unknown"),
        ({"kind": "events"}, "events"),
        ({"tag": [1]}, "no index into names"),
        ({"tag": [-1]}, "no index into names"),
        ({"number": [1, 2]}, "differ in length"),
        ({"number": ["many"]}, "number.0"),
        ({"source_time": [10**30]}, "source_time.0"),
        ({"stream": None}, "stream"),
        ({"kind": "messages", "messages": [{"topic": "a", "collected_us": 1}]}, "text or base64"),
    ],
)
def test_a_malformed_batch_is_refused_with_the_reason(stream, change, reason):
    (record,) = stream.samples(None, NOW, ["a"], [None], {"tag": [0], "number": [1.0]})
    broken = json.dumps(json.loads(record) | change).encode()
    for read in (unpack.open_batch, lambda payload: unpack.read_samples([payload])):
        with pytest.raises(ValueError, match=reason):
            read(broken)


@given(st.data())
def test_damaged_bytes_raise_nothing_but_value_error(data):
    columns = {"tag": [0], "source_time": [-5], "number": [math.nan], "array": [[1.0]]}
    (record,) = new_stream().samples(None, NOW, ["a"], ["bar"], columns)
    at = data.draw(st.integers(0, len(record) - 1))
    damaged = record[:at] + data.draw(st.binary(max_size=3)) + record[at + 1 :]
    try:
        assert unpack.read_samples([damaged]).num_rows == unpack.open_batch(damaged)[0].count
    except ValueError as error:
        assert "malformed" in str(error) or "version" in str(error)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@settings(max_examples=300)
@given(st.data())
def test_a_batch_with_any_field_replaced_is_read_through_or_refused(data):
    stream, columns = new_stream(), {"tag": [0], "source_time": [-5], "array": [[1.0]]}
    records = [
        *stream.samples("shot", NOW, ["a"], ["bar"], columns),
        *stream.messages([("a", b"\xff", NOW)]),
        *stream.tags(None, [wire.TagDescription(tag="a", node="i=1")]),
        stream.gap(None, 1, 2, "why"),
    ]
    batch = place = json.loads(data.draw(st.sampled_from(records)))
    while True:
        key = data.draw(st.sampled_from(list(place if isinstance(place, dict) else [0])))
        if not isinstance(place[key], dict | list) or data.draw(st.booleans()):
            break
        place = place[key]
    place[key] = data.draw(JSON)
    try:
        rows = unpack.open_batch(json.dumps(batch).encode())
    except ValueError as error:
        assert "malformed" in str(error) or "version" in str(error)
        return
    for row in (row for row in rows if row.kind == "samples"):
        assert unpack.read_samples([row.payload]).num_rows == row.count


def test_the_documented_records_still_open():
    page = (ROOT / "docs" / "wire-format.md").read_text()
    samples, messages, gap, tags = (
        x.encode() for x in re.findall(r"```json\n(.*?)```", page, re.S)
    )

    rows = unpack.read_samples([samples]).to_pylist()
    assert [row["tag"] for row in rows] == ["plunger_speed", "plunger_speed", "shot_counter"]
    assert rows[0]["time"].isoformat() == "2027-01-15T07:59:59.800000+00:00"
    assert (rows[0]["number"], rows[0]["unit"], rows[0]["subsystem"]) == (4.2, "m/s", "shot_end")
    assert math.isnan(rows[1]["number"])
    assert int(rows[2]["text"]) == 2**53 + 1
    assert [row.payload for row in unpack.open_batch(messages)] == [b'{"count": 1}', b"\xff\x00"]
    assert unpack.read_gap(gap).end_us - unpack.read_gap(gap).start_us == 40_000_000
    assert unpack.read_tags(tags).tags[0].high == 12
