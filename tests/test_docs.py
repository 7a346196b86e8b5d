"""The docs' links lead somewhere, and their examples run."""

import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from millpond.core.config import load
from millpond.core.tables import write_table
from millpond.ingestion import wire
from millpond.simulation.line import simulate_line
from millpond.simulation.sales import sales
from tests.support.demo import demo_lake
from tests.support.machine import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
# These need a server or never end, or would replace the demo's folder. They have their own tests.
NOT_RUN = re.compile(r"millpond (probe|collect|serve|demo|init)\b|--follow")


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


@each_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_config_examples_load(tmp_path):
    examples = [text for page in PAGES for text in blocks(page, "toml")]
    assert examples
    for text in examples:
        for name in re.findall(r'"([\w-]+\.(?:pem|crt|key))"', text):
            (tmp_path / name).touch()
        (tmp_path / "millpond.toml").write_text(re.sub(r"\$\{\w+\}", "http://127.0.0.1/", text))
        load(tmp_path / "millpond.toml")


@pytest.mark.parametrize(
    ("module", "page"),
    re.findall(r"python -m (\S+) > (\S+)", (ROOT / "Makefile").read_text()),
)
def test_the_references_are_current(module, page):
    printed = subprocess.check_output([sys.executable, "-m", module])
    assert printed == (ROOT / page).read_bytes(), "run `make docs`"


@pytest.fixture(scope="module")
def desk(spark, tmp_path_factory):
    """A copy of the demo's folder with the files that examples name, and their variables."""
    folder = shutil.copytree(demo_lake(spark), tmp_path_factory.mktemp("docs") / "desk")
    shutil.copytree(ROOT / "examples", folder / "examples")
    random = np.random.default_rng(0)
    force = random.normal(size=2000)
    failed = random.random(2000) < np.where(force > 1, 0.4, 0.03)
    parts = pa.table(
        {
            "product": random.choice(["small", "large"], 2000),
            "press.force": force,
            "eol.result": np.where(failed, "NOK", "OK"),
            "eol.defect": np.where(failed, "leak", "none"),
        }
    )
    write_table(parts, folder / "parts.csv")
    write_table(sales(2).rename_columns({"date": "month"}), folder / "sales.xlsx")
    stream = wire.Stream(wire.describe("server", "opc.tcp://plc", "acme/hpdc1"))
    (record,) = stream.samples(None, 0, ["a"], [None], {"tag": [0], "number": [1.0]})
    return folder, {"table": parts, "visits": simulate_line(4000).visits, "record": record}


@pytest.mark.full
@each_page
def test_examples_run(page, desk, millpond, monkeypatch):
    folder, given = desk
    monkeypatch.chdir(folder)
    lines = "".join(blocks(page, "", "sh", "console")).replace("\\\n", "").splitlines()
    for line in (line.removeprefix("$ ") for line in lines):
        if line.startswith("python examples/"):
            subprocess.run([sys.executable, *shlex.split(line, comments=True)[1:]], check=True)
        elif line.startswith("millpond ") and not NOT_RUN.search(line):
            result = millpond(*shlex.split(line.partition(" > ")[0], comments=True)[1:])
            assert result.returncode == 0, f"{line}: {result.stderr}"
    for query in blocks(page, "sql"):
        assert millpond("sql", query).returncode == 0
    variables = given | ({"table": sales()} if page.stem == "forecasting" else {})
    for code in blocks(page, "python"):
        exec(code, variables)
