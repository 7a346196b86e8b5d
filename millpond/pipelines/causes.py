"""Root cause analysis on the lake: from silver.visits to gold.causes."""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from millpond.core.config import Config
from millpond.core.errors import InputError
from millpond.pipelines.conditions import one_of, text
from millpond.pipelines.lake import Lake
from millpond.pipelines.serials import with_serials_joined
from millpond.pipelines.tables.causes import CAUSE_PARTS, CAUSES
from millpond.pipelines.tables.parts import VISITS

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from millpond.rca import Finding, Findings

# A label with one of these values is the result of a test, and the value is its failure.
_FAILURES = ("nok", "nio", "ng", "fail", "failed", "bad", "reject", "rejected")
_AS_FOUND = (
    *("rank", "verdict", "feature", "station", "parts"),
    *("fail_rate_in", "fail_rate_out", "excess_failures", "p_value"),
)


def analyze_lake(
    config: Config,
    targets: str | Sequence[str] | None,
    *,
    fail: str | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    spark: SparkSession | None = None,
    **options: Any,
) -> list[Findings]:
    """Find why parts fail these tests, or every test for None, and keep the findings in the lake.

    `start` and `end` bound the time of a part's first attempt. `options` are `rca.analyze_many`'s.
    """
    from millpond import rca

    lake = Lake(config.lake, spark)
    if not lake.exists(VISITS):
        raise InputError(
            "The lake has no parts yet. Send track-and-trace messages or add a "
            "[[contextualisers]] rule, then run `millpond ingest` and `millpond refine`."
        )
    visits = with_serials_joined(lake, lake.read(VISITS))
    options = {"timezone": config.lake.timezone, "start": start, "end": end} | options
    passed_over: list[InputError] = []
    if targets is None:
        tests = [rca.Target(*test) for test in find_tests(visits, fail)]
        options.setdefault("skipped", lambda _, error: passed_over.append(error))
    else:
        names = [targets] if isinstance(targets, str) else targets
        tests = [rca.Target(name, fail) for name in names]
    results = rca.analyze_many(visits.drop("uid", "aid", "asset"), tests, **options)
    if passed_over and not results:
        raise passed_over[0]
    store_findings(lake, results, visits)
    return results


def find_tests(visits: DataFrame, fail: str | None = None) -> list[tuple[str, str]]:
    """Return each test with the value that is its failure.

    A test is a label that has the value `fail` or, without that, a value such as NOK or FAIL. At
    a station that scraps parts and has no such label, it is `is_scrap`.
    """
    from pyspark.sql import functions as F

    failed = F.lower("value").isin(*([fail.lower()] if fail else _FAILURES))
    scrapped = F.expr("key = 'is_scrap' AND value = 'true'") & F.lit(not fail)
    results = visits.select("station", F.explode("labels")).where(failed | scrapped)
    found = sorted(results.groupBy("station", "key").agg(F.collect_set("value")).collect())
    tested = {station for station, name, _ in found if name != "is_scrap"}
    if not found:
        raise InputError(
            f"No part is scrap or has a result such as {fail or 'NOK or FAIL'}. "
            "Name a test with --target and its failure with --fail."
        )
    return [
        (f"{station}.{name}", ",".join(sorted(values)))
        for station, name, values in found
        if name != "is_scrap" or station not in tested
    ]


