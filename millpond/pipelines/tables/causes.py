"""The findings of root cause analysis, and the parts that they concern."""

from millpond.pipelines.tables.schema import BOOLEAN, DOUBLE, LONG, STRING, TIME, Column, Table

_FINDING_ID = Column("finding_id", STRING, "The same in every run that finds this cause")
_TARGET = Column("target", STRING, "The test that was explained, as `station.parameter`")
_FAIL = Column("fail", STRING, "The result that counted as a failure; empty for a numeric target")

CAUSES = Table(
    "gold.causes",
    "The findings and leads of each target's latest analysis.",
    (
        _FINDING_ID,
        _TARGET,
        _FAIL,
        Column("rank", LONG, "From 1, within the target"),
        Column("verdict", STRING, "`supported`, `coincides`, or `lead` for one not established"),
        Column("feature", STRING, "The name; an interaction is `a & b`"),
        Column("station", STRING, "Where the feature was recorded"),
        Column("rule", STRING, "The condition in plain words and real units"),
        Column("parts", LONG, "Parts for which the rule holds"),
        Column("fail_rate_in", DOUBLE, "Their failure rate"),
        Column("fail_rate_out", DOUBLE, "The failure rate of the others"),
        Column("excess_failures", DOUBLE, "The failures that the rule accounts for"),
        Column("p_value", DOUBLE, "The chance of evidence this strong with no effect"),
        Column("twins", STRING, "Features that the data can't tell from this one, joined by `; `"),
        Column("asset", STRING, "The path that all machines of the test's station share"),
        Column("cause_asset", STRING, "The path that all machines of the cause's station share"),
        Column("first_found", TIME, "When an analysis first gave it as more than a lead"),
        Column("analysis_time", TIME, "When the latest analysis ran"),
        Column("report", STRING, "That analysis's report, as a path from the lake's root"),
    ),
    key=("finding_id",),
    derived=False,
)

CAUSE_PARTS = Table(
    "gold.cause_parts",
    "The tested parts for which a finding's rule holds. Leads have none.",
    (
        _FINDING_ID,
        _TARGET,
        _FAIL,
        Column("part_id", STRING, "The part, as in `silver.visits`"),
        Column("aid", STRING, "Its label"),
        Column("uid", STRING, "Its state at the test, in `silver.parts`"),
        Column("asset", STRING, "The machine that tested it"),
        Column("time", TIME, "When it was tested"),
        Column("failed", BOOLEAN, "Whether it failed"),
    ),
    key=("finding_id", "part_id"),
    cluster=("finding_id",),
    derived=False,
)
