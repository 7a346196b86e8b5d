import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from millpond.pipelines.messages import PART_TYPES
from tests.support.genealogy import at, linked, made, ms, parsed, tagged, topic


def one(name, fields):
    (event,) = parsed([(name, fields)]).to_pylist()
    return event


def test_both_spellings_and_kafka_topics_give_the_same_state():
    other = {
        "begin_timestamp_ms": at(0).isoformat(),
        "end_timestamp_ms": 0,
        "productID": 7,
        "isScrap": "True",
        "uniqueProductAlternativeID": "0042\r\n",
    }
    expected = one(*made("press", "0042", 0, product="7", scrap=True))
    assert one("ia.acme.aachen.press.uniqueProduct", other) == expected
    assert (expected["aid"], expected["asset"]) == ("0042", "acme/aachen/press")


@pytest.mark.parametrize(
    ("kind", "value", "number", "text"),
    [
        ("productTag", 3, 3, None),
        ("productTag", True, 1, None),
        ("productTag", math.inf, math.inf, None),
        ("productTag", "2.5", 2.5, "2.5"),
        ("productTag", "high", None, "high"),
        ("productTag", 2**53 + 1, 2.0**53, "9007199254740993"),
        ("productTag", {"a": [1]}, None, '{"a":[1]}'),
        ("productTag", None, None, None),
        ("productTagString", "007", None, "007"),
        ("productTagString", 7, None, "7"),
    ],
)
def test_a_tag_keeps_its_value(kind, value, number, text):
    event = one(topic("press", kind), tagged("press", 12, 0, "x", value)[1])
    assert (event["aid"], event["number"], event["text"]) == ("12", number, text)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ((topic("press", "productTag"), b"\xff{"), "not JSON"),
        (made("press", " ", 0), "uniqueProductAlternativeID is missing"),
        (made("press", "A" * 1001, 0), "up to 1000 characters"),
        (made("press", "A", 0, scrap="perhaps"), "is_scrap"),
        ((topic("press", "productTag"), {"timestamp_ms": ms(0), "AID": "A"}), "value is missing"),
        ((topic("press", "addParentToChild"), {"timestamp_ms": 5}), "timestamp_ms is not a time"),
        (linked("storage", "A", "B", 0), "no parent"),
        ((topic("press", "scrapUniqueProduct"), {"UID": 17}), "UID as in silver.parts"),
    ],
)
def test_a_bad_message_is_a_reject_with_its_reason(message, reason):
    event = one(*message)
    assert (event["kind"], event["source"], event["topic"]) == ("reject", "test", message[0])
    assert reason in event["reason"]


_FIELDS = [
    *made("a", "A", 0, 1)[1],
    *tagged("a", "A", 0, "x", 1)[1],
    "childAID",
    "parentAID",
    "UID",
]
_VALUES = st.recursive(
    st.sampled_from([None, True, ms(0), "A", "f" * 32, 10**400]) | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=2,
)


@given(st.sampled_from(PART_TYPES), st.dictionaries(st.sampled_from(_FIELDS), _VALUES, max_size=3))
def test_any_payload_is_one_event_or_one_reject(kind, odd):
    sound = made("a", "A", 0)[1] | tagged("a", "A", 0, "x", 1)[1] | linked("a", "A", "B", 0)[1]
    event = one(topic("press", kind), json.dumps(sound | odd).encode())
    assert (event["kind"] == "reject") == (event["reason"] is not None)