def store_findings(
    lake: Lake, results: Sequence[Findings], visits: DataFrame | None = None
) -> None:
    """Put these findings, their parts and their reports in the place of their targets' last.

    `visits` are those that were analysed, if not silver.visits as it is.
    """
    if not results:
        return
    now = datetime.now(UTC)
    theirs = " OR ".join(f"target = {text(r.target)} AND fail = {text(_fail(r))}" for r in results)
    visits = lake.read(VISITS) if visits is None else visits
    machines: dict[str, list[str]] = defaultdict(list)
    features = (finding.feature for findings in results for finding in findings.ranked)
    named = visits.where(one_of("station", _stations(*features, *(r.target for r in results))))
    for station, asset in named.select("station", "asset").distinct().collect():
        machines[station].append(asset)

    with lake.writing(CAUSES):
        known = lake.read(CAUSES).where(theirs).select("finding_id", "first_found").toArrow()
        first_found = dict(zip(*known.to_pydict().values(), strict=True))
        causes: dict[str, dict[str, Any]] = {}
        affected = []
        for findings in results:
            test = {"target": findings.target, "fail": _fail(findings)}
            report = f"reports/rca/{_file_name(findings)}.html"
            lake.storage.write(report, findings.report().encode())
            for finding in findings.ranked:
                key = finding_id(findings, finding, taken=causes)
                reported = now if finding.verdict != "lead" else None
                causes[key] = {
                    **test,
                    **{name: getattr(finding, name) for name in _AS_FOUND},
                    "finding_id": key,
                    "rule": finding.rule
                    + (f" (of {findings.product})" if findings.product else ""),
                    "twins": "; ".join(finding.twins),
                    "asset": _asset_of(findings.target, machines),
                    "cause_asset": _asset_of(finding.feature, machines),
                    "first_found": first_found.get(key) or reported,
                    "analysis_time": now,
                    "report": report,
                }
                if finding.affected is not None:
                    affected.append(_with(finding.affected, finding_id=key, **test))
        lake.replace(CAUSE_PARTS, _at_their_tests(lake, visits, affected), theirs)
        lake.replace(CAUSES, pa.Table.from_pylist([*causes.values()], CAUSES.arrow_schema), theirs)


def finding_id(findings: Findings, finding: Finding, taken: Iterable[str] = ()) -> str:
    """Return an id that outlasts a shift of a threshold, but not a change of lot or machine."""
    identity = [*_test_of(findings), sorted(finding.feature.split(" & ")), sorted(finding.levels)]
    key = _digest(identity)
    while key in taken:  # Two rules on one measurement, such as its two tails.
        key = _digest(key)
    return key


def _test_of(findings: Findings) -> list[str]:
    return [findings.target, _fail(findings), findings.product or ""]


def _fail(findings: Findings) -> str:
    return "" if findings.fail is None else str(findings.fail)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def _file_name(findings: Findings) -> str:
    readable = re.sub(r"[^\w-]+", "-", findings.target, flags=re.ASCII)[:80]
    return f"{readable}-{_digest(_test_of(findings))}"


def _stations(*features: str) -> list[str]:
    return [name.partition(".")[0] for feature in features for name in feature.split(" & ")]


def _asset_of(feature: str, machines: dict[str, list[str]]) -> str | None:
    """Return the longest path that all the machines of a feature's stations lie under."""
    paths = (asset.split("/") for station in _stations(feature) for asset in machines[station])
    levels = map(set, zip(*paths, strict=False))
    return "/".join(name for (name,) in takewhile(lambda names: len(names) == 1, levels)) or None


def _with(rows: pa.Table, **constants: str) -> pa.Table:
    for name, value in constants.items():
        rows = rows.append_column(name, pa.repeat(value, len(rows)))
    return rows


def _at_their_tests(
    lake: Lake, visits: DataFrame, affected: list[pa.Table]
) -> DataFrame | pa.Table:
    """Give each affected part its label, and its state and machine at the test."""
    from pyspark.sql import functions as F

    if not affected:
        return CAUSE_PARTS.arrow_schema.empty_table()
    parts = pa.concat_tables(affected, promote_options="default")  # A number has no `failed`.
    at_tests = visits.where(one_of("station", _stations(*parts["target"].unique().to_pylist())))
    tested = lake.spark.createDataFrame(parts).withColumn(
        "station", F.substring_index("target", ".", 1)
    )
    states = at_tests.select("part_id", "station", "time", "uid", "aid", "asset")
    joined = tested.join(states, ["part_id", "station", "time"], "left")
    return joined.dropDuplicates(list(CAUSE_PARTS.key))
