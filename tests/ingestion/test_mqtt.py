import os
import shutil
import signal
import subprocess

import pytest

from tests.support.certificates import Authority
from tests.support.collector import Collector
from tests.support.machine import free_port
from tests.support.mqtt import Mosquitto
from tests.support.network import Proxy


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path / "broker") as broker:
        yield broker


def section(url, *lines):
    return "\n".join([f'[[mqtt]]\nurl = "{url}"\ntopics = ["ia/#"]', *lines, ""])


def numbered(numbers):
    return [("ia/acme/count", b"%d" % number) for number in numbers]


def wait_for(collector, message):
    def messages():
        return [(row.topic, row.payload) for row in collector.landed().of_kind("message")]

    collector.wait_until(lambda: message in messages(), f"{message} to land")
    return messages()


def test_a_burst_and_any_payload_arrive_exactly_and_in_order(broker, tmp_path):
    odd = [b"{broken", b"", b"\xff\x00\n", b'{"id": 18446744073709551615}', b"same", b"same"]
    sent = [*(("ia/ä b/x", payload) for payload in odd), *numbered(range(3000))]
    broker.publish([("ia/state", b"retained")], retain=True)
    with Collector(tmp_path, section(broker.url)) as collector:
        collector.wait_for_log("subscribed")
        collector.process.send_signal(signal.SIGSTOP)  # The whole burst comes before it can read.
        broker.publish([("other/topic", b"no"), *sent])
        collector.process.send_signal(signal.SIGCONT)
        assert wait_for(collector, sent[-1]) == [("ia/state", b"retained"), *sent]
        assert collector.metric("millpond_samples_total") == len(sent) + 1
        collector.stop()
    rows = collector.landed().rows
    assert [row.sequence for row in rows] == list(range(len(rows)))


def test_a_cut_kill_9_and_a_restart_of_the_broker_lose_nothing(broker, tmp_path):
    with (
        Proxy(broker.port) as proxy,
        Collector(tmp_path, section(f"mqtt://127.0.0.1:{proxy.port}")) as collector,
    ):
        collector.wait_for_log("subscribed")
        proxy.cut()
        broker.publish(numbered(range(100)))
        proxy.mend()
        broker.publish(numbered(range(100, 200)))
        collector.kill()
        broker.publish(numbered(range(200, 300)))
        broker.stop()
        broker.start()
        collector.start()
        received = wait_for(collector, *numbered([299]))
    assert list(dict.fromkeys(received)) == numbered(range(300))
    assert collector.landed().gaps == []


def test_what_the_spool_could_not_take_is_not_acknowledged(broker, tmp_path):
    resource = pytest.importorskip("resource")
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux, to limit the size of another process's files")
    with Collector(tmp_path, section(broker.url)) as collector:
        collector.wait_for_log("subscribed")
        resource.prlimit(collector.process.pid, resource.RLIMIT_FSIZE, (200_000, 200_000))
        broker.publish([large := ("ia/image", bytes(500_000))])
        collector.wait_for_log("the spool can't be written")
        collector.kill()
        collector.start()
        assert wait_for(collector, large) == [large]


def test_a_lost_session_and_a_full_queue_at_the_broker_are_gaps(broker, tmp_path):
    with Collector(tmp_path, section(broker.url)) as collector:
        collector.wait_for_log("subscribed")
        broker.stop()
        broker.database.unlink()
        broker.start()
        collector.wait_for_log("subscribed", times=2)
        collector.stop()
        broker.publish(numbered(range(1100)))
        collector.start()
        assert [gap.reason for gap in collector.wait_for_gaps(2)] == [
            "the connection was lost; the broker did not keep the session",
            "the collector was not running; the broker's queue may have overflowed",
        ]


def test_a_full_spool_leaves_messages_with_the_broker(broker, tmp_path):
    landing = tmp_path / "lake" / "landing"
    landing.parent.mkdir()
    landing.touch()
    with Collector(tmp_path, section(broker.url), "spool_mb = 0.0001") as collector:
        collector.wait_for_log("subscribed")
        broker.publish(numbered([0]))
        collector.wait_until(lambda: not collector.metric("millpond_connected"), "a push back")
        broker.publish(numbered(range(1, 20)))
        assert collector.metric("millpond_samples_total") == 1
        landing.unlink()
        assert list(dict.fromkeys(wait_for(collector, *numbered([19])))) == numbered(range(20))


def test_tls_and_login(tmp_path):
    authority, port = Authority(tmp_path), free_port()
    certificate, key = authority.issue("broker")
    passwords = tmp_path / "passwords"
    settings = f"listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}\n"
    broker = Mosquitto(tmp_path / "broker", f"{settings}password_file {passwords}")
    subprocess.run(
        [shutil.which("mosquitto_passwd"), "-b", "-c", passwords, "edge", "mq-s3cret"], check=True
    )
    url, ca_file = f"mqtts://127.0.0.1:{port}", f'ca_file = "{authority.file}"'
    login = 'username = "edge"\npassword = "${MQTT_PASSWORD}"'
    sections = [
        section(url, 'client_id = "right"', login, ca_file),
        section(url, 'client_id = "wrong"', 'username = "edge"\npassword = "wr0ng"', ca_file),
        section(url, 'client_id = "wary"', login),
    ]
    environment = {**os.environ, "MQTT_PASSWORD": "mq-s3cret"}
    with broker, Collector(tmp_path, "".join(sections), env=environment) as collector:
        collector.wait_for_log(f"right@{url}: subscribed")
        collector.wait_for_log(f"wrong@{url}: the broker refused the connection: Not authorized")
        collector.wait_for_log(f"wary@{url}: [SSL: CERTIFICATE_VERIFY_FAILED]")
        broker.publish(numbered([1]))
        assert wait_for(collector, *numbered([1])) == numbered([1])
    assert "s3cret" not in collector.log and "wr0ng" not in collector.log


def test_a_broker_without_mqtt_5_is_spoken_to_in_3_1_1(broker, tmp_path):
    class OldBroker(Proxy):
        def carry(self, data, target):
            if b"\x00\x04MQTT\x05" in data:
                self.has_hung_up = True
                raise OSError("hanging up")
            super().carry(data, target)

    with (
        OldBroker(broker.port) as old,
        Collector(tmp_path, section(f"mqtt://127.0.0.1:{old.port}")) as collector,
    ):
        collector.wait_for_log("subscribed")
        broker.publish(numbered(range(200)))
        assert wait_for(collector, *numbered([199])) == numbered(range(200))
        assert old.has_hung_up
