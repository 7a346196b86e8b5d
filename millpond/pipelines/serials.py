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
_LABELS_A_TASK = 2_000  # Each may have hundreds of states, which become Python objects.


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
    """Return visits in which the states of each journey have one `part_id`.

    A line may have hundreds of states for each part, so only a row a journey leaves the cluster.
    """
    from pyspark.sql import functions as F

    if not lake.exists(PARTS):
        return visits
    parts = lake.read(PARTS)
    unlinked, reused = (parts.where(term).select("aid") for term in (UNLINKED, CAME_AGAIN))
    if not (labels := unlinked.subtract(reused).count()):
        return visits
    states = parts.join(unlinked.subtract(reused), "aid", "left_semi").select(*STATE)
    parents = lake.read(PART_LINKS).select(F.col("parent_uid").alias("uid")).distinct()
    states = states.join(parents.withColumn("is_parent", F.lit(True)), "uid", "left")
    buckets = states.groupBy(F.pmod(F.hash("aid"), labels // _LABELS_A_TASK + 1))
    found = buckets.applyInArrow(_joined_ids, "aid string, asset string, joined string").toArrow()
    if not len(found):
        return visits
    location = F.expr("left(asset, length(asset) - length(substring_index(asset, '/', -1)))")
    ids = lake.spark.createDataFrame(found).select("aid", location.alias("location"), "joined")
    # Without the hint, Spark would shuffle every measurement to meet them.
    renamed = visits.withColumn("location", location).join(
        F.broadcast(ids), ["aid", "location"], "left"
    )
    return renamed.withColumn("part_id", F.coalesce("joined", "part_id")).select(*visits.columns)


def _joined_ids(states: pa.Table) -> pa.Table:
    """Return the label, an asset and the one id of each journey among these states."""
    parents = set(states["uid"].filter(states["is_parent"]).to_pylist())
    # A part that went into another keeps the id by which that one knows it.
    named = [each[-1 if each[-1]["uid"] in parents else 0] for each in journeys(states, parents)]
    columns = pa.schema(dict.fromkeys(("aid", "asset", "part_id"), pa.string()))
    return pa.Table.from_pylist(named, columns).rename_columns({"part_id": "joined"})
