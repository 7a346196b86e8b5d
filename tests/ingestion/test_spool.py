import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from millpond.core.errors import SetupError
from millpond.ingestion import spool as spooling
from millpond.ingestion import wire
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


def test_the_spool_is_full_before_its_disk_is_and_reuses_its_own_room(tmp_path, monkeypatch):
    def small_disk(_):
        return SimpleNamespace(free=100_000_000 - sum(f.stat().st_size for f in tmp_path.iterdir()))

    monkeypatch.setattr(shutil, "disk_usage", small_disk)
    noise, held = random.Random(1).randbytes(1_000_000), []
    with closing(Spool(tmp_path, 10**9)) as spool:
        for _ in range(2):
            while not spool.is_full:
                spool.write("a", [noise]).result()
            held.append(spool.stored_bytes)
            assert small_disk(tmp_path).free > 40_000_000
            spool.remove(spool.oldest(10**9))
    assert min(held) > 15_000_000


RECORDS = [b"%d " % n * (20 if n % 3 else 9000) for n in range(8)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A spool's files as a power cut finds them, and its one file after a clean stop."""
    folder = tmp_path_factory.mktemp("spool")
    with pytest.MonkeyPatch.context() as patch, closing(Spool(folder, 10**9)) as spool:
        patch.setattr(spooling, "_COMPRESS_ABOVE_BYTES", 20_000)
        for count, record in enumerate(RECORDS, 1):
            spool.write("a", [record], {"count": str(count)}).result()
        running = {file.name: file.read_bytes() for file in folder.iterdir()}
    return running, (folder / "spool.sqlite").read_bytes()


@given(data=st.data())
def test_a_torn_journal_leaves_the_first_records_and_their_note(saved, tmp_path_factory, data):
    folder, journal = tmp_path_factory.mktemp("torn"), saved[0]["spool.sqlite-wal"]
    at = len(journal) - data.draw(st.integers(0, len(journal)))
    tail = data.draw(st.sampled_from([b"", bytes(512) + journal[at + 512 :]]))
    for name, content in (saved[0] | {"spool.sqlite-wal": journal[:at] + tail}).items():
        (folder / name).write_bytes(content)
    with closing(Spool(folder, 10**9)) as spool:
        count = int(spool.recall("count") or 0)
        assert [one.record for one in spool.oldest(10**9)] == RECORDS[:count]


@given(data=st.data())
def test_a_changed_byte_never_passes_for_a_good_record(saved, tmp_path_factory, data):
    folder, content = tmp_path_factory.mktemp("rotten"), bytearray(saved[1])
    # Most of the file is one long record. The ends of its pages hold all the rest.
    at = data.draw(st.integers(0, 4)) * 16384 + data.draw(st.integers(-700, 130))
    content[at % len(content)] ^= data.draw(st.integers(1, 255))
    (folder / "spool.sqlite").write_bytes(content)
    with suppress(SetupError), closing(Spool(folder, 10**9)) as spool:
        assert spool.recall("count") in ("8", None)
        for one in spool.oldest(10**9):
            assert one.record in RECORDS or one.record.startswith(b"damaged")


def test_a_damaged_record_becomes_a_reject_and_holds_up_no_other(saved, tmp_path, caplog):
    (tmp_path / "spool.sqlite").write_bytes(saved[1].replace(b"1 1 1 1", b"1 1 7 1", 1))
    with closing(Spool(tmp_path, 10**9)) as spool:
        first, damaged, *rest = (one.record for one in spool.oldest(10**9))
    assert [first, *rest] == RECORDS[:1] + RECORDS[2:]
    assert "ALARM: a: the disk has damaged a batch" in caplog.text
    with pytest.raises(ValueError, match="malformed"):
        wire.parse(damaged)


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
