import shutil
import subprocess

import pytest

from benchmarks.harness import peer_python
from millpond.core import jars
from millpond.core.config import load
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.tables import find_table
from tests.support.clusters import spark_environment
from tests.support.demo import demo_lake
from tests.support.machine import ROOT, missing_server

DAGS = ROOT / "jobs" / "dags"


def test_the_dags_ask_for_the_jars_that_millpond_runs_on():
    source = (DAGS / "millpond_dags.py").read_text()
    assert all(f'"{package}"' in source for package in (jars.DELTA, jars.KAFKA, jars.S3))


@pytest.mark.full
@pytest.mark.timeout(3000)
def test_airflow_runs_each_dag_on_the_demo_lake(spark, tmp_path):
    python = shutil.which("python3.14") or missing_server("Python 3.14, which Airflow runs on")
    requirements = ["apache-airflow-core", "apache-airflow-providers-apache-spark"]
    airflow = peer_python("airflow", *requirements, python=python).with_name("airflow")
    config = shutil.copytree(demo_lake(spark), tmp_path / "plant") / "millpond.toml"
    with config.open("a") as file:
        file.write(f'\n[[exports]]\nurl = "sqlite:///{tmp_path}/bi.db"\ntables = ["gold.causes"]\n')
    environment = spark_environment() | {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(DAGS),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_SPARK_DEFAULT": '{"conn_type": "spark", "host": "local[2]"}',
        "AIRFLOW_VAR_MILLPOND_JOBS": str(DAGS.parent),
        "AIRFLOW_VAR_MILLPOND_CONFIG": str(config),
        "AIRFLOW_VAR_MILLPOND_OUT": str(tmp_path / "out"),
    }

    def run(*arguments):
        result = subprocess.run(
            [airflow, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        log = tmp_path / f"{arguments[-1]}.log"
        log.write_text(result.stdout + result.stderr)
        assert result.returncode == 0, f"see {log}"

    def alerts():
        return LakeReader(load(config).lake).read(find_table("gold.alerts"), ["alert_id"])

    before = alerts()
    run("db", "migrate")
    for name in ("refresh", "root_causes", "forecast", "upkeep"):
        run("dags", "test", f"millpond_{name}")

    assert (tmp_path / "bi.db").exists()
    assert list((tmp_path / "out" / "root-causes").rglob("report.html"))
    assert (tmp_path / "out" / "forecast" / "forecast.csv").exists()
    assert alerts().sort_by("alert_id") == before.sort_by("alert_id")  # No finding was new.
