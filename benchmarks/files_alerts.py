"""How often control-chart alerts and image scores are wrong, on simulated data."""

from contextlib import nullcontext
from datetime import date
from functools import partial
from io import BytesIO

import numpy as np
from scipy.signal import lfilter

from benchmarks.harness import record
from millpond.core.config.files import AlertConfig, FileFormat
from millpond.core.control_charts import Values
from millpond.pipelines.alerts.excursions import Baseline, excursion_rows
from millpond.pipelines.files import pictures
from millpond.pipelines.files.extracts import Source
from millpond.pipelines.kpis.series import Readings
from millpond.simulation.files import die_pictures

_DAY, _DAYS = 1000, 1000
_TEXTBOOK = "the same rules, each break an alert"


def alerts_on(today: Values, yesterday: Values, settings: AlertConfig) -> int:
    no_limit = np.full(len(today), np.inf)
    day = Readings(
        "a", "x", None, date(2027, 1, 5), np.arange(len(today)), today, -no_limit, no_limit
    )
    baseline = Baseline.of(yesterday)
    assert baseline
    baselines = {next(day.by_tolerances()).series_id: {date(2027, 1, 4): baseline}}
    return len(excursion_rows(settings, baselines, day))


def charts() -> None:
    noise = np.random.default_rng(0).standard_normal((_DAYS + 1, _DAY))
    days = list(zip(noise[1:], noise, strict=False))
    ours, textbook = (
        sum(alerts_on(*pair, settings) for pair in days) / _DAYS
        for settings in (AlertConfig(), AlertConfig(min_breaks=1))
    )
    record(f"False alerts in a day of {_DAY:,} readings", ours, "", _TEXTBOOK, textbook)
    wandering = lfilter([1], [1, -0.9], noise)
    alerts = [
        alerts_on(*pair, AlertConfig()) for pair in zip(wandering[1:], wandering, strict=False)
    ]
    record("The same, for a wandering signal (autocorrelation 0.9)", sum(alerts) / _DAYS, "")
    for sigmas, readings in ((1, 100), (2, 25)):
        caught = [
            alerts_on(today[:readings] + sigmas, before, AlertConfig()) > 0
            for today, before in days
        ]
        record(
            f"Shifts of {sigmas}σ caught within {readings} readings",
            100 * float(np.mean(caught)),
            "%",
        )


def images() -> None:
    overflows, settings = set(range(20, 400, 19)), FileFormat(format="images", asset="a")
    sketches = [
        pictures.read_picture(
            Source("a.jpg", settings, 0, partial(nullcontext, BytesIO(jpeg)))
        ).sketch
        or b""
        for jpeg in die_pictures(400, overflows, seed=11)
    ]
    scores = np.array(pictures.scores(sketches))
    planted = np.isin(np.arange(len(scores)), list(overflows))
    record("Lowest score of a picture with an overflow", scores[planted].min(), "σ", goal="over 8")
    record("Highest score of a clean picture", scores[~planted].max(), "σ", goal="under 8")


if __name__ == "__main__":
    charts()
    images()
