"""The pages' charts. Times are on the plant's clock."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from millpond.core.control_charts import RULES, ControlLimits
from millpond.core.pages import AMBER, BAND, BLUE, GREEN, GREY, RED, Trace, chart, label
from millpond.serving.view import Row

_CLEAR = {"width": 0}
_TIGHT = {"l": 50, "r": 16, "t": 10, "b": 30}


def clock_times(times: pa.ChunkedArray, zone: str) -> list[str]:
    """Return times as Plotly needs them, which knows no zones."""
    local = pc.local_timestamp(times.cast(pa.timestamp("us", zone)))
    spelled: list[str] = local.cast(pa.string()).to_pylist()
    return spelled


def utc_times(times: pa.ChunkedArray) -> list[str]:
    """Return times as RFC 3339."""
    return [f"{time.replace(' ', 'T')}Z" for time in clock_times(times, "UTC")]


def _level(value: float, name: str, colour: str, dash: str) -> dict[str, Any]:
    text = {
        "text": name,
        "textposition": "start",
        "padding": 5,
        "font": {"color": colour, "size": 11},
    }
    line = {"color": colour, "width": 1.2, "dash": dash}
    span = {"xref": "paper", "x0": 0, "x1": 1, "y0": value, "y1": value}
    return {"type": "line", "line": line, "label": text | {"yanchor": "bottom"}, **span}


def signal(readings: pa.Table, zone: str, unit: str, limits: Mapping[str, float]) -> Markup:
    """Draw readings over time. Dragging across it asks the server for that span."""
    line = {
        "x": clock_times(readings["time"], zone),
        "y": readings["number"].to_pylist(),
        "mode": "lines" if len(readings) > 60 else "lines+markers",
        "line": {"color": BLUE, "width": 1.2},
        "hovertemplate": "%{y}<br>%{x|%Y-%m-%d %H:%M:%S.%L}<extra></extra>",
    }
    shapes = [_level(value, name, RED, "dash") for name, value in limits.items()]
    margin = (max(limits.values(), default=0) - min(limits.values(), default=0)) / 10
    room = {"include": [value + side * margin for value in limits.values() for side in (-1, 1)]}
    axis = {"title": {"text": label(unit)}, "fixedrange": True, "autorangeoptions": room}
    return chart([line], height=290, yaxis=axis, shapes=shapes, margin=_TIGHT, meta="zoom")


def individuals(
    readings: pa.Table, zone: str, limits: ControlLimits, breaks: Mapping[str, Any]
) -> Markup:
    """Draw a control chart, marking each point that completes a rule's pattern."""
    times, values = np.array(clock_times(readings["time"], zone)), readings["number"].to_numpy()
    traces: list[Trace] = [
        {
            "x": times,
            "y": values,
            "mode": "lines+markers",
            "line": {"color": BLUE, "width": 1},
            "marker": {"size": 4},
            "name": "",
            "showlegend": False,
        }
    ]
    broken = np.array(
        ["<br>".join(RULES[r][0] for r in breaks if breaks[r][i]) for i in range(len(values))]
    )
    beyond = breaks["beyond_limits"]
    for name, colour, marked in (
        ("Beyond the limits", RED, beyond),
        ("Ends a run or trend", AMBER, (broken != "") & ~beyond),
    ):
        points = {"x": times[marked], "y": values[marked], "text": broken[marked], "name": name}
        traces.append({**points, "mode": "markers", "marker": {"size": 7, "color": colour}})
    shapes = [
        _level(limits.upper, "+3σ", RED, "dash"),
        _level(limits.centre, "", GREEN, "solid"),
        _level(limits.lower, "−3σ", RED, "dash"),
    ]
    room = {"include": [limits.lower - limits.sigma / 2, limits.upper + limits.sigma]}
    axis = {"autorangeoptions": room}
    return chart(traces, height=270, shapes=shapes, yaxis=axis, showlegend=True)


