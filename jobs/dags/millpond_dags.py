"""Airflow 3 DAGs that submit the scripts in jobs/. They don't import Millpond.

Each run brings the lake up to the present and ignores its logical date, so a retry or a backfill
can neither load anything twice nor put old results in the place of new ones.

Variables:
    millpond_jobs      the folder of the scripts
    millpond_config    the path of millpond.toml
    millpond_out       the folder for reports and forecast files
    millpond_forecast  optional: the arguments of `millpond forecast`, as on a command line
Connection: spark_default.
"""

import shlex
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, Variable, XComArg, task

DELTA = "io.delta:delta-spark_4.3_2.13:4.5.0"
KAFKA = "org.apache.spark:spark-sql-kafka-0-10_2.13:4.3.0"
S3 = "org.apache.hadoop:hadoop-aws:3.5.0"
CONFIG = "{{ var.value.millpond_config }}"
OUT = "{{ var.value.millpond_out }}"
GOOD_PARTS = "gold.station_counts --time day --value good --keys station --horizon 30"


def read_config() -> dict:
    return tomllib.loads(Path(Variable.get("millpond_config")).read_text("utf-8-sig"))


def packages() -> str:
    config = read_config()
    on_s3 = config.get("lake", {}).get("path", "").startswith(("s3://", "s3a://"))
    return ",".join([DELTA, *[KAFKA] * ("kafka" in config), *[S3] * on_s3])


def schedule(name: str, cron: str, retry_minutes: int) -> DAG:
    return DAG(
        f"millpond_{name}",
        schedule=cron,
        start_date=datetime(2027, 1, 1, tzinfo=UTC),
        catchup=False,
        max_active_runs=1,
        default_args={"retries": 2, "retry_delay": timedelta(minutes=retry_minutes)},
        user_defined_macros={"packages": packages},
        tags=["millpond"],
    )


def submit(job: str, arguments: list[str] | XComArg | None = None) -> SparkSubmitOperator:
    return SparkSubmitOperator(
        task_id=job,
        name=f"millpond {job}",
        application=f"{{{{ var.value.millpond_jobs }}}}/{job}.py",
        application_args=["--config", CONFIG] if arguments is None else arguments,
        packages="{{ packages() }}",
    )


@task.short_circuit
def has_exports() -> bool:
    return bool({"exports", "push"} & read_config().keys())


@task
def forecast_arguments() -> list[str]:
    given = shlex.split(Variable.get("millpond_forecast", default=GOOD_PARTS))
    out = f"{Variable.get('millpond_out')}/forecast"
    return [*given, "--config", Variable.get("millpond_config"), "--out", out]


with schedule("refresh", "*/5 * * * *", retry_minutes=1) as refresh:
    submit("ingest") >> submit("refine") >> has_exports() >> submit("export")

with schedule("root_causes", "0 2 * * *", retry_minutes=10) as root_causes:
    # The refine makes an alert of each finding that is new, and the export pushes it.
    rca = submit("rca", ["--config", CONFIG, "--all-tests", "--out", f"{OUT}/root-causes"])
    rca >> submit("refine") >> has_exports() >> submit("export")

with schedule("forecast", "0 5 3 * *", retry_minutes=30) as forecast:
    submit("forecast", forecast_arguments())

with schedule("upkeep", "0 4 * * 0", retry_minutes=30) as upkeep:
    submit("maintain")
