import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from millpond.core.errors import SetupError
from millpond.ingestion.landing import land
from millpond.ingestion.spool import Spool


def test_records_leave_in_order_and_stay_until_removed(tmp_path):
    with closing(Spool(tmp_path, 10**6)) as spool:
        spool.write("a", [b"1", b"2"])
        spool.write("b", [b"3"], {"b": "so far"}).result()
        spool.remove(spool.oldest(up_to_bytes=1))
    with closing(Spool(tmp_path, 10**6)) as spool:
        assert [(one.source, one.record) for one in spool.oldest(99)] == [("a", b"2"), ("b", b"3")]
        assert (spool.stored_bytes, spool.recall("b"), spool.recall("a")) == (2, "so far", None)


def test_a_full_spool_says_so_until_a_tenth_is_free(tmp_path, caplog):
    with closing(Spool(tmp_path, 100)) as spool:
        spool.write("a", [b"x" * 6] * 17).result()
        states = []
        for _ in range(4):
            states.append((spool.stored_bytes, spool.is_full))
            spool.remove(spool.oldest(1))
    assert states == [(102, True), (96, True), (90, True), (84, False)]
    assert caplog.text.count("ALARM: the spool is full") == 1


def test_a_backlog_is_compressed(tmp_path):
    records = [bytes([i]) * 5_000_000 for i in range(4)]
    with closing(Spool(tmp_path, 10**9)) as spool:
        for record in records:
            spool.write("a", [record]).result()
        assert spool.stored_bytes < 10_100_000
        assert [one.record for one in spool.oldest(10**9)] == records


WRITER = """
import itertools, pathlib, sys
from millpond.ingestion.spool import Spool
spool = Spool(pathlib.Path(sys.argv[1]), 10**9)
for n in itertools.count(int(spool.recall("next") or 0)):
    spool.write("a", [b"%09d" % n * 3000], {"next": str(n + 1)}).result()
    print(n, flush=True)
"""


def test_kill_9_loses_no_acknowledged_write_and_never_parts_a_record_from_its_note(tmp_path):
    chance = random.Random(1)
    for _ in range(3):
        command = [sys.executable, "-c", WRITER, tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            acknowledged = [int(writer.stdout.readline()) for _ in range(chance.randint(5, 60))]
            writer.kill()
        with closing(Spool(tmp_path, 10**9)) as spool:
            count = int(spool.recall("next"))
            assert count > acknowledged[-1]
            assert [one.record for one in spool.oldest(10**9)] == [
                b"%09d" % n * 3000 for n in range(count)
            ]


def test_a_write_that_the_disk_refuses_waits_unacknowledged_and_raises_the_alarm(tmp_path):
    script = """
import pathlib, resource, sys
from millpond.ingestion import metrics
from millpond.ingestion.spool import Spool
spool = Spool(pathlib.Path(sys.argv[1]), 10**9)
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
written = spool.write("a", [bytes(500_000)])
while not metrics.total(metrics.SPOOL_FULL):
    assert not written.done()
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
written.result()
assert [one.record for one in spool.oldest(10**9)] == [bytes(500_000)]
"""
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "ALARM" in result.stderr


def test_a_spool_that_cannot_be_used_is_named_and_left_alone(tmp_path):
    with closing(Spool(tmp_path, 1)), pytest.raises(SetupError, match="another collector"):
        Spool(tmp_path, 1)
    with closing(sqlite3.connect(tmp_path / "spool.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(SetupError, match="newer Millpond"):
        Spool(tmp_path, 1)
    (tmp_path / "spool.sqlite").write_bytes(b"rubbish" * 100)
    with pytest.raises(SetupError, match=r"spool\.sqlite can't be used"):
        Spool(tmp_path, 1)
    assert (tmp_path / "spool.sqlite").read_bytes() == b"rubbish" * 100


def test_a_landing_file_is_never_seen_half_written(tmp_path):
    def records():
        yield b"1" * 100_000
        assert not list(tmp_path.glob("*.jsonl"))
        raise OSError("the disk is full")

    with pytest.raises(OSError, match="disk is full"):
        land(tmp_path, records())
    land(tmp_path, [b"1", b"2"])
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"1\n2\n"]
