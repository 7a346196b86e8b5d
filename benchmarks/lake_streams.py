"""Kafka to silver.readings, beside a bare Spark copy of the same records into Delta."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import FULL, record, timed
from millpond.core import jars
from millpond.core.spark import session
from millpond.ingestion import wire
from millpond.pipelines.ingest import ingest
from millpond.pipelines.lake import Lake
from millpond.pipelines.refine import refine
from millpond.pipelines.tables.streams import READINGS
from tests.support.kafka import KafkaBroker
from tests.support.lakes import configure
from tests.support.machine import run_millpond

TAGS = 1000
BATCHES = 10_000 if FULL else 3000  # A round, each with one sample of every tag.


def batches(stream: wire.Stream, numbers: range) -> list[bytes]:
    """1,000 noisy signals at 20 Hz."""
    random, names = np.random.default_rng(numbers.start), [f"signal{tag}" for tag in range(TAGS)]
    records = []
    for number in numbers:
        times = random.integers(-50_000, 0, TAGS).tolist()
        columns = {"tag": list(range(TAGS)), "source_time": times, "server_time": times}
        columns["number"] = random.normal(100, 5, TAGS).tolist()
        at_us = 1_767_268_800_000_000 + number * 50_000
        records += stream.samples("machine", at_us, names, ["bar"] * TAGS, columns)
    return records


def main(folder: Path) -> None:
    spark = session(jars.DELTA, jars.KAFKA)
    stream = wire.Stream(wire.describe("server", "opc.tcp://plc", "acme/aachen/hpdc1"))
    with KafkaBroker(folder / "kafka") as broker:
        config = configure(folder, f'[kafka]\nservers = "{broker.servers}"')
        for numbers in (range(200), range(200, 200 + BATCHES)):  # The first round warms Spark.
            broker.produce(config.kafka.topic, batches(stream, numbers))
            with timed() as to_bronze:
                ingest(config, spark)
            with timed() as to_silver:
                refine(config, spark)
        options = {"kafka.bootstrap.servers": broker.servers, "subscribe": config.kafka.topic}
        with timed() as copy:
            records = spark.read.format("kafka").options(**options).load()
            records.write.format("delta").save(str(folder / "copy"))
    assert Lake(config.lake, spark).read(READINGS).count() == numbers.stop * TAGS
    samples = BATCHES * TAGS
    rate = samples / (to_bronze.wall + to_silver.wall)
    record(f"Kafka to silver, {samples:,} samples", rate, "samples/s", goal="100,000")
    record("of which to bronze", to_bronze.wall, "s", "bare copy to Delta", copy.wall)

    for arguments in (["--help"], ["refine"]):
        with timed() as command:
            assert run_millpond(*arguments, cwd=folder).returncode == 0
        record(f"millpond {arguments[0]}, with nothing to do", command.wall, "s")


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
