"""Forecasts, and the way down and up through their hierarchy."""

from dataclasses import dataclass

from millpond.pipelines.reader import literal
from millpond.pipelines.tables.forecasts import FORECAST_HISTORY, FORECASTS
from millpond.serving.view import NotFoundError, Row, View, among

type Keys = dict[str, str]


def versions(view: View) -> list[Row]:
    """Return every run, by name and with the newest first."""
    sql = f"""
        SELECT name, version, max(run_time) AS run_time FROM {view.table(FORECASTS)}
        GROUP BY ALL ORDER BY name, version DESC"""
    return view.keep("versions", [FORECASTS], lambda: view.rows(sql))


def listing(view: View, name: str, version: int | None, series: str, level: str) -> str:
    """Return SQL for one version, or for the newest of each name. Empty text means any."""
    newest = {run["name"]: run["version"] for run in reversed(versions(view))}
    runs = (f"name = {literal(n)} AND version = {version or v}" for n, v in newest.items())
    wanted = {"name": name, "series": series, "level": level}
    conditions = [f"({' OR '.join(runs) or 'false'})"]
    conditions += [f"{column} = {literal(value)}" for column, value in wanted.items() if value]
    return f"""
        FROM {view.table(FORECASTS)} WHERE {" AND ".join(conditions)}
        ORDER BY name, series, period"""


@dataclass(frozen=True)
class Forecast:
    """One version of one name."""

    view: View
    name: str
    version: int

    @property
    def _rows(self) -> str:
        return f"""(
            FROM {self.view.table(FORECASTS)}
            WHERE name = {literal(self.name)} AND version = {self.version})"""

    def periods(self, series: str) -> list[Row]:
        return self.view.rows(f"FROM {self._rows} WHERE series = {literal(series)} ORDER BY period")

    def actuals(self, series: str) -> list[Row]:
        return self.view.rows(f"""
            SELECT period, actual FROM {self.view.table(FORECAST_HISTORY)}
            WHERE name = {literal(self.name)} AND series = {literal(series)} ORDER BY period""")

    def above(self, keys: Keys) -> list[Row]:
        """Return the series that hold the one with these keys, the widest first."""
        levels = [level for level, names in self._levels().items() if names < keys.keys()]
        agree = (
            f"coalesce(keys[{literal(k)}], {literal(v)}) = {literal(v)}" for k, v in keys.items()
        )
        return self.view.rows(f"""
            SELECT series, keys FROM {self._rows}
            WHERE {" AND ".join([among("level", levels), "step = 1", *agree])}
            ORDER BY cardinality(keys), series""")

    def below(self, keys: Keys, limit: int) -> dict[str, list[Row]]:
        """Return each next breakdown of the series with these keys: its largest series first."""
        finer = {level: names for level, names in self._levels().items() if names > keys.keys()}
        agree = [f"keys[{literal(key)}] = {literal(value)}" for key, value in keys.items()]
        return {
            level: self.view.rows(f"""
                SELECT series, any_value(keys) AS keys, any_value(status) AS status,
                    avg(forecast) AS mean, count(*) OVER () AS siblings
                FROM {self._rows} WHERE {" AND ".join([f"level = {literal(level)}", *agree])}
                GROUP BY series ORDER BY abs(mean) DESC, series LIMIT {limit}""")
            for level, names in finer.items()
            if not any(other < names for other in finer.values())
        }

    def _levels(self) -> dict[str, set[str]]:
        def read() -> dict[str, set[str]]:
            rows = self.view.rows(f"""
                SELECT level, any_value(map_keys(keys)) AS names FROM {self._rows}
                WHERE step = 1 GROUP BY level ORDER BY level""")
            return {row["level"]: set(row["names"] or ()) for row in rows}

        return self.view.keep((self.name, self.version), [FORECASTS], read)


def find(view: View, name: str = "", version: int | None = None) -> Forecast:
    """Return a forecast: by default the first name's newest version."""
    for run in versions(view):
        if name in ("", run["name"]) and version in (None, run["version"]):
            return Forecast(view, run["name"], run["version"])
    raise NotFoundError("There is no forecast of that name and version.")
