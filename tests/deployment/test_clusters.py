import json
import os
import signal
import subprocess
import sys

import pytest

from tests.deployment import workload
from tests.support.clusters import (
    connect_server,
    executors_of,
    running,
    spark_environment,
    spark_submit,
    standalone_cluster,
)
from tests.support.machine import ROOT, public_data, wait_until

pytestmark = [pytest.mark.full, pytest.mark.spark, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def local_results(spark, tmp_path_factory):
    results = workload.run(spark, tmp_path_factory.mktemp("local"))
    assert all(results.values())
    assert results["causes"][0][0] == "supported"
    assert any("recent_mean" in model for model in results["models"])
    return results


def assert_same(folder, expected):
    found = json.loads((folder / "results.json").read_text())
    assert found["forecast"] == pytest.approx(expected["forecast"], rel=1e-6)
    assert found | {"forecast": None} == expected | {"forecast": None}


def test_a_cluster_that_loses_executors_gives_the_local_results(local_results, tmp_path):
    jobs, log = ("rca", "forecast", "refine"), tmp_path / "driver.log"
    for job in jobs:
        (tmp_path / f"{job}.hold").touch()
    with standalone_cluster(tmp_path) as (master, workers):
        command = spark_submit("--master", master, workload.__file__, tmp_path, delta=True)
        with running(command, log, cwd=tmp_path) as driver:
            for number, job in enumerate(jobs):
                started, worker = tmp_path / f"{job}.started", workers[number % 2]
                wait_until(lambda f=started: f.exists() or driver.poll() is not None, job, 900)
                assert driver.poll() is None, log.read_text()[-5000:]
                (executor, *_) = wait_until(lambda w=worker: executors_of(w), "an executor")
                os.kill(executor, signal.SIGKILL)
                (tmp_path / f"{job}.hold").unlink()
            assert driver.wait() == 0, log.read_text()[-5000:]
    assert log.read_text().count("Lost executor") >= len(jobs)
    assert_same(tmp_path, local_results)


def test_spark_connect_gives_the_local_results(local_results, tmp_path):
    with connect_server(tmp_path) as url:
        command = [sys.executable, workload.__file__, tmp_path]
        subprocess.run(command, env=spark_environment() | {"SPARK_REMOTE": url}, check=True)
    assert_same(tmp_path, local_results)


def submit(folder, job, *arguments):
    command = spark_submit(
        "--master", "local[1]", "--name", "given", ROOT / "jobs" / job, *arguments
    )
    return subprocess.run(
        command, cwd=folder, env=spark_environment(), capture_output=True, text=True
    )


def test_a_job_on_a_plain_file_needs_no_packages_and_keeps_its_settings(tmp_path):
    source = public_data("screw_runs.csv.gz")
    result = submit(tmp_path, "rca.py", source, "--target", "workpiece_result", "--engine", "spark")
    assert result.returncode == 0, result.stderr[-3000:]
    assert "Submitted application: given" in result.stdout + result.stderr
    assert "workpiece_usage" in (tmp_path / "causes.csv").read_text().splitlines()[1]


def test_a_job_on_the_lake_names_the_package_that_it_lacks(tmp_path):
    (tmp_path / "millpond.toml").touch()
    (tmp_path / "lake" / "landing").mkdir(parents=True)
    (tmp_path / "lake" / "landing" / "1.jsonl").write_text("{}\n")
    result = submit(tmp_path, "ingest.py")
    assert result.returncode == 2
    assert "--packages io.delta:" in result.stdout + result.stderr
