"""Kafka into bronze.

Positions are kept by topic id in a file of ours. Spark's checkpoint knows only names, so it would
skip the first records of a topic that was deleted and made again.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from millpond.core.config.collection import KafkaConfig
from millpond.core.errors import SetupError
from millpond.ingestion import wire
from millpond.ingestion.unpack import open_batch
from millpond.pipelines import bronze
from millpond.pipelines.lake import Lake
from millpond.pipelines.tables.streams import MESSAGES

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_POSITIONS = "checkpoints/kafka.json"
_RECORDS_A_COMMIT = 2_000_000
_TIMEOUT_MS = 20_000


@dataclass(frozen=True)
class Partition:
    """A partition as the broker has it now. `end` is the offset that its next record will get."""

    topic: str
    topic_id: str
    number: int
    begin: int
    end: int

    @property
    def name(self) -> str:
        return f"{self.topic}/{self.number}"


def ingest(config: KafkaConfig, lake: Lake) -> Counter[str]:
    """Load all that the topics hold, and record a gap for what they no longer do."""
    now_us, partitions = wire.now_us(), list_partitions(config)
    saved = lake.storage.read_state(_POSITIONS)
    starts, gaps = {}, []
    for partition in partitions:
        position = saved.get(partition.name)
        starts[partition], reason = resume(partition, position)
        if reason:
            gaps.append(_gap(config, partition, position, now_us, reason))
    if gaps:
        rows = lake.spark.createDataFrame(pa.Table.from_pylist(gaps, MESSAGES.arrow_schema))
        lake.land(MESSAGES, rows, "kind = 'gap'")
    if waiting := {partition: at for partition, at in starts.items() if at < partition.end}:
        _read(config, lake, waiting)
    # Spark may have read further. What is read again is known by its identity.
    reached = {p.name: {"id": p.topic_id, "offset": p.end, "time_us": now_us} for p in partitions}
    lake.storage.write_state(_POSITIONS, saved | reached)
    records = sum(partition.end - start for partition, start in waiting.items())
    return Counter({"Kafka records": records, "gaps": len(gaps)})


def resume(partition: Partition, position: dict[str, Any] | None) -> tuple[int, str | None]:
    """Return the offset to read on from and, if records may be lost, the reason."""
    if position is None:
        return partition.begin, None
    if position["id"] != partition.topic_id or position["offset"] > partition.end:
        return partition.begin, f"{partition.name} was made anew; anything unread in it is lost"
    if (lost := partition.begin - position["offset"]) > 0:
        return partition.begin, f"retention removed {lost} unread records of {partition.name}"
    return position["offset"], None


def list_partitions(config: KafkaConfig) -> list[Partition]:
    """Return the partitions of our topic and of those that match the patterns."""
    from kafka import IsolationLevel, KafkaAdminClient, OffsetSpec, TopicPartition
    from kafka.errors import KafkaError

    from millpond.ingestion.security import explaining_kafka, kafka_options

    try:
        with (
            explaining_kafka(),
            KafkaAdminClient(
                **kafka_options(config), request_timeout_ms=_TIMEOUT_MS, bootstrap_timeout_ms=5000
            ) as admin,
        ):
            ids = {
                TopicPartition(topic["name"], partition["partition_index"]): str(topic["topic_id"])
                for topic in admin.describe_topics()
                if re.fullmatch(config.topic_pattern, topic["name"]) and not topic["is_internal"]
                for partition in topic["partitions"]
            }
            begins, ends = (
                admin.list_partition_offsets(dict.fromkeys(ids, at), IsolationLevel.READ_COMMITTED)
                for at in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
            )
    except ConnectionError as error:
        raise SetupError(f"Can't read Kafka at {config.servers}: {error}.") from None
    except (KafkaError, OSError) as error:
        raise _unreachable(config, type(error).__name__) from None
    return [
        Partition(key.topic, topic_id, key.partition, begins[key].offset, ends[key].offset)
        for key, topic_id in ids.items()
    ]


def _unreachable(config: KafkaConfig, cause: str) -> SetupError:
    return SetupError(
        f"Can't read Kafka at {config.servers} ({cause}). Check that it runs, and [kafka]."
    )


def _gap(
    config: KafkaConfig, partition: Partition, position: Any, now_us: int, reason: str
) -> dict[str, Any]:
    stream = wire.Stream(wire.describe(_source(partition.topic), config.servers))
    (message,) = open_batch(stream.gap(None, position["time_us"], now_us, reason))
    identity = f"gap:{position['id']}:{partition.name}:{position['offset']}"
    return bronze.as_row(message) | {"message_id": identity, "received_time": now_us}


def _source(topic: str) -> str:
    return f"kafka:{topic}"


def _read(config: KafkaConfig, lake: Lake, starts: dict[Partition, int]) -> None:
    from pyspark.errors import StreamingQueryException

    offsets: dict[str, dict[int, int]] = {}
    for partition, start in starts.items():
        offsets.setdefault(partition.topic, {})[partition.number] = start
    reader = lake.spark.readStream.format("kafka").options(
        assign=json.dumps({topic: list(numbers) for topic, numbers in offsets.items()}),
        startingOffsets=json.dumps(offsets),
        maxOffsetsPerTrigger=_RECORDS_A_COMMIT,
        **{f"kafka.{name}": value for name, value in java_options(config).items()},
    )
    topic_ids = {partition.topic: partition.topic_id for partition in starts}
    try:
        bronze.drain(lake, _as_records(reader.load(), config.topic, topic_ids))
    except StreamingQueryException as error:
        if cause := re.search(
            r"org\.apache\.(kafka|spark\.sql\.kafka010)[\w.]*Exception", str(error)
        ):
            raise _unreachable(config, cause[0].rpartition(".")[2]) from None
        raise


def _as_records(stream: DataFrame, our_topic: str, topic_ids: dict[str, str]) -> DataFrame:
    from pyspark.sql import functions as F

    ids = F.from_json(F.lit(json.dumps(topic_ids)), "map<string,string>")
    partition = F.concat_ws("/", "topic", "partition", ids[F.col("topic")])
    return stream.select(
        F.concat_ws(":", partition, "offset", F.unix_millis("timestamp")).alias("message_id"),
        F.when(F.col("topic") == our_topic, "batch").otherwise("message").alias("kind"),
        F.concat(F.lit(_source("")), "topic").alias("source"),
        "topic",
        F.col("value").alias("payload"),
        F.col("timestamp").alias("collected_time"),
        partition.alias("stream"),
        F.col("offset").alias("sequence"),
        F.col("offset").alias("arrival"),
    )


def java_options(config: KafkaConfig) -> dict[str, str]:
    """Return the settings of Kafka's Java client, which Spark reads with."""
    options = {
        "bootstrap.servers": config.servers,
        "security.protocol": config.security_protocol,
        "isolation.level": "read_committed",
        "allow.auto.create.topics": "false",
    }
    if config.username:
        module = "plain.Plain" if config.sasl == "PLAIN" else "scram.Scram"
        name, password = (
            json.dumps(text, ensure_ascii=False)
            for text in (config.username, config.plain_password)
        )
        options["sasl.mechanism"] = config.sasl
        options["sasl.jaas.config"] = (
            f"org.apache.kafka.common.security.{module}LoginModule required "
            f"username={name} password={password};"
        )
    if config.ca_file:  # As text, since executors don't have the file.
        options["ssl.truststore.type"] = "PEM"
        options["ssl.truststore.certificates"] = config.ca_file.read_text()
    if config.certificate and config.private_key:
        options["ssl.keystore.type"] = "PEM"
        options["ssl.keystore.certificate.chain"] = config.certificate.read_text()
        options["ssl.keystore.key"] = config.private_key.read_text()
    return options
