import json
import sys

from millpond.pipelines import followups
from millpond.pipelines.refine import PROGRESS
from millpond.pipelines.storage import Storage
from tests.support.lakes import configure


def job(name, program, keys=""):
    command = json.dumps([sys.executable, "-c", program])
    return f'[[followups]]\nname = "{name}"\ncommand = {command}\n{keys}\n'


def noting(name, keys=""):
    return job(name, f"open('ran', 'a').write('{name}')", keys)


def refined(config, batches):
    Storage(config.lake).write_state(PROGRESS, {"batches": {"bronze.files": batches}})
    followups.run(config)


def test_jobs_run_in_order_once_for_each_load_and_no_more_often_than_allowed(tmp_path):
    config = configure(tmp_path, noting("a") + noting("b", "every_minutes = 60"))
    for batches in (0, 1, 1, 2):
        refined(config, batches)
    assert (tmp_path / "ran").read_text() == "aba"


def test_a_job_that_fails_is_reported_without_its_arguments_and_stops_no_other(tmp_path, caplog):
    failing = job("bad", "exit(3) # hunter2") + job(
        "slow", "import time; time.sleep(600)", "timeout_minutes = 0.001"
    )
    absent = '[[followups]]\nname = "absent"\ncommand = ["./no-such-program"]\n'
    refined(configure(tmp_path, failing + absent + noting("a")), 1)
    assert (tmp_path / "ran").read_text() == "a"
    for words in ("'bad' ended with status 3", "'slow' was stopped", "'absent' did not start"):
        assert words in caplog.text
    assert "hunter2" not in caplog.text
