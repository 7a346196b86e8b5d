"""On Spark: the cost of each further measurement beside a bare scan, and a custom extractor.

Costs are CPU seconds of this process, the JVM and its Python workers together.

python -m benchmarks.rca_spark [--full] [--only scan|extractor] [--extractor-parts N]
"""

import argparse
import os
import pickle
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import networkx as nx
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.harness import FULL, record, usage
from benchmarks.rca_line import CAUSE, TARGET, Line
from millpond import rca
from millpond.core.spark import session

SENSORS, READ = 50, "sensor_3"
COLUMNS = ("part_id", "station", "time", "machine", "numbers", "labels")


def cpu_seconds(what: str, work: Callable[[], object]) -> float:
    before, start = usage(os.getpid())[1], time.perf_counter()
    work()
    cpu = usage(os.getpid())[1] - before
    print(f"  {what}: {cpu:.1f} CPU s, {time.perf_counter() - start:.1f} s", flush=True)
    return cpu


def read_line(spark: SparkSession, folder: Path, stations: int) -> DataFrame:
    names = [*(f"s{number}" for number in range(stations)), "eol"]
    return spark.read.parquet(*(f"{folder}/{name}-*" for name in names)).select(*COLUMNS)


def scan(visits: DataFrame) -> None:
    visits.write.format("noop").mode("overwrite").save()


def analyze(visits: DataFrame) -> None:
    first = rca.analyze(visits, TARGET, "NOK").reported[0]
    assert first.feature == CAUSE, first.rule


def further_measurements(spark: SparkSession, folder: Path) -> None:
    """Add stations, not parts: further parts cost only a scan, as the sample doesn't grow."""
    parts, few, many = (1_000_000, 5, 20) if FULL else (300_000, 2, 12)
    Line(parts, many, SENSORS).write_visits(folder)
    warm = read_line(spark, folder, few)  # With less, the JVM would still be compiling.
    cpu_seconds("warming up", lambda: [work(warm) for work in (scan, analyze) * 2])
    costs = {}
    for stations in (few, many):
        visits, size = read_line(spark, folder, stations), f"{parts * stations * SENSORS:,}"
        for work in (scan, analyze):
            costs[work, stations] = cpu_seconds(f"{work.__name__} {size}", lambda: work(visits))  # noqa: B023
    billions = parts * (many - few) * SENSORS / 1e9
    ours, bare = ((costs[work, many] - costs[work, few]) / billions for work in (analyze, scan))
    what = f"RCA on Spark: further measurements, up to {size}"
    record(what, ours, "CPU s a billion", "a bare scan", bare, "at most twice a bare scan")


@rca.extractor
def spread(graph: nx.DiGraph) -> dict[str, float]:
    """A feature that needs the path: the largest step of a reading from station to station."""
    steps = [
        abs(graph.nodes[after]["numbers"][READ] - graph.nodes[before]["numbers"][READ])
        for before, after in graph.edges
        if graph.nodes[after]["numbers"]
    ]
    return {"largest_step": max(steps), "visits": float(len(graph))}


def with_pickled_graphs(visits: DataFrame) -> DataFrame:
    """The usual way: one UDF builds and pickles each part's graph, and another reads it."""
    function = spread.function

    @F.udf("binary")
    def build(rows):
        graph, ordered = nx.DiGraph(), sorted(rows, key=lambda row: row.time)
        graph.add_nodes_from((number, row.asDict()) for number, row in enumerate(ordered))
        nx.add_path(graph, range(len(ordered)))
        return pickle.dumps(graph)

    @F.udf("map<string,double>")
    def extract(graph):
        return function(pickle.loads(graph))

    rows = F.collect_list(F.struct("time", "station", "machine", "numbers", "labels"))
    graphs = visits.groupBy("part_id").agg(build(rows).alias("graph"))
    return graphs.select("part_id", extract("graph").alias("numbers"))


def custom_extractor(spark: SparkSession, folder: Path, parts: int) -> None:
    stations = 6
    Line(parts, stations, SENSORS).write_visits(folder)
    visits, totals = read_line(spark, folder, stations), []
    declared = rca.extractor(reads=[READ])(spread.function)
    ways = {
        "extractor": lambda table: rca.extract_features(table, [spread], built_in=False),
        "with reads=": lambda table: rca.extract_features(table, [declared], built_in=False),
        "pickled graphs": with_pickled_graphs,
    }

    def run(way: Callable[[DataFrame], DataFrame], table: DataFrame) -> None:
        totals.append(way(table).agg(F.sum(F.col("numbers")["largest_step"])).first()[0])

    for way in ways.values():
        run(way, visits.where(f"part_id < 'P{parts // 10:08}'"))
    plain, pruned, theirs = (cpu_seconds(name, lambda: run(ways[name], visits)) for name in ways)  # noqa: B023
    assert max(totals[-3:]) - min(totals[-3:]) < 1e-3, totals
    what = f"RCA on Spark: a graph extractor on {parts:,} parts"
    for how, ours in (("", plain), (", naming what it reads", pruned)):
        record(what + how, ours, "CPU s", "pickled-graph UDFs", theirs, "5 times faster")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--only", choices=("scan", "extractor"))
    parser.add_argument("--extractor-parts", type=int, default=400_000 if FULL else 20_000)
    options = parser.parse_args()
    os.environ.pop("SPARK_REMOTE", None)
    spark = session()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "extractor":
            further_measurements(spark, Path(folder, "large"))
        if options.only != "scan":
            custom_extractor(spark, Path(folder, "small"), options.extractor_parts)


if __name__ == "__main__":
    main()
