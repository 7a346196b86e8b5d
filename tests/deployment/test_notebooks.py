import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.demo import demo_lake
from tests.support.machine import ROOT


@pytest.mark.full
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_from_top_to_bottom_and_plots(path, spark, monkeypatch):
    monkeypatch.setenv("MILLPOND_CONFIG", str(demo_lake(spark) / "millpond.toml"))
    notebook = NotebookClient(nbformat.read(path, 4), timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("application/vnd.plotly.v1+json" in output.get("data", ()) for output in outputs)
