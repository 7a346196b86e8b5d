"""The plant as a whole: its assets, their figures, alerts, and the health of its sources."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from millpond.pipelines.reader import literal
from millpond.pipelines.status import summarize
from millpond.pipelines.tables.alerts import ALERTS
from millpond.pipelines.tables.files import INTERRUPTIONS
from millpond.pipelines.tables.health import PIPELINE_HEALTH
from millpond.pipelines.tables.kpis import DOWNTIME_CAUSES, MACHINE_KPIS
from millpond.pipelines.tables.parts import PARTS, STATION_COUNTS
from millpond.pipelines.tables.schema import Table
from millpond.pipelines.tables.signals import SIGNALS
from millpond.pipelines.tables.streams import READINGS
from millpond.serving.queries import signals
from millpond.serving.queries.freshness import last_times
from millpond.serving.view import NotFoundError, Row, View, instant, under

HEALTH_SPAN = timedelta(days=1)


def assets(view: View) -> str:
    """Return SQL for every asset that has readings, parts or stops, with its newest time."""

    def newest() -> str:
        return f"""
            SELECT asset, max(last_time) AS last_time FROM (
                SELECT asset, last_time FROM ({signals.listing(view)})
                UNION ALL FROM {last_times(view, PARTS)}
                UNION ALL FROM {last_times(view, INTERRUPTIONS)})
            WHERE asset IS NOT NULL GROUP BY asset"""

    tables = (READINGS, SIGNALS, PARTS, INTERRUPTIONS)
    return f"FROM {view.kept('assets', tables, newest)} ORDER BY asset"


def find_asset(view: View, asset: str) -> str:
    if view.value(f"SELECT asset FROM ({assets(view)}) WHERE asset = {literal(asset)}"):
        return asset
    raise NotFoundError(f"There is no asset '{asset}'. /api/v1/assets lists them.")


class Period:
    """Whole days on the plant's clock, for one asset or all below a path.

    It ends on the last day that has data, so that a lake loaded from old files is not blank.
    """

    def __init__(self, view: View, asset: str, days: int) -> None:
        self.view = view
        self._chosen = under([asset]) if asset else "true"
        zone = ZoneInfo(view.engine.config.timezone)
        now = datetime.now(zone)
        newest = view.value(f"SELECT max(last_time) FROM ({assets(view)}) WHERE {self._chosen}")
        last = min(newest or now, now).astimezone(zone).date()
        self.first, self.last = last - timedelta(days - 1), last
        self.start = datetime.combine(self.first, time.min, zone)

    def _days(self, table: Table) -> str:
        whole_days = "shift = 'all'" if "shift" in table.names else "true"
        return f"""(
            FROM {self.view.table(table)}
            WHERE day BETWEEN '{self.first}' AND '{self.last}'
                AND {whole_days} AND {self._chosen})"""

    def _counts(self) -> str:
        """Tracked parts where there are any, else the machine's own counter."""
        return f"""(
            SELECT day, asset, coalesce(parts.total, count) AS made,
                coalesce(parts.scrap, machine.scrap) AS scrap
            FROM {self._days(STATION_COUNTS)} AS parts
            FULL JOIN {self._days(MACHINE_KPIS)} AS machine USING (day, asset)
            WHERE asset NOT LIKE '%/storage')"""

    def figures(self) -> str:
        """Return SQL for each asset's output, downtime, alerts and newest data."""
        return f"""
            SELECT asset, made, scrap, 1 - scrap / nullif(made, 0) AS yield,
                unplanned_downtime_seconds, planned_downtime_seconds, oee,
                coalesce(alerts, 0) AS alerts, last_time
            FROM ({assets(self.view)})
            LEFT JOIN (
                SELECT asset, sum(made)::BIGINT AS made, sum(scrap)::BIGINT AS scrap
                FROM {self._counts()} GROUP BY asset) USING (asset)
            LEFT JOIN (
                SELECT asset, sum(unplanned_downtime_seconds) AS unplanned_downtime_seconds,
                    sum(planned_downtime_seconds) AS planned_downtime_seconds,
                    weighted_avg(oee, scheduled_seconds - planned_downtime_seconds) AS oee
                FROM {self._days(MACHINE_KPIS)} GROUP BY asset) USING (asset)
            LEFT JOIN (
                SELECT asset, count(*) AS alerts
                FROM ({self.alerts()}) GROUP BY asset) USING (asset)
            WHERE {self._chosen} ORDER BY asset"""

    def daily_scrap(self) -> list[Row]:
        return self.view.rows(f"""
            SELECT asset, list(day ORDER BY day) AS days, list(scrap ORDER BY day) AS scrap
            FROM {self._counts()} GROUP BY asset HAVING sum(scrap) > 0
            ORDER BY sum(scrap) DESC, asset""")

    def downtime_causes(self, limit: int) -> list[Row]:
        return self.view.rows(f"""
            SELECT coalesce(description, category, cause_number, 'No cause given') AS cause,
                sum(downtime_seconds) AS seconds
            FROM {self._days(DOWNTIME_CAUSES)} WHERE planned IS NOT true
            GROUP BY cause ORDER BY seconds DESC, cause LIMIT {limit}""")

    def alerts(self) -> str:
        """Return SQL for the alerts from its first day on, as a finding is made after its data."""
        return f"FROM ({alerts(self.view, start=self.start)}) WHERE {self._chosen}"


def alerts(
    view: View,
    asset: str = "",
    kind: str = "",
    start: datetime | None = None,
    end: datetime | None = None,
) -> str:
    """Return SQL for the episodes that meet a span, the newest first."""
    conditions = [
        under([asset]) if asset else "",
        f"kind = {literal(kind)}" if kind else "",
        f"coalesce(end_time >= {instant(start)}, true)" if start else "",
    ]
    return f"""
        FROM {view.table(ALERTS, end=end)} WHERE {" AND ".join(filter(None, conditions)) or "true"}
        ORDER BY start_time DESC, alert_id"""


def sources(view: View) -> list[Row]:
    """Return each source's health over the last day on which any was heard."""

    def read() -> list[Row]:
        newest = view.value(f"SELECT max(window_start) FROM {view.table(PIPELINE_HEALTH)}")
        recent = view.table(PIPELINE_HEALTH, newest and newest - HEALTH_SPAN)
        return summarize(view.query(f"FROM {recent}"))

    return view.keep("sources", [PIPELINE_HEALTH], read)
