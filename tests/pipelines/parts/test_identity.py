"""The identity rules, on cases small enough to work out on paper."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from millpond.pipelines.parts.attaching import NO_PART, NO_UID, TOO_FAR
from millpond.pipelines.parts.linking import NO_PARENT
from millpond.pipelines.parts.searching import last_reaching
from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS, PENDING
from tests.support.genealogy import MemoryLake, at, linked, made, scrapped_uid, tagged, uid


def column(lake, table, name):
    return [row[name] for row in sorted(lake.rows(table), key=lambda row: row["begin_time"] or 0)]


def test_a_uid_never_changes_between_releases():
    assert uid("press", "A", 0) == "19e704488008996a0df4746153ace315"


def test_a_tag_waits_for_its_part_and_then_leaves_pending():
    lake = MemoryLake().refine([tagged("press", "A", 5, "force", 1.5)])
    assert column(lake, PENDING, "reason") == [NO_PART]
    lake.refine([made("press", "A", 0, 10)])
    assert column(lake, PART_TAGS, "uid") == [uid("press", "A", 0)]
    assert not lake.rows(PENDING)


@pytest.mark.parametrize(("time", "begin"), [(5, 0), (54, 0), (55, 100), (410, 100), (-300, 0)])
def test_a_tag_takes_the_nearest_span_and_on_a_tie_the_later(time, begin):
    parts = [made("press", "A", 0, 10), made("press", "A", 100, 110)]
    lake = MemoryLake().refine([*parts, tagged("press", "A", time, "force", 1)])
    assert column(lake, PART_TAGS, "uid") == [uid("press", "A", begin)]


def test_a_lost_message_never_puts_tags_on_the_carriers_previous_part():
    lake = MemoryLake().refine([made("press", "C", 0, 10), tagged("press", "C", 1000, "force", 1)])
    assert column(lake, PART_TAGS, "uid") == [uid("press", "C", 0)]  # Not yet known as reused.
    lake.refine([made("press", "C", 90_000, 90_010)])
    assert not lake.rows(PART_TAGS)
    assert column(lake, PENDING, "reason") == [TOO_FAR]


def test_a_late_state_takes_over_as_the_parent():
    lake = MemoryLake().refine(
        [made("cast", "H", 0), made("assembly", "G", 9000), linked("assembly", "G", "H", 9000)]
    )
    lake.refine([made("mill", "H", 5000), linked("mill", "H", "H", 5000)])
    assert column(lake, PART_LINKS, "parent_uid") == [uid("cast", "H", 0), uid("mill", "H", 5000)]


def test_a_parent_is_never_another_customers():
    child = [made("press", "G", 100), linked("press", "G", "L", 100)]
    lake = MemoryLake().refine([made("zeta/aachen/storage", "L", 0), *child])
    assert column(lake, PENDING, "reason") == [NO_PARENT]
    lake.refine([made("acme/bonn/storage", "L", 99_000)])
    assert column(lake, PART_LINKS, "parent_uid") == [uid("acme/bonn/storage", "L", 99_000)]


def test_one_customer_cannot_scrap_anothers_part():
    theirs = scrapped_uid("zeta/x/desk", uid("press", "A", 0))
    lake = MemoryLake().refine([made("press", "A", 0), theirs])
    assert column(lake, PARTS, "is_scrap") == [False]
    assert column(lake, PENDING, "reason") == [NO_UID]
    lake.refine([scrapped_uid("desk", uid("press", "A", 0))])
    assert column(lake, PARTS, "is_scrap") == [True]


def test_rework_keeps_the_part_and_a_new_lap_of_a_carrier_does_not():
    route = [("press", 0), ("test", 1000), ("rework", 2000), ("test", 3000), ("press", 4000)]
    messages = [made(asset, "C", time) for asset, time in route]
    messages += [linked(asset, "C", "C", time) for asset, time in route[1:4]]
    lake = MemoryLake().refine(messages)
    assert column(lake, PARTS, "part_id") == ["C"] * 4 + [f"C#{uid('press', 'C', 4000)}"]


def test_serial_labels_need_no_link_to_themselves():
    messages = [made(asset, aid, t) for aid in ("S1", "C") for t, asset in enumerate(["a", "b"])]
    lake = MemoryLake(serial_labels=r"S\d+").refine(messages)
    assert column(lake, PART_LINKS, "parent_uid") == [uid("a", "S1", 0)]
    assert not lake.rows(PENDING)


def test_messages_that_disagree_on_a_state_give_its_latest_end_and_any_scrap():
    lake = MemoryLake().refine([made("press", "A", 0, 10, scrap=True), made("press", "A", 0)])
    assert [(row["end_time"], row["is_scrap"]) for row in lake.rows(PARTS)] == [(at(10), True)]


def test_a_new_lap_resolves_only_the_end_of_a_carriers_history():
    def laps(numbers):
        for time in (1000 * number for number in numbers):
            yield from (made("press", "C", time), tagged("press", "C", time, "force", 1))
            yield from (linked("press", "C", "LOT", time), linked("press", "C", "C", time))

    lake = MemoryLake().refine([made("storage", "LOT", 0), *laps(range(500))])
    lake.refine(list(laps([500])))
    assert len(lake.rows(PART_LINKS)) == 501 + 500
    assert lake.engine.events_resolved < 40


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40), st.data())
def test_the_search_through_overlapping_spans_agrees_with_a_loop(values, data):
    start = data.draw(st.integers(0, len(values) - 1))
    least = data.draw(st.integers(0, max(values[: start + 1])))
    expected = max(index for index in range(start + 1) if values[index] >= least)
    assert last_reaching(np.array(values), np.array([start]), np.array([least])) == [expected]
