"""statsforecast, file to file: SOURCE DESTINATION MODEL HORIZON SEASON FREQUENCY.

Runs in the peer's own environment. It prints the CPU seconds that the work took after imports, so
that a sample can be scaled up without multiplying the start-up.
"""

import sys
import time
import warnings

import pandas as pd
from statsforecast import StatsForecast, models

ENSEMBLE = ["AutoETS", "AutoARIMA", "AutoCES", "DynamicOptimizedTheta"]

source, destination, model, horizon, season, frequency = sys.argv[1:]
warnings.simplefilter("ignore")
started = time.process_time()
names = ENSEMBLE if model == "ensemble" else [model]
forecaster = StatsForecast(
    [getattr(models, name)(season_length=int(season)) for name in names],
    freq=frequency,
    fallback_model=models.Naive(),
)
rows = pd.read_csv(source, engine="pyarrow", parse_dates=["ds"])
level = None if model == "ensemble" else [80]
result = forecaster.forecast(df=rows, h=int(horizon), level=level)
if model == "ensemble":
    result["forecast"] = result.iloc[:, 2:].median(axis=1)
result.to_csv(destination, index=False)
print(time.process_time() - started)
