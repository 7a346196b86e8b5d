"""Silver depends on the set of messages alone: not on their order, repeats or loads."""

import random

import pyarrow as pa
import pytest

from millpond.core.config.parts import Contextualiser
from millpond.pipelines.conditions import Span
from millpond.pipelines.parts.contextualiser import contextualise
from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS, PENDING
from millpond.pipelines.tables.streams import READINGS
from tests.support.genealogy import (
    MemoryLake,
    by_the_rules,
    delivered,
    ms,
    tangle,
)


def assert_follows_the_rules(lake, messages):
    scrap, tags, links, waiting = by_the_rules(messages)
    assert {row["uid"]: row["is_scrap"] for row in lake.rows(PARTS)} == scrap
    assert sorted(
        (row["uid"], row["name"], round(row["time"].timestamp() * 1000), row["number"])
        for row in lake.rows(PART_TAGS)
    ) == sorted(tags)
    assert sorted((r["child_uid"], r["parent_uid"]) for r in lake.rows(PART_LINKS)) == sorted(links)
    assert len(lake.rows(PENDING)) == waiting


def check_loads(seed, cases):
    """Cases with labels of their own share a lake, which makes each cheap."""
    rng = random.Random(seed)
    settings = {"serial_labels": ".*A"} if seed % 4 == 3 else {}
    tangles = [tangle(rng, f"{case}") for case in range(cases)]
    messages = [message for case in tangles for message in case]
    clean = MemoryLake(**settings).refine(messages)
    if not settings:
        assert_follows_the_rules(clean, messages)
    lake = MemoryLake(partitions=rng.randint(1, 2), **settings)
    for load in zip(*(delivered(case, rng, loads=4) for case in tangles), strict=True):
        lake.refine([message for case in load for message in case])
    assert lake.contents() == clean.contents()


@pytest.mark.parametrize(("seed", "cases"), list(enumerate([80] * 4 + [1] * 8)))
def test_shuffled_doubled_and_split_messages_give_the_same_silver(seed, cases):
    check_loads(seed, cases)


@pytest.mark.full
@pytest.mark.parametrize(("seed", "cases"), list(enumerate([80] * 60 + [1] * 200, 100)))
def test_many_more_ways_to_deliver_messages(seed, cases):
    check_loads(seed, cases)


def test_changed_settings_give_what_they_would_have_given_from_the_start():
    rng = random.Random(1)
    messages = [message for case in range(30) for message in tangle(rng, f"{case}")]
    settings = {"match_seconds": 20, "serial_labels": ".*B"}
    lake, clean = MemoryLake(serial_labels=".*A").refine(messages), MemoryLake(**settings)
    assert lake.contents() != clean.refine(messages).contents()
    lake.settings = clean.settings
    assert lake.refine([], everything=True).contents() == clean.contents()


RULE = Contextualiser(
    asset="acme/aachen/press",
    steps=[{"tag": "in", "role": "parent"}, {"tag": "force"}, {"tag": "out", "role": "child"}],
)


@pytest.mark.parametrize("seed", range(4))
def test_late_raw_values_withdraw_the_parts_that_they_disprove(seed):
    rng = random.Random(seed)
    messages = tangle(rng)
    readings = [
        {"asset": RULE.asset, "tag": tag, "time": ms(rng.randrange(4000) + 0.5) * 1000}
        | ({"number": rng.random()} if tag == "force" else {"text": rng.choice("ABC")})
        for tag in rng.choices(["in", "force", "force", "out", "out"], k=30)
    ]
    always = Span(RULE.asset, 0, ms(10_000) * 1000)

    def containers(known):
        raw = pa.Table.from_pylist(known, READINGS.arrow_schema)
        return [contextualise(raw, RULE, always.end_us)]

    lake, loads = MemoryLake(), delivered(messages, rng)
    for number, load in enumerate(loads, 1):
        lake.refine(load, [always], containers(readings[: len(readings) * number // len(loads)]))
    clean = MemoryLake().refine(messages, [always], containers(readings))
    assert any(row["origin"] == "rule" for row in clean.rows(PARTS))
    assert lake.contents() == clean.contents()
