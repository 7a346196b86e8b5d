"""Small inputs for the forecaster, and checks on what it returns."""

import numpy as np
import pandas as pd

from millpond import forecasting


def months(count, end="2026-12"):
    return pd.date_range(end=end, periods=count, freq="MS")


def near(level, count, noise=0.03, seed=0):
    return level * (1 + noise * np.random.default_rng(seed).standard_normal(count))


def ledger(histories, keys="item"):
    """Return monthly rows for {"key" or "key/key": values}, all ending in the same month."""
    frames = [
        pd.DataFrame({"date": months(len(values)), "value": values}).assign(
            **dict(zip(keys.split("/"), name.split("/"), strict=True))
        )
        for name, values in histories.items()
    ]
    return pd.concat(frames, ignore_index=True)


def run(table, horizon=6, **options):
    options = {"time": "date", "value": "value", **options}
    return forecasting.forecast(table, horizon=horizon, **options)


def alone(values, dates=None, horizon=6, **options):
    """Forecast one series, and return its rows."""
    dates = months(len(values)) if dates is None else dates
    return run(pd.DataFrame({"date": dates, "value": values}), horizon, **options).to_pandas()


def assert_coherent(rows, keys):
    """Check that each row is the sum of the leaves that share its keys."""
    leaves = rows.dropna(subset=keys)
    for _, level in rows.groupby("level"):
        used = [key for key in keys if level[key].notna().all()] + ["period"]
        expected = leaves.groupby(used).forecast.sum()
        actual = level.set_index(used).forecast.sort_index()
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-9)
