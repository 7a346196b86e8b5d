import os
from subprocess import CompletedProcess

import pytest
from hypothesis import settings

from millpond.cli.main import main
from millpond.core import jars
from millpond.core.spark import session

settings.register_profile("millpond", derandomize=True, deadline=None, database=None)
settings.load_profile("millpond")

# Short runs on small tables gain nothing from the optimising compiler or generated code.
os.environ.setdefault(
    "MILLPOND_SPARK",
    "spark.driver.extraJavaOptions='-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m "
    "-XX:+UseSerialGC' spark.sql.shuffle.partitions=2 spark.sql.codegen.wholeStage=false",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker("spark")


@pytest.fixture(scope="session")
def spark():
    """One session for the whole run; over Spark Connect where SPARK_REMOTE is set."""
    started = session(jars.DELTA, jars.KAFKA)
    yield started
    started.stop()


@pytest.fixture
def millpond(capsys):
    """Run the command in this process, so that it shares the Spark session."""

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stopped:
            status = stopped.code or 0
        return CompletedProcess(arguments, status, *capsys.readouterr())

    return run
