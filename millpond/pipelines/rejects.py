"""The step that writes what earlier steps rejected to silver.rejects."""

from functools import reduce

from millpond.pipelines.load import Load, spans_of
from millpond.pipelines.tables.streams import REJECTS


def refine(load: Load) -> None:
    if not load.rejects:
        return
    from pyspark.sql import functions as F

    identity = F.to_json(F.struct("source", "asset", "topic", "file", "line", "reason", "raw"))
    rejects = reduce(lambda left, right: left.unionByName(right), load.rejects)
    rejects = load.stage(rejects.withColumn("reject_id", F.md5(identity)))
    if count := rejects.count():
        load.lake.insert_new(REJECTS, rejects)
        load.touch(REJECTS, spans_of(rejects))
        load.counts["rejects"] += count
