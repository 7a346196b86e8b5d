import re

import pytest

from millpond.core.config import load
from millpond.core.errors import ConfigError

OPCUA = '[[opcua]]\nasset = "a/b"\nurl = "opc.tcp://plc"\n'
NODES = 'nodes = { x = "i=1" }\n'
MQTT = '[[mqtt]]\nurl = "mqtt://hub"\n'
KAFKA = '[kafka]\nservers = "hub:9092"\n'


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "millpond.toml").write_text(text)
        return load(tmp_path / "millpond.toml")

    return read


def test_the_defaults_are_the_safe_ones(read, tmp_path):
    config = read(f'{KAFKA}username = "u"\npassword = "p"\n{OPCUA}{NODES}')
    assert config.kafka.security_protocol == "SASL_SSL"
    assert (config.opcua[0].security, config.opcua[0].url) == ("encrypt", "opc.tcp://plc:4840")
    assert config.collector.path == tmp_path / "collector"


def test_a_group_takes_the_settings_that_it_lacks_from_its_server(read):
    config = read(f"{OPCUA}sampling_ms = 50\nqueue = 9\n[opcua.groups.furnace]\nqueue = 2\n{NODES}")
    groups = config.opcua[0].all_groups
    assert (groups["furnace"].sampling_ms, groups["furnace"].queue, groups[None].queue) == (
        50,
        2,
        9,
    )


def test_the_default_topics_are_ours_and_those_of_the_manufacturing_hub(read):
    topics = ["millpond.batches", "ia.acme.x.count", "umh.v1.acme", "iab", "millpond.batches2"]
    pattern = read(KAFKA).kafka.topic_pattern
    assert [topic for topic in topics if re.fullmatch(pattern, topic)] == topics[:3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OPCUA, "opcua[1]: give nodes or browse"),
        (OPCUA + 'nodes = { x = "Speed" }', "opcua[1].nodes.x: write a node id like"),
        (OPCUA + 'nodes = { x = "i=4294967296" }', "opcua[1].nodes.x: write a node id like"),
        (OPCUA + NODES + "[opcua.groups.g]\n" + NODES, "the tag 'x' is in two groups"),
        (OPCUA + NODES + "[opcua.groups.g]\nsampling = 5", "Did you mean 'sampling_ms'?"),
        (OPCUA + NODES + 'security = "off"', "opcua[1].security: Input should be 'encrypt'"),
        (OPCUA + NODES + 'password = "hunter2"', "a password needs a username"),
        (OPCUA + NODES + 'certificate = "no.pem"', "opcua[1].certificate: there is no file"),
        ((OPCUA + NODES) * 2, "opcua: a/b@plc:4840 is there twice"),
        (OPCUA.replace("plc", "me:hunter2@plc") + NODES, "opcua[1].url: give the login as"),
        (OPCUA.replace("opc.tcp", "http") + NODES, 'write it like "opc.tcp://host:4840"'),
        (MQTT + 'topics = ["ia/#/count"]', 'mqtt[1].topics[1]: "+" stands for'),
        (OPCUA + "[opcua.nodes]\nx = 'i=1'\npassword = 'hunter2'", "`password` stands among the"),
        (KAFKA + 'private_key = "-----BEGIN PRIVATE KEY-----hunter2"', "path, not its content"),
        ('[collector]\npath = "C:\\temp"', "collector.path: a backslash needs single quotes"),
        ('[lake]\npath = "s3://me:hunter2@bucket"', "give the keys as s3.access_key"),
        (MQTT + 'topics = "ia/#"', "write a list, in square brackets: topics = [...]"),
        ('[[kafka]]\nservers = "hub:9092"', "single brackets: [kafka]"),
        (MQTT, "mqtt[1].topics: this key is needed"),
        (MQTT + 'topics = ["#"]\nca_file = "millpond.toml"', "Start the url with mqtts://"),
        ('[kafka]\nservers = "hub"', 'kafka.servers: write them like "host:9092"'),
    ],
)
def test_a_mistake_names_the_key_and_the_fix_but_no_secret(read, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as raised:
        read(text)
    assert "hunter2" not in str(raised.value)
    assert len(str(raised.value).splitlines()) == 1
