import signal
from collections import Counter
from pathlib import Path

import pytest

from millpond.cli import rounds
from millpond.core.errors import SetupError

pytestmark = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def fill_the_disk():
    Path("/dev/full").write_bytes(b"more")


def test_a_full_disk_gets_a_short_message():
    with pytest.raises(SetupError, match="Make room"):
        rounds.run_rounds(fill_the_disk, follow=False, verb="Loaded:")


def test_a_follower_waits_for_room(monkeypatch, capsys, caplog):
    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    monkeypatch.setattr(rounds, "_PAUSE_SECONDS", 0)
    steps = iter([fill_the_disk, lambda: handlers[signal.SIGTERM]()])

    def one_round():
        next(steps)()
        return Counter(files=1)

    rounds.run_rounds(one_round, follow=True, verb="Loaded:")

    assert "Trying again" in caplog.text
    assert capsys.readouterr().out == "Loaded: 1 files.\n"
