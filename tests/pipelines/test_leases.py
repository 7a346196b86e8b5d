import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from millpond.core.config import load
from millpond.core.errors import SetupError
from millpond.ingestion import wire
from millpond.ingestion.landing import land
from millpond.pipelines import leases
from millpond.pipelines.storage import Storage
from millpond.pipelines.tables.streams import READINGS
from tests.support.lakes import rows
from tests.support.machine import run_millpond
from tests.support.s3 import SECRET, s3_server

WRITER = """
import sys, time
from millpond.core.config import load
from millpond.pipelines.leases import lease
from millpond.pipelines.storage import Storage

storage = Storage(load(sys.argv[1]).lake)
for _ in range(10):
    with lease(storage, "counter"):
        count = storage.read_state("counter").get("count", 0)
        print("holding", flush=True)
        time.sleep(float(sys.argv[2]))
        storage.write_state("counter", {"count": count + 1})
"""


@pytest.fixture(scope="module")
def s3_section():
    with s3_server() as section:
        yield section


@pytest.fixture
def on_s3(s3_section, tmp_path):
    path = tmp_path / "millpond.toml"
    path.write_text(s3_section.format(prefix=tmp_path.name))
    return path


@pytest.fixture(params=["folder", "s3"])
def config_file(request, on_s3):
    if request.param == "folder":
        on_s3.write_text("")
    return on_s3


def writer(config_file, seconds):
    command = [sys.executable, "-c", WRITER, config_file, str(seconds)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def test_writers_take_turns(config_file):
    for process in [writer(config_file, 0.02) for _ in range(3)]:
        process.communicate()
    assert Storage(load(config_file).lake).read_state("counter") == {"count": 30}


def test_a_lease_is_kept_from_others_until_its_holder_dies(config_file, monkeypatch):
    storage = Storage(load(config_file).lake)
    with writer(config_file, 600) as holder:
        holder.stdout.readline()
        monkeypatch.setattr(leases, "PATIENCE_SECONDS", 0.5)
        with pytest.raises(SetupError, match="Another writer"), leases.lease(storage, "counter"):
            pass
        holder.kill()
    monkeypatch.setattr(leases, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.5)
    with leases.lease(storage, "counter"):
        storage.write_state("counter", {"count": -1})
    assert storage.read_state("counter") == {"count": -1}


def test_a_writer_whose_lease_was_taken_over_stops(on_s3, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.6)
    storage = Storage(load(on_s3).lake)
    with leases.lease(storage, "refine"), pytest.raises(SetupError, match="ran out"):
        storage.write("locks/refine", b"another writer")
        for _ in range(600):
            with leases.lease(storage, "refine"):
                time.sleep(0.1)
    assert storage.read("locks/refine") == b"another writer"


@pytest.mark.spark
@pytest.mark.full
def test_two_writers_on_s3_lose_and_double_nothing(on_s3):
    config = load(on_s3)
    stream = wire.Stream(wire.describe("server", "opc.tcp://plc", "acme/hpdc1"))
    columns = {"tag": [0, 0], "number": [1.0, 2.0]}
    land(config.lake.landing_folder, stream.samples(None, wire.now_us(), ["a"], [None], columns))

    def run(name):
        return run_millpond(name, "--config", on_s3, own_spark=True)

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(run, ["ingest"] * 2))
        results += pool.map(run, ["refine"] * 2)
    for result in results:
        assert result.returncode == 0, result.stderr
        assert SECRET not in result.stdout + result.stderr
    assert rows(config, READINGS, "number") == [(1.0,), (2.0,)]
