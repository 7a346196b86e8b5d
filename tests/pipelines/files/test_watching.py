import os
import time

import pytest

from millpond.core.errors import ConfigError
from millpond.pipelines.files import ingest, watching
from millpond.pipelines.lake import Lake
from tests.support.files import drop, folder
from tests.support.lakes import configure


class Clock:
    """Stands in for the `time` module."""

    def __init__(self):
        self.ahead = 0

    def time(self):
        return time.time() + self.ahead

    def sleep(self, seconds):
        self.ahead += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(watching, "time", clock := Clock())
    return clock


def watcher_of(tmp_path, sections):
    return watching.Watcher(configure(tmp_path, sections).folders, tmp_path / "lake", {})


def names(watcher, wait=False):
    return [found.name for found in watcher.complete_files(wait)[0]]


def test_a_file_is_taken_once_it_has_settled_even_if_a_copy_gave_it_an_old_time(tmp_path, clock):
    watcher = watcher_of(tmp_path, folder("in", "press", settle_seconds=500))
    os.utime(drop(tmp_path / "in" / "a.csv", "half"), (0, 0))
    assert watcher.complete_files(wait=False) == ([], 1)
    assert names(watcher, wait=True) == ["a.csv"]
    assert 400 < clock.ahead <= 501


def test_a_file_to_be_deleted_is_timed_anew_after_each_change(tmp_path, clock):
    watcher = watcher_of(tmp_path, folder("in", "press", settle_seconds=500, delete="true"))
    path = drop(tmp_path / "in" / "a.csv", "half")
    assert names(watcher) == []
    clock.sleep(600)
    drop(path, "the whole")
    assert names(watcher) == []
    clock.sleep(600)
    (found,), _ = watcher.complete_files(wait=False)
    drop(path, "a new export")
    assert not watching.clear_away(found)
    assert path.exists()


def test_a_file_that_is_done_comes_again_only_when_it_changes(tmp_path):
    watcher = watcher_of(tmp_path, folder("in", "press"))
    path = drop(tmp_path / "in" / "a.csv", "one")
    watcher.mark_done(watcher.complete_files(wait=False)[0][0])
    assert names(watcher) == []
    drop(path, "other")
    assert names(watcher) == ["a.csv"]


def test_only_users_files_that_fit_the_pattern_are_taken(tmp_path):
    sections = folder(".", "press", pattern='"*.csv"', move_to='"done"') + folder("runs", "wide")
    watcher = watcher_of(tmp_path, sections)
    passed_over = ["~$a.csv", ".a.csv", "a.txt", "done/a.csv", "lake/a.csv", "runs/b.csv.part"]
    for name in ["A.CSV", "2027/b.csv", "runs/r.csv", *passed_over]:
        drop(tmp_path / name, "x")
    os.mkfifo(tmp_path / "pipe.csv")
    assert names(watcher) == ["A.CSV", "2027/b.csv", "r.csv"]


def test_a_move_overwrites_nothing(tmp_path):
    watcher = watcher_of(tmp_path, folder("in", "press", move_to='"done"'))
    for content in ("monday", "tuesday"):
        drop(tmp_path / "in" / "a.csv", content)
        assert watching.clear_away(watcher.complete_files(wait=False)[0][0])
    moved = {path.name: path.read_text() for path in (tmp_path / "done").iterdir()}
    assert moved == {"a.csv": "monday", "a.2.csv": "tuesday"}


def test_a_run_with_no_end_line_waits_without_starting_spark(tmp_path):
    config = configure(tmp_path, folder("in", "run", variables='{ CMT = ["current"] }'))
    drop(tmp_path / "in" / "a.csv", "1;CMT;2027-01-04 10:15:00\n0;1\n")
    lake = Lake(config.lake)
    assert +ingest(config, lake) == {"files still being written": 1}
    assert "spark" not in vars(lake)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ('[[folders]]\npath = "a"\nformat = "press"', "which machine"),
        (folder("a", "run"), "variables ="),
        (folder("a", "press", columns='{ param_nam = "x" }'), "Did you mean 'param_name'"),
        (folder("a", "press", derived="{ x = \"open('x').read()\" }"), "use only tags"),
        (folder("a", "press", delete="true", move_to='"b"'), "not both"),
        (folder("a", "press") + folder("a", "wide"), "listed twice"),
        ('[kpis]\nshifts = { a = "06:00-15:00", b = "14:00-22:00" }', "no overlap"),
    ],
)
def test_a_mistake_in_the_config_is_named(tmp_path, sections, message):
    with pytest.raises(ConfigError, match=message):
        configure(tmp_path, sections)
