"""The chart of one series, for the report and the web page."""

from collections.abc import Iterable

from markupsafe import Markup

from millpond.core import pages

type Numbers = Iterable[float | None]


def forecast_chart(
    past: Iterable[object],
    actuals: Numbers,
    future: Iterable[object],
    forecast: Numbers,
    lower: Numbers,
    upper: Numbers,
    *,
    coverage: float,
    height: int = 300,
    legend: bool = True,
) -> Markup:
    """Draw history, then the forecast in its band. `past` and `future` are their dates."""
    before, after, history = list(map(str, past)), list(map(str, future)), list(actuals)
    edge = {"x": after, "mode": "lines", "line": {"width": 0}, "hoverinfo": "y"}
    line = {"color": pages.BLUE, "width": 2.5}
    mean = list(forecast)
    traces: list[pages.Trace] = [
        {**edge, "y": list(upper), "showlegend": False},
        {
            **edge,
            "y": list(lower),
            "name": f"{coverage:g}% interval",
            "fill": "tonexty",
            "fillcolor": pages.BAND,
        },
        {
            "x": before[-1:] + after[:1],
            "y": history[-1:] + mean[:1],
            "mode": "lines",
            "showlegend": False,
            "hoverinfo": "skip",
            "line": {**line, "width": 1.5, "dash": "dot"},
        },
        {
            "x": after,
            "y": mean,
            "name": "Forecast",
            "line": line,
            "mode": "lines" if len(after) > 1 else "markers",
        },
        {
            "x": before,
            "y": history,
            "name": "Actual",
            "mode": "lines" if len(before) > 1 else "markers",
            "line": {"color": "#33414e", "width": 1.5},
        },
    ]
    margin = {} if legend else {"margin": {"t": 6, "b": 24, "l": 36, "r": 6}}
    return pages.chart(
        traces, height=height, showlegend=legend, hovermode="x unified", xaxis={"type": "date"},
        yaxis={"hoverformat": ",.4~r"}, **margin,
    )  # fmt: skip
