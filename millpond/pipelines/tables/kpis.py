"""Machine KPIs by production day and shift."""

from millpond.pipelines.tables.schema import (
    BOOLEAN,
    DATE,
    DOUBLE,
    LONG,
    STRING,
    TIME,
    Column,
    Table,
)

_PERIOD = (
    Column("asset", STRING, "The machine"),
    Column("day", DATE, "The production day, in the lake's time zone"),
    Column("shift", STRING, "The shift, or `all` for the whole day"),
    Column("start_time", TIME, "When the day or shift began"),
)

CAPABILITY = Table(
    "gold.capability",
    "Process capability of one parameter under one pair of tolerances, by day and shift.",
    (
        *_PERIOD,
        Column("series_id", STRING, "A hash of asset, tag, sensor and tolerances"),
        Column("tag", STRING, "The parameter"),
        Column("sensor", STRING, "Its sensor"),
        Column("lower_tolerance", DOUBLE, "The lowest value in tolerance"),
        Column("upper_tolerance", DOUBLE, "The highest value in tolerance"),
        Column("readings", LONG, "Finite readings"),
        Column("out_of_tolerance", LONG, "Those outside the tolerances"),
        Column("mean", DOUBLE, "Their mean"),
        Column("sigma_within", DOUBLE, "Short-term spread: the mean moving range over 1.128"),
        Column("sigma_overall", DOUBLE, "The sample standard deviation"),
        Column("cp", DOUBLE, "The tolerance's width over six `sigma_within`"),
        Column("cpk", DOUBLE, "From the mean to the nearer tolerance, over three `sigma_within`"),
        Column("pp", DOUBLE, "As `cp`, with `sigma_overall`"),
        Column("ppk", DOUBLE, "As `cpk`, with `sigma_overall`"),
    ),
    key=("series_id", "day", "shift"),
    time="start_time",
)

MACHINE_KPIS = Table(
    "gold.machine_kpis",
    "Downtime, reliability and OEE by day and shift.",
    (
        *_PERIOD,
        Column("scheduled_seconds", DOUBLE, "The length of the shift, or of all the day's shifts"),
        Column("planned_downtime_seconds", DOUBLE, "Time in planned stops, overlaps merged"),
        Column("unplanned_downtime_seconds", DOUBLE, "Time in other stops and in no planned one"),
        Column("run_seconds", DOUBLE, "Scheduled time less both kinds of downtime"),
        Column("failures", LONG, "Unplanned stops that began; overlapping ones count once"),
        Column("mtbf_seconds", DOUBLE, "Run time over failures"),
        Column("mttr_seconds", DOUBLE, "Unplanned downtime over failures"),
        Column("count", DOUBLE, "Parts made, scrap included; null with no ideal cycle time"),
        Column("scrap", DOUBLE, "Those scrapped"),
        Column("availability", DOUBLE, "Run time over scheduled time less planned downtime"),
        Column("performance", DOUBLE, "Count times the ideal cycle time, over run time"),
        Column("quality", DOUBLE, "Good parts over the count"),
        Column("oee", DOUBLE, "Availability times performance times quality"),
    ),
    key=("asset", "day", "shift"),
    time="start_time",
)

DOWNTIME_CAUSES = Table(
    "gold.downtime_causes",
    "A Pareto of downtime by cause, for planned and unplanned stops apart.",
    (
        *_PERIOD,
        Column("planned", BOOLEAN, "Whether these stops were planned"),
        Column("rank", LONG, "From 1, longest first"),
        Column("category", STRING, "The kind of cause"),
        Column("cause_number", STRING, "The cause's code"),
        Column("description", STRING, "The cause in words"),
        Column("stops", LONG, "Its interruptions in the period"),
        Column(
            "downtime_seconds", DOUBLE, "Its time; an overlap goes to the stop that began first"
        ),
        Column("share", DOUBLE, "Its part of the planned, or of the unplanned, downtime"),
        Column("cumulative_share", DOUBLE, "With the causes that rank above it"),
    ),
    key=("asset", "day", "shift", "planned", "rank"),
    time="start_time",
)
