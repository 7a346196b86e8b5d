"""What someone should look at."""

from millpond.pipelines.tables.schema import BOOLEAN, DOUBLE, LONG, STRING, TIME, Column, Table

EXCURSIONS = Table(
    "silver.excursions",
    "A stretch of readings out of tolerance or out of control, within one production day.",
    (
        Column("excursion_id", STRING, "A hash of kind, asset, tag, sensor, tolerances and start"),
        Column("kind", STRING, "`out_of_tolerance` or `control_chart`"),
        Column("asset", STRING, "The machine"),
        Column("tag", STRING, "The parameter"),
        Column("sensor", STRING, "Its sensor"),
        Column("start_time", TIME, "The first such reading"),
        Column("end_time", TIME, "The last"),
        Column("count", LONG, "Such readings in it"),
        Column("excess", DOUBLE, "How far out the worst one is: in its unit, or in σ on a chart"),
        Column("detail", STRING, "The worst one, in words"),
        Column("opens_day", BOOLEAN, "Whether it starts with the day's first reading"),
        Column("closes_day", BOOLEAN, "Whether it ends with the day's last reading"),
    ),
    key=("excursion_id",),
    time="start_time",
)

ALERTS = Table(
    "gold.alerts",
    "One episode that someone should look at.",
    (
        Column(
            "alert_id", STRING, "A hash of kind, subject and start; it stays as an episode grows"
        ),
        Column(
            "kind",
            STRING,
            "`out_of_tolerance`, `control_chart`, `rejects`, `silent_source`, `gap`, `restart`,"
            " `unusual_image` or `finding`",
        ),
        Column("asset", STRING, "The machine, where known"),
        Column("tag", STRING, "The parameter, for an alert on readings"),
        Column("source", STRING, "The sensor, camera, server, broker or folder"),
        Column("finding_id", STRING, "For a finding, its row of `gold.causes`"),
        Column("start_time", TIME, "When the episode began"),
        Column("end_time", TIME, "Its latest event; null while a source stays silent"),
        Column("count", LONG, "The readings, rejects or other events in it"),
        Column("message", STRING, "What happened, in one line"),
    ),
    key=("alert_id",),
    time="start_time",
)
