import os
import threading
from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from millpond.core.config.collection import KafkaConfig
from millpond.ingestion import sending, wire
from millpond.ingestion.sending import Kafka
from millpond.ingestion.spool import Spooled
from millpond.pipelines.kafka import java_options
from tests.support.collector import Collector, Delivered, opcua_section
from tests.support.kafka import KafkaBroker
from tests.support.machine import free_port
from tests.support.network import Proxy
from tests.support.opcua import CounterServer


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with KafkaBroker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


def in_kafka(broker, topic):
    return Delivered.of(record.value for record in broker.records(topic))


def spooled(payloads):
    stream = wire.Stream(wire.describe("hub", "mqtt://hub:1883"))
    records = [stream.messages([("ia/x", payload, wire.now_us())])[0] for payload in payloads]
    return [Spooled(0, "hub", record, len(record)) for record in records]


def test_counters_reach_kafka_once_across_a_cut_an_outage_and_kill_9(broker, tmp_path):
    tags = 1000
    kafka = f'[kafka]\nservers = "{broker.secure_servers}"\nca_file = "{broker.ca_file}"\n'
    kafka += 'username = "edge"\npassword = "${KAFKA_PASSWORD}"\n'
    environment = {**os.environ, "KAFKA_PASSWORD": broker.password}
    with CounterServer(tags) as server, Proxy(server.port) as proxy:
        sections = kafka + opcua_section(proxy.url, server.nodes)
        with Collector(tmp_path, sections, env=environment) as collector:
            collector.wait_for_metric("millpond_sent_batches_total", 1)
            proxy.cut()
            server.step(5)
            proxy.mend()
            broker.stop()
            server.step(25)
            collector.wait_for_metric("millpond_samples_total", 31 * tags)
            assert collector.metric("millpond_spool_bytes") > 25 * tags * 10
            server.step(5)
            collector.kill()
            server.step(5)
            collector.start()
            broker.start()
            collector.wait_for_metric("millpond_sent_batches_total", 1)
            server.step()
            collector.wait_until(
                lambda: not server.subscriptions[0]._triggered_datachanges, "the last count"
            )
            collector.stop()

    delivered = in_kafka(broker, "millpond.batches")
    assert delivered.numbers == {f"c{i}": list(range(42)) for i in range(tags)}
    assert delivered.gaps == []
    assert broker.password not in collector.log


def secured(broker, way, **changes):
    if way == "certificate":
        certificate, key = broker.authority.issue("edge")
        login = {"servers": broker.mutual_servers, "certificate": certificate, "private_key": key}
    else:
        login = {"servers": broker.secure_servers, "sasl": way, "username": "edge"}
        login["password"] = broker.password
    return KafkaConfig(**{"topic": way, "topics": [], "ca_file": broker.ca_file} | login | changes)


WAYS = ["SCRAM-SHA-256", "SCRAM-SHA-512", "certificate"]


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_log_in_delivers(broker, tmp_path, way):
    Kafka(secured(broker, way), tmp_path).send(spooled([b"1"]))
    assert [row.payload for row in in_kafka(broker, way).rows] == [b"1"]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [({"password": "wr0ng"}, "Check username, password"), ({"ca_file": None}, "Check ca_file")],
)
def test_a_failed_login_says_what_to_check(broker, tmp_path, mistake, words):
    with pytest.raises(ConnectionError, match=words) as raised:
        Kafka(secured(broker, "SCRAM-SHA-512", **mistake), tmp_path).send(spooled([b"1"]))
    assert "wr0ng" not in str(raised.value) and broker.password not in str(raised.value)


@pytest.mark.parametrize("way", WAYS[1:])
def test_spark_logs_in_the_same_ways(broker, spark, way):
    kafka = secured(broker, way, topic=f"spark-{way}")
    broker.produce(kafka.topic, [b"1"])
    options = {f"kafka.{name}": value for name, value in java_options(kafka).items()}
    records = spark.read.format("kafka").options(subscribe=kafka.topic, **options).load()
    assert [row.value for row in records.collect()] == [b"1"]


def test_failed_attempts_to_connect_leave_no_thread_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(sending, "CONNECT_MS", 100)
    kafka = Kafka(KafkaConfig(servers=f"127.0.0.1:{free_port()}"), tmp_path)
    before = set(threading.enumerate())
    for _ in range(3):
        with pytest.raises(ConnectionError, match="Check that it runs"):
            kafka.send(spooled([b"1"]))
    assert set(threading.enumerate()) <= before


def test_a_topic_that_is_deleted_is_made_again(broker, tmp_path):
    kafka = Kafka(KafkaConfig(servers=broker.servers, topic="deleted"), tmp_path)
    first, second = spooled([b"1", b"2"])
    kafka.send([first])
    with closing(KafkaAdminClient(bootstrap_servers=broker.servers)) as admin:
        admin.delete_topics(["deleted"])
    try:
        kafka.send([second])
    except Exception:  # The sender tries again, whatever the error.
        kafka.send([second])
    assert [(row.payload, row.sequence) for row in in_kafka(broker, "deleted").rows] == [(b"2", 1)]


def test_a_batch_too_large_for_the_topic_is_set_aside_and_holds_up_no_other(broker, tmp_path):
    broker.produce("narrow", [spooled([b"made with the broker's defaults"])[0].record])
    entries = spooled([b"before", b"x" * 2_000_000, b"y" * 17_000_000, b"after"])
    Kafka(KafkaConfig(servers=broker.servers, topic="narrow"), tmp_path).send(entries)
    Kafka(KafkaConfig(servers=broker.servers, topic="ours"), tmp_path).send(entries[1:2])

    delivered = in_kafka(broker, "narrow")
    assert [row.payload for row in delivered.of_kind("message")[1:]] == [b"before", b"after"]
    assert ["too large" in gap.reason for gap in delivered.gaps] == [True, True]
    kept = [file.read_bytes().strip() for file in sorted(tmp_path.glob("*.jsonl"))]
    assert kept == [entry.record for entry in entries[1:3]]
    assert [len(row.payload) for row in in_kafka(broker, "ours").rows] == [2_000_000]
