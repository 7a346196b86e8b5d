import json
import shutil

import pytest
from kafka import KafkaAdminClient, TopicPartition

from millpond.ingestion import wire
from millpond.pipelines.ingest import ingest
from millpond.pipelines.kafka import list_partitions
from millpond.pipelines.refine import refine
from millpond.pipelines.tables.streams import GAPS, MESSAGES, READINGS
from tests.support.kafka import KafkaBroker
from tests.support.lakes import configure, rows
from tests.support.machine import free_port, wait_until

TOPIC = "ia.acme.aachen.press.processValue"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with KafkaBroker(tmp_path_factory.mktemp("kafka")) as started:
        yield started


def forces(*numbers):
    return [
        json.dumps({"timestamp_ms": 1_767_268_800_000 + n, "force": n}).encode() for n in numbers
    ]


def test_nothing_is_skipped_or_doubled_and_what_kafka_lost_is_a_gap(broker, spark, tmp_path):
    config = configure(
        tmp_path,
        f'[kafka]\nservers = "{broker.secure_servers}"\nca_file = "{broker.ca_file}"\n'
        f'username = "edge"\npassword = "{broker.password}"',
    )
    stream = wire.Stream(wire.describe("server", "opc.tcp://plc", "acme/aachen/hpdc1"))
    ours = stream.samples(None, wire.now_us(), ["force"], [None], {"tag": [0], "number": [99.0]})
    broker.produce("millpond.batches", ours * 2)
    broker.produce("not.asked.for", forces(-1))
    broker.produce(TOPIC, forces(1, 2))
    ingest(config, spark)

    with KafkaAdminClient(bootstrap_servers=broker.servers) as admin:
        admin.delete_topics([TOPIC])
        wait_until(lambda: TOPIC not in admin.list_topics(), "the topic to go")
        broker.produce(TOPIC, forces(3, 4, 5))  # Past the old offset, so only the id tells.
        ingest(config, spark)

        broker.produce(TOPIC, forces(6, 7))
        admin.delete_records({TopicPartition(TOPIC, 0): 4})  # Retention takes 6.
        ingest(config, spark)

    shutil.rmtree(tmp_path / "lake" / "checkpoints")
    ingest(config, spark)
    refine(config, spark)

    assert [number for (number,) in rows(config, READINGS, "number")] == [1, 2, 3, 4, 5, 7, 99]
    assert len(rows(config, MESSAGES, "kind")) == 7 + 2
    made_anew, retention = (reason for (reason,) in rows(config, GAPS, "reason"))
    assert "made anew" in made_anew
    assert "removed 1 unread" in retention
    assert not +ingest(config, spark)


def test_a_broker_with_no_matching_topic_has_no_partitions(broker, tmp_path):
    section = f'[kafka]\nservers = "{broker.servers}"\ntopic = "absent"\ntopics = []'
    assert list_partitions(configure(tmp_path, section).kafka) == []


def test_a_broker_that_is_down_gets_a_short_message(millpond, tmp_path):
    servers = f"127.0.0.1:{free_port()}"
    configure(tmp_path, f'[kafka]\nservers = "{servers}"\nusername = "u"\npassword = "hunter2"')
    result = millpond("ingest", "--config", tmp_path / "millpond.toml")
    assert result.returncode == 2
    assert f"Can't read Kafka at {servers}" in result.stderr
    assert "hunter2" not in result.stderr
