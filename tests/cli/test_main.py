import re
import subprocess
import sys

import pytest

from millpond.cli.main import COMMANDS
from millpond.core.config import load
from tests.support.machine import run_millpond


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_an_example(millpond, name):
    result = millpond(name, "--help")
    assert result.returncode == 0
    assert re.search(rf"Example.*millpond {name}", result.stdout, re.DOTALL)


def test_the_overview_imports_nothing_heavy():
    script = "import sys; from millpond.cli.main import main; main([]); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "forecast" in output
    assert not {"numpy", "pyarrow", "pyspark", "pydantic"} & set(output.split())


def test_a_mistyped_command_gets_the_nearest(millpond):
    result = millpond("forcast")
    assert result.returncode == 2
    assert "Did you mean 'forecast'?" in result.stderr


def test_missing_java_is_one_line_with_the_install_command(tmp_path):
    (tmp_path / "millpond.toml").touch()
    without_java = {"PATH": "", "JAVA_HOME": ""}
    result = run_millpond("sql", "select 1", cwd=tmp_path, env=without_java, own_spark=True)
    assert result.returncode == 2
    assert len(result.stderr.splitlines()) == 1
    assert "apt install" in result.stderr


def test_init_writes_a_config_that_loads_and_never_overwrites(millpond, tmp_path):
    path = tmp_path / "millpond.toml"
    assert millpond("init", "--config", path).returncode == 0
    assert load(path).lake.path == str(tmp_path / "lake")
    path.write_text("# mine")
    assert millpond("init", "--config", path).returncode == 2
    assert path.read_text() == "# mine"


def test_an_empty_lake_needs_no_java(tmp_path):
    (tmp_path / "millpond.toml").touch()
    for name in ("ingest", "refine", "status", "maintain"):
        result = run_millpond(name, cwd=tmp_path, env={"PATH": "", "JAVA_HOME": ""}, own_spark=True)
        assert result.returncode == 0, result.stderr


def test_every_example_in_the_starting_config_works_uncommented(millpond, tmp_path):
    path = tmp_path / "millpond.toml"
    millpond("init", "--config", path)
    text = re.sub(r"(?m)^# (\[|\w+ = )", r"\1", path.read_text())
    path.write_text(re.sub(r"\$\{\w+\}", "http://127.0.0.1/secret", text))
    config = load(path)
    assert all(
        [config.kafka, config.opcua, config.mqtt, config.folders, config.cycles, config.push]
    )
