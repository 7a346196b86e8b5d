"""The report: the answer first, then the evidence for each finding."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from markupsafe import Markup

from millpond.core import pages
from millpond.core.pages import AMBER, BAND, BLUE, GREY, RED, Trace, chart, label
from millpond.rca.columns import Ints
from millpond.rca.evidence import Finding, wilson
from millpond.rca.findings import Findings
from millpond.rca.profiles import Curve, Timeline, timeline

MOST_LISTED = 200  # names for each reason to set features aside
_MOST_MODES = 12


def render(findings: Findings) -> str:
    """Return the page."""
    view = _View(findings)
    aside = defaultdict(list)
    for name, reason in findings.set_aside.items():
        aside[reason].append(name)
    suspects = defaultdict(list)
    for finding in findings.ranked:
        if finding.verdict != "lead":
            for name in finding.definition.features:
                suspects[findings.study.columns[name].station].append(finding)
    values = {"aside": aside, "most_listed": MOST_LISTED, "suspects": suspects}
    return pages.render("millpond.rca", "report.html", findings=findings, view=view, **values)


class _View:
    """The charts and the wording that depend on the kind of target."""

    def __init__(self, findings: Findings) -> None:
        self.findings, self.attempts = findings, findings.outcome.attempts
        self.binary = findings.fail is not None
        self.zone = ZoneInfo(findings.timezone)
        self.y_axis: dict[str, Any] = {"title": {"text": label(findings.target)}}
        if self.binary:
            self.y_axis = {
                "title": {"text": "Failure rate"},
                "tickformat": ".1~%",
                "rangemode": "tozero",
            }
        self.x_axis = {} if self.attempts.has_clock else {"title": {"text": "Part, in order"}}

    def rate(self, value: float) -> str:
        return f"{value:.1%}" if self.binary else f"{value:.4g}"

    def when(self, time: datetime) -> str:
        return time.astimezone(self.zone).strftime("%Y-%m-%d %H:%M")

    def span(self) -> str:
        if not self.attempts.has_clock:
            return ""
        first, last = self._times(self.attempts.time[[0, -1]])
        return f"{first} to {last} ({self.findings.timezone})"

    def against_value(self, finding: Finding) -> Markup:
        condition = finding.curves[0].condition
        limits = [each for each in (condition.low, condition.high) if np.isfinite(each)]
        line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1}
        style = {"color": RED, "dash": "dot", "width": 1.5}
        named = bool(condition.levels or condition.missing)
        return chart(
            [self._curve(curve, number, named) for number, curve in enumerate(finding.curves)],
            xaxis={
                "title": {"text": label(condition.feature)},
                "type": "category" if named else "linear",
            },
            yaxis=self.y_axis,
            shapes=[{**line, "x0": each, "x1": each, "line": style} for each in limits],
            showlegend=len(finding.curves) > 1,
        )

    def against_time(self, line: Timeline) -> Markup:
        x = self._times(line.time)
        share = {"type": "bar", "x": x, "y": line.share, "name": "Share of parts inside"}
        traces: list[Trace] = [{**share, "yaxis": "y2", "marker": {"color": BAND}}]
        for name, y, colour in (("Inside", line.mean_in, RED), ("Outside", line.mean_out, BLUE)):
            style = {"mode": "lines+markers", "line": {"color": colour}, "marker": {"size": 4}}
            traces.append({"x": x, "y": y, "name": name, **style})
        right = {
            "side": "right",
            "overlaying": "y",
            "tickformat": ".0%",
            "range": [0, 1],
            "showgrid": False,
            "tickmode": "auto",
        }
        return chart(traces, xaxis=self.x_axis, yaxis=self.y_axis, yaxis2=right, bargap=0.1)

    def overall(self) -> Markup:
        y = self.findings.outcome.y
        line = timeline(self.attempts.time, y, np.ones(len(y)), np.zeros(len(y), np.bool_))
        trace = {"x": self._times(line.time), "y": line.mean_out, "mode": "lines+markers"}
        return chart([trace], height=260, xaxis=self.x_axis, yaxis=self.y_axis)

    def pareto(self) -> Markup:
        """Each failure counts once, for the first finding that it falls under."""
        findings, outcome = self.findings, self.findings.outcome
        y, weight = outcome.y[outcome.sample], outcome.weight
        inside = [findings.study.inside(each.definition) for each in findings.reported]
        left = np.ones(len(y), np.bool_)
        clear = ~np.any(inside, axis=0)
        usual = float(np.average(y[clear], weights=weight[clear])) if clear.any() else 0.0
        bars = []
        for finding, rows in zip(findings.reported, inside, strict=True):
            excess = float((weight * (y - usual))[rows & left].sum())
            bars.append((f"{finding.rank}. {finding.feature}", max(excess, 0.0)))
            left &= ~rows
        rest = max(float(outcome.y.sum()) - sum(count for _, count in bars), 0.0)
        bars = [*sorted(bars, key=lambda bar: -bar[1]), ("Not explained", rest)]
        return _bars(bars, [RED] * len(inside) + [GREY])

    def modes(self) -> Markup | None:
        """The results other than the commonest, where a test has more than pass and fail."""
        counts = sorted(self.findings.outcome.modes.items(), key=lambda each: -each[1])
        shown = counts[1 : _MOST_MODES + 1]
        return _bars([*shown], [AMBER] * len(shown)) if len(shown) > 1 else None

    def _curve(self, curve: Curve, number: int, named: bool) -> Trace:
        colours = [RED if share > 0.5 else BLUE for share in curve.inside]
        trace: dict[str, Any] = {
            "x": [label(each) for each in curve.x] if named else curve.x,
            "y": curve.mean,
            "name": label(curve.among),
            "customdata": curve.parts,
            "hovertemplate": "%{x}: %{y}<br>%{customdata:,.0f} parts<extra></extra>",
        }
        if self.binary:
            low, high = wilson(curve.mean, curve.parts)
            bounds = {"array": high - curve.mean, "arrayminus": curve.mean - low}
            trace["error_y"] = {**bounds, "color": GREY, "thickness": 1, "width": 2}
        colour = (RED, BLUE)[number] if curve.among else GREY
        marker = {"color": colour if curve.among else colours}
        if named:
            return {**trace, "type": "bar", "marker": marker}
        style = {"marker": {**marker, "size": 8}, "line": {"color": colour, "width": 1.5}}
        return {**trace, "mode": "lines+markers", **style}

    def _times(self, times: Ints) -> list[str] | list[int]:
        if not self.attempts.has_clock:
            return [int(each) + 1 for each in times]
        return [self.when(datetime.fromtimestamp(each / 1e6, UTC)) for each in times]


def _bars(bars: list[tuple[str, float]], colours: list[str]) -> Markup:
    total = sum(count for _, count in bars) or 1
    trace = {
        "type": "bar",
        "orientation": "h",
        "y": [label(name) for name, _ in bars],
        "x": [count for _, count in bars],
        "text": [f"{count:,.0f} ({count / total:.0%})" for _, count in bars],
        "marker": {"color": colours},
        "hoverinfo": "skip",
    }
    y_axis = {"autorange": "reversed", "type": "category", "ticksuffix": " "}
    height = max(260, 80 + 34 * len(bars))
    return chart([trace], height=height, xaxis={"title": {"text": "Failures"}}, yaxis=y_axis)
