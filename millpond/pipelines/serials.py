"""Serial numbers that go from station to station with no link message.

Links come from messages alone, so silver holds each such state as a part of its own. Traces and
analyses join them, where nothing in the lake suggests that the label was reused.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from millpond.core.config.parts import is_storage
from millpond.pipelines.tables.parts import PART_LINKS, PARTS

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from millpond.pipelines.lake import Lake

type State = dict[str, Any]

STATE = ("uid", "aid", "asset", "part_id")
# Conditions on silver.parts. A label is worth a look if one of its states meets the first and
# none the second, which spares reading all the laps of a carrier.
UNLINKED = "first_use AND part_id <> aid"
CAME_AGAIN = "first_use AND part_id = aid AND next_time IS NOT NULL"


def journeys(states: pa.Table, parents: Container[str]) -> Iterator[list[State]]:
    """Yield the states, in order, of each label that stands for one part within a location.

    Such a label is never linked to itself, leaves storage at most once, never returns to its first
    station, and goes into nothing else before its last. `parents` are the states that do.
    """
    by_label = defaultdict(list)
    for state in states.select(STATE).to_pylist():
        by_label[state["aid"], state["asset"].rpartition("/")[0]].append(state)
    for journey in by_label.values():
        journey.sort(key=lambda state: (not is_storage(state["asset"]), state["uid"]))
        stations = [state["asset"] for state in journey if not is_storage(state["asset"])]
        if (
            len({state["part_id"] for state in journey}) == len(journey) > 1
            and len(stations) >= len(journey) - 1
            and stations[0] not in stations[1:]
            and not any(state["uid"] in parents for state in journey[:-1])
        ):
            yield journey


def with_serials_joined(lake: Lake, visits: DataFrame) -> DataFrame:
    """Return visits in which the states of each journey have one `part_id`."""
    from pyspark.sql import functions as F

    parts = lake.read(PARTS)
    unlinked, reused = (parts.where(term).select("aid") for term in (UNLINKED, CAME_AGAIN))
    states = parts.join(unlinked.subtract(reused), "aid", "left_semi").select(*STATE)
    if not len(found := states.toArrow()):
        return visits
    links = lake.read(PART_LINKS).select(F.col("parent_uid").alias("uid"))
    parents = set(states.join(links, "uid", "left_semi").select("uid").toArrow()["uid"].to_pylist())
    # A part that went into another keeps the id by which that one knows it.
    joined = {
        state["uid"]: journey[-1 if journey[-1]["uid"] in parents else 0]["part_id"]
        for journey in journeys(found, parents)
        for state in journey
    }
    if not joined:
        return visits
    ids = lake.spark.createDataFrame(pa.table({"uid": [*joined], "joined": [*joined.values()]}))
    renamed = visits.join(ids, "uid", "left").withColumn("part_id", F.coalesce("joined", "part_id"))
    return renamed.select(*visits.columns)