def curve(x: Sequence[float] | None, y: Sequence[float], x_title: str, height: int) -> Markup:
    line = {"y": y, "mode": "lines", "line": {"color": BLUE, "width": 1.5}, "name": ""}
    axis = {"title": {"text": x_title}}
    return chart([line | ({"x": x} if x else {})], height=height, xaxis=axis, margin=_TIGHT)


def shot(cycle: Row, channel: str, usual: Row | None, height: int) -> Markup:
    """Draw one channel of a shot over its usual band, in red where it leaves the band."""
    seconds = np.array(cycle["shot_time"], float)
    values = np.array(cycle[f"shot_{channel}"], float)
    traces: list[Trace] = [
        {"x": seconds, "y": values, "name": "This shot", "line": {"color": BLUE}}
    ]
    if usual:
        edge = {"x": usual["seconds"], "line": _CLEAR, "hoverinfo": "skip"}
        middle = {"color": GREY, "width": 1, "dash": "dot"}
        lower, upper = (
            np.interp(seconds, usual["seconds"], np.array(usual[side], float), np.nan, np.nan)
            for side in ("lower", "upper")
        )
        outside = (values < lower) | (values > upper)
        traces = [
            {**edge, "y": usual["lower"], "showlegend": False},
            {
                **edge,
                "y": usual["upper"],
                "fill": "tonexty",
                "fillcolor": BAND,
                "name": "Usual band",
            },
            {"x": usual["seconds"], "y": usual["usual"], "line": middle, "name": "Usual curve"},
            *traces,
            {
                "x": seconds[outside],
                "y": values[outside],
                "mode": "markers",
                "marker": {"color": RED, "size": 5},
                "name": "Outside the band",
            },
        ]
    lines = [{"mode": "lines", **trace} for trace in traces]
    axis = {"title": {"text": "Seconds since the shot began"}}
    legend = {"traceorder": "normal"}
    room: dict[str, Any] = {} if height > 300 else {"margin": _TIGHT, "showlegend": False}
    # Where the curve is steep its band is very tall, and would flatten all the rest.
    drawn = np.concatenate([values, np.array(usual["usual"] if usual else [], float)])
    if len(drawn := drawn[np.isfinite(drawn)]) and (margin := np.ptp(drawn) / 8):
        room["yaxis"] = {"range": [drawn.min() - margin, drawn.max() + margin]}
    return chart(lines, height=height, xaxis=axis, legend=legend, **room)


def distances(cycles: pa.Table, zone: str, links: Sequence[str], unusual: float) -> Markup:
    """Draw each cycle's distance from the usual curve. A click opens the cycle."""
    values = cycles["distance"].to_numpy()
    points = {
        "x": clock_times(cycles["start_time"], zone),
        "y": values,
        "customdata": links,
        "mode": "markers",
        "marker": {
            "size": 5,
            "color": (values > unusual).astype(int),
            "colorscale": [[0, BLUE], [1, RED]],
            "cmin": 0,
            "cmax": 1,
        },
        "hovertemplate": "%{y:.2f}<br>%{x}<extra></extra>",
    }
    return chart([points], height=220, yaxis={"rangemode": "tozero"}, margin=_TIGHT, meta="links")


def daily_scrap(assets: Sequence[Row], names: Mapping[str, str], days: Sequence[str]) -> Markup:
    bars = [
        {"type": "bar", "x": row["days"], "y": row["scrap"], "name": label(names[row["asset"]])}
        for row in assets
    ]
    axis = {"type": "date", "tickformat": "%b %-d", "range": days}
    few = {"dtick": 86_400_000} if sum(len(row["days"]) for row in assets[:1]) < 8 else {}
    legend = {"traceorder": "normal"}
    return chart(
        bars,
        height=250,
        barmode="stack",
        bargap=0.35,
        xaxis=axis | few,
        showlegend=True,
        legend=legend,
    )
