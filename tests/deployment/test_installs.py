"""The package as users get it: installed outside the checkout, from the last commit."""

import shutil
import subprocess
import sys

import pytest

from tests.support.collector import Collector, opcua_section
from tests.support.machine import ROOT, missing_server
from tests.support.opcua import CounterServer

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]


def install(folder, requirement, python=sys.executable):
    """Return the `bin` folder of a new environment."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", folder / "venv"]
    subprocess.run([*uv, requirement], check=True)
    return folder / "venv" / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder]
    subprocess.run([*pip, f"git+{ROOT.as_uri()}"], check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.spark
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_from_an_install(origin, wheel, tmp_path):
    url = wheel.as_uri() if origin == "wheel" else f"git+{ROOT.as_uri()}"
    scripts = install(tmp_path, f"millpond[all] @ {url}")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYSPARK_PYTHON", raising=False)
        subprocess.run([scripts / "millpond", "demo"], cwd=tmp_path, check=True)
    assert (tmp_path / "millpond-demo" / "report.html").exists()


def test_the_edge_install_has_no_spark_and_collects(wheel, tmp_path, monkeypatch):
    scripts = install(tmp_path, f"millpond[edge] @ {wheel.as_uri()}")
    installed = {path.name for path in scripts.parent.glob("lib/*/site-packages/*")}
    assert "asyncua" in installed
    assert not {"pyspark", "pyarrow", "pandas"} & installed
    monkeypatch.setattr("tests.support.collector.MILLPOND", [scripts / "millpond"])
    with (
        CounterServer() as server,
        Collector(tmp_path / "edge", opcua_section(server.url, server.nodes)) as collector,
    ):
        collector.wait_for_count(0, tags=3)
        collector.stop()


def test_the_fast_tests_pass_on_the_oldest_python(tmp_path):
    python = shutil.which("python3.12") or missing_server("Python 3.12")
    scripts = install(tmp_path, f"millpond[dev] @ git+{ROOT.as_uri()}", python)
    subprocess.run([scripts / "pytest", "-qm", "not spark and not full"], cwd=ROOT, check=True)
