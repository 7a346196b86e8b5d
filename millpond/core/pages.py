"""HTML for reports and the web page: one look, escaped by default, with no network needed.

A template extends `base.html`. A chart is plain Plotly data, since building Plotly's figure
objects takes longer than most analyses here.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from pydantic_core import to_json

BLUE, RED, AMBER, GREEN, GREY = "#1f6f9f", "#c8402f", "#d9922e", "#3b8a5a", "#8794a1"
BAND = "rgba(31,111,159,0.16)"
ASSETS = Path(__file__).with_name("templates")

type Trace = Mapping[str, Any]


def chart(traces: Sequence[Trace], *, height: int = 300, **layout: Any) -> Markup:
    """Return the element that `charts.js` draws these Plotly traces into.

    Plotly reads tags in names and labels, so pass users' text through `label`.
    """
    figure = {"data": traces, "layout": {"height": height, **layout}}
    text = to_json(figure, inf_nan_mode="null", fallback=lambda array: array.tolist()).decode()
    return Markup('<div class="chart" data-figure="{}"></div>').format(text)


def label(text: object) -> str:
    """Return a user's text in the form that Plotly shows as typed."""
    return str(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def plotly_script() -> Path:
    """Return the plotly.js bundle that comes with the plotly package."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(name="plotly")
    return Path(spec.origin).with_name("package_data") / "plotly.min.js"


@cache
def templates(package: str) -> jinja2.Environment:
    """Return the templates in a package's `templates` folder, with the shared ones behind them."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(package), jinja2.FileSystemLoader(ASSETS)]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["plotly_source"] = lambda: Markup(plotly_script().read_text("utf-8"))
    return environment


def render(package: str, template: str, /, **values: Any) -> str:
    """Fill in one of a package's templates."""
    return templates(package).get_template(template).render(values)


def in_notebook(page: str, height: int = 800) -> str:
    """Wrap a whole page for `_repr_html_`, so that its styles stay out of the notebook."""
    frame = Markup('<iframe srcdoc="{}" style="width:100%;height:{}px;border:0"></iframe>')
    return str(frame.format(page, height))
