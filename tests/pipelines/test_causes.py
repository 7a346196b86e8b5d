"""From messages to a finding, and from the finding to a recall list."""

import csv
import io
from dataclasses import replace

import pytest

from millpond.core.errors import InputError
from millpond.pipelines.causes import analyze_lake, finding_id, store_findings
from millpond.pipelines.lake import Lake
from millpond.pipelines.refine import refine
from millpond.pipelines.tables.causes import CAUSE_PARTS, CAUSES
from millpond.simulation.messages import BAD_INGOTS, HOUSINGS_AN_INGOT_LOT, label, line_messages
from tests.support.lakes import configure, land_messages, rows

BAD = range(BAD_INGOTS * HOUSINGS_AN_INGOT_LOT, (BAD_INGOTS + 1) * HOUSINGS_AN_INGOT_LOT)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("line")


@pytest.fixture(scope="module")
def config(spark, folder):
    config = configure(
        folder, '[parts.stations]\ncast = ["acme/aachen/cast1", "acme/aachen/cast2"]'
    )
    messages = zip(*line_messages(0, 4000).to_pydict().values(), strict=True)
    # The test bench sends no links, so only its label ties a gearbox to its assembly.
    land_messages(config, spark, [m for m in messages if not m[0].endswith("eol/addParentToChild")])
    refine(config, spark)
    return config


@pytest.fixture(scope="module")
def findings(config, spark):
    (only,) = analyze_lake(config, None, spark=spark)
    return only


def test_a_lot_three_levels_up_is_blamed_through_a_reused_carrier(config, findings, folder):
    assert (findings.target, findings.fail) == ("eol.result", "NOK")
    names = ("verdict", "feature", "parts", "asset", "cause_asset", "report")
    ((*cause, report),) = [row[1:] for row in rows(config, CAUSES, *names) if row[0] != "lead"]
    assert cause == ["cast.ingot_lot", len(BAD), "acme/aachen/eol", "acme/aachen"]
    assert label("I", BAD_INGOTS) in (folder / "lake" / report).read_text()


def test_the_recall_list_of_the_finding_is_exact(findings, folder, millpond):
    key = finding_id(findings, findings.ranked[0])
    listed = millpond("trace", "--finding", key, "--config", folder / "millpond.toml").stdout
    recalled = [row["aid"] for row in csv.DictReader(io.StringIO(listed))]
    assert recalled == [label("G", number) for number in BAD]


def test_a_known_finding_keeps_its_id_and_another_lot_gets_a_new_one(config, findings, spark):
    known = findings.ranked[0]
    before = dict(rows(config, CAUSES, "finding_id", "first_found"))
    again = [replace(known, rule="in other words"), replace(known, levels=("another lot",))]
    store_findings(Lake(config.lake, spark), [replace(findings, ranked=again)])
    after = dict(rows(config, CAUSES, "finding_id", "first_found"))
    (same,), (new,) = after.keys() & before.keys(), after.keys() - before.keys()
    assert after[same] == before[same] < after[new]
    assert len(rows(config, CAUSE_PARTS, "uid")) == 2 * len(BAD)


def test_a_number_and_a_verdict_are_stored_together(config, findings, spark):
    cause = findings.ranked[0]
    measured = replace(cause, affected=cause.affected.rename_columns({"failed": "result"}))
    numeric = replace(findings, outcome=replace(findings.outcome, fail=None), ranked=[measured])
    store_findings(Lake(config.lake, spark), [findings, numeric])
    assert len(rows(config, CAUSE_PARTS, "uid")) == 2 * len(BAD)


def test_a_lake_with_no_parts_says_how_to_get_some(tmp_path):
    with pytest.raises(InputError, match="no parts yet"):
        analyze_lake(configure(tmp_path), "eol.result")
