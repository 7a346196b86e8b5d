"""A real Kafka broker: one KRaft node on loopback."""

import subprocess

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from millpond.core import jars
from millpond.core.errors import SetupError
from tests.support.certificates import Authority
from tests.support.machine import free_port, missing_server, wait_until
from tests.support.network import is_listening

_PROPERTIES = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
listeners=PLAINTEXT://{servers},SECURE://{secure},MUTUAL://{mutual},\
CONTROLLER://127.0.0.1:{controller}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL,MUTUAL:SSL,CONTROLLER:PLAINTEXT
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.secure.scram-sha-256.sasl.jaas.config={scram}
listener.name.secure.scram-sha-512.sasl.jaas.config={scram}
listener.name.mutual.ssl.client.auth=required
ssl.truststore.type=PEM
ssl.truststore.location={ca_file}
listener.name.secure.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_edge="{password}";
ssl.keystore.type=PEM
ssl.keystore.location={folder}/keystore.pem
log.dirs={folder}/data
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=2097152
broker.heartbeat.interval.ms=250
controller.quorum.election.timeout.ms=200
"""


class KafkaBroker:
    """Keeps its data and ports across `stop()` and `start()`. Also a context manager.

    `.servers` is plain. `.secure_servers` wants TLS (`.ca_file`) and the user edge (`.password`),
    by PLAIN or SCRAM. `.mutual_servers` wants a certificate from `.authority`.
    """

    password = "kafka-s3cret"

    def __init__(self, folder, properties=""):
        try:
            classes = jars.fetch("org.apache.kafka:kafka_2.13:4.4.0")[0].with_name("*")
            self._java = [jars.java(), "-Xmx400m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        except SetupError:
            missing_server("Kafka")
        self._java += ["-cp", str(classes)]
        self._folder, self._process = folder, None
        self.port = free_port()
        self.servers, self.secure_servers = f"127.0.0.1:{self.port}", f"127.0.0.1:{free_port()}"
        self.mutual_servers = f"127.0.0.1:{free_port()}"
        self.authority = authority = Authority(folder)
        self.ca_file = authority.file
        keystore = b"".join(file.read_bytes() for file in authority.issue("broker"))
        (folder / "keystore.pem").write_bytes(keystore)
        self._settings = folder / "server.properties"
        standard = _PROPERTIES.format(
            servers=self.servers,
            secure=self.secure_servers,
            mutual=self.mutual_servers,
            scram="org.apache.kafka.common.security.scram.ScramLoginModule required;",
            ca_file=self.ca_file,
            controller=free_port(),
            folder=folder,
            password=self.password,
        )
        self._settings.write_text(standard + properties)
        storage = ["kafka.tools.StorageTool", "format", "-t", "bWlsbHBvbmQtdGVzdHMtMQ"]
        for bits in (256, 512):
            storage += ["--add-scram", f"SCRAM-SHA-{bits}=[name=edge,password={self.password}]"]
        subprocess.run(
            [*self._java, *storage, "-c", self._settings], check=True, capture_output=True
        )

    def start(self):
        log = self._folder / "broker.log"
        with log.open("w") as output:
            command = [*self._java, "kafka.Kafka", self._settings]
            self._process = subprocess.Popen(command, stdout=output, stderr=output)

        def answers():
            assert self._process.poll() is None, log.read_text()
            return is_listening(self.port)

        wait_until(answers, "Kafka to listen")
        KafkaProducer(bootstrap_servers=self.servers, bootstrap_timeout_ms=120_000).close()
        return self

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def produce(self, topic, values):
        producer = KafkaProducer(bootstrap_servers=self.servers)
        for sent in [producer.send(topic, value) for value in values]:
            sent.get(60)
        producer.close()

    def records(self, topic="millpond.batches"):
        """Return all that a topic holds now, each with `.value`, `.key` and `.timestamp`."""
        consumer = KafkaConsumer(bootstrap_servers=self.servers, allow_auto_create_topics=False)
        try:
            numbers = consumer.partitions_for_topic(topic) or ()
            partitions = [TopicPartition(topic, number) for number in numbers]
            if not partitions:
                return []
            consumer.assign(partitions)
            consumer.seek_to_beginning()
            ends, records = consumer.end_offsets(partitions), []
            while any(consumer.position(partition) < ends[partition] for partition in partitions):
                for some in consumer.poll(200).values():
                    records += some
            return records
        finally:
            consumer.close()
