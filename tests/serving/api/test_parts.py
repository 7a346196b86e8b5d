import csv
import io

import pytest

from millpond.serving.queries import parts
from tests.support.served import delta, minute, part, tag, write

FIXED = ["UID", "AID", "TimestampBegin", "TimestampEnd", "ProductID", "IsScrap"]
START_MS = 1_780_272_000_000  # 2026-06-01T00:00:00Z
HOUR = "from=2026-06-01T00:00:00Z&to=2026-06-01T01:00:00Z"


def products(web, span=HOUR, asset="a/b/c"):
    return web.get(f"/api/v1/{asset}/uniqueProductsWithTags?{span}")


def test_a_row_has_the_part_then_its_tags_then_its_parents(blank):
    config, web = blank
    stock = {"asset": "a/b/storage", "product": "screw"}
    made = [part("p", product="pump", end_time=minute(1), is_scrap=True)]
    made += [part("q", product="pump", begin_time=minute(2), is_scrap=False)]
    write(config, "silver.parts", [*made, part("y", **stock), part("x", **stock)])
    links = [{"child_uid": c, "parent_uid": p} for c, p in ("py", "px", "qy")]
    write(config, "silver.part_links", links)
    tags = [tag("p", "torque", 9.0, 2), tag("p", "torque", 1.0, 1), tag("q", "torque", "n/a")]
    write(config, "silver.part_tags", [*tags, tag("q", "colour", "007")])

    assert products(web).json() == {
        "columnNames": [*FIXED, "colour", "torque", "screw", "screw_2"],
        "datapoints": [
            ["p", "P", START_MS, START_MS + 60_000, "pump", True, None, 9.0, "X", "Y"],
            ["q", "Q", START_MS + 120_000, None, "pump", False, "007", "n/a", "Y", None],
        ],
    }


def test_a_part_counts_if_its_span_meets_the_range(blank):
    config, web = blank
    spans = {"before": (-9, -1), "into": (-9, 0), "over": (-9, 99), "last": (60, 61)}
    spans |= {"after": (61, 62)}
    rows = [part(u, begin_time=minute(a), end_time=minute(b)) for u, (a, b) in spans.items()]
    for row in [*rows, part("open", begin_time=minute(-1)), part("other", asset="a/b/cc")]:
        write(config, "silver.parts", [row])
    # An offset's plus sign is often left unescaped.
    for span in (HOUR, "from=2026-06-01T02:00:00+02:00&to=2026-06-01T03:00:00.000%2B02:00"):
        assert [row[0] for row in products(web, span).json()["datapoints"]] == [
            "into",
            "over",
            "last",
        ]
    ever = "from=0001-01-01T00:00:00%2B14:00&to=9999-12-31T23:59:59-12:00"
    assert len(products(web, ever).json()["datapoints"]) == 6


def test_names_never_collide_and_long_integers_stay_exact(blank):
    config, web = blank
    write(config, "silver.parts", [part("p"), part("s", product="seal", asset="a/b/storage")])
    write(config, "silver.part_links", [{"child_uid": "p", "parent_uid": "s"}])
    serial = tag("p", "serial", str(2**63 - 1), 2) | {"number": 2.0**63}
    write(config, "silver.part_tags", [tag("p", "AID", 1.0), tag("p", "seal", 2.0, 1), serial])
    answer = products(web).json()
    assert answer["columnNames"][6:] == ["AID (tag)", "seal", "serial", "seal (parent)"]
    assert answer["datapoints"][0][6:] == [1.0, 2.0, 2**63 - 1, "S"]


@pytest.mark.parametrize(("limit", "whole"), [("MAX_PARTS", 60), ("MAX_CELLS", 60 * 11)])
def test_a_range_is_whole_or_refused(web, monkeypatch, limit, whole):
    monkeypatch.setattr(parts, limit, whole)
    assert len(products(web, asset="acme/lyon/hpdc1").json()["datapoints"]) == 60
    monkeypatch.setattr(parts, limit, whole - 1)
    refusal = products(web, asset="acme/lyon/hpdc1")
    assert refusal.status_code == 422
    assert "shorter range" in refusal.json()["detail"]


@pytest.mark.parametrize(
    ("asset", "span", "status", "words"),
    [
        ("acme/lyon/eol", "to=2026-06-01T00:00:00Z", 400, "`from`: Field required"),
        ("acme/lyon/eol", "from=2026-06-01T00:00:00&to=2026-06-02T00:00:00Z", 400, "timezone"),
        ("acme/lyon/eol", "from=2026-06-02T00:00:00Z&to=2026-06-01T00:00:00Z", 400, "Swap"),
        ("acme/lyon/eoll", HOUR, 404, "no asset 'acme/lyon/eoll'"),
    ],
)
def test_a_mistake_is_named(web, asset, span, status, words):
    answer = products(web, span, asset)
    assert answer.status_code == status
    assert words in answer.json()["detail"]


def test_a_range_with_no_parts_has_the_fixed_columns(web):
    answer = products(web, "from=2020-01-01T00:00:00Z&to=2020-01-02T00:00:00Z", "acme/lyon/eol")
    assert answer.json() == {"columnNames": FIXED, "datapoints": []}


def test_new_commits_show_without_a_restart(blank):
    config, web = blank
    assert products(web).status_code == 404
    write(config, "silver.parts", [part("p", is_scrap=False)])
    assert products(web).json()["datapoints"][0][5] is False
    delta(config, "silver.parts").update({"is_scrap": "true"})
    assert products(web).json()["datapoints"][0][5] is True


def test_pages_of_a_listing_join_up_to_its_download(web):
    uids, path = [], "/api/v1/parts?asset=acme/lyon&limit=100"
    while path:
        page = web.get(path).json()
        uids += [item["uid"] for item in page["items"]]
        path = page["next"]
    download = web.get("/api/v1/parts?asset=acme/lyon&format=csv").text
    assert uids == [row["uid"] for row in csv.DictReader(io.StringIO(download))]
    assert len(set(uids)) == 60 * 4 + 1


def test_a_listing_over_many_small_commits_misses_no_row(blank):
    config, web = blank
    times = [*range(0, 40, 2), 37, 1]  # The last two come late.
    for at in times:
        write(config, "silver.parts", [part(f"p{at}", begin_time=minute(at), asset=f"a/{at % 4}")])
    for asset, wanted in (("", times), ("a/1", [37, 1])):
        listed, path = [], f"/api/v1/parts?limit=3&asset={asset}"
        while path:
            page = web.get(path).json()
            listed, path = listed + [row["uid"] for row in page["items"]], page["next"]
        assert listed == [f"p{at}" for at in sorted(wanted, reverse=True)]


def test_a_part_with_thousands_of_tags_shows_some_and_downloads_all(blank):
    config, web = blank
    write(config, "silver.parts", [part("p")])
    write(config, "silver.part_tags", [tag("p", f"m{i:04}", float(i)) for i in range(3000)])
    page = web.get("/parts/P").text
    assert ("m0199" in page, "m0200" in page, "first 200 of 3,000" in page) == (True, False, True)
    assert len(web.get("/api/v1/trace?part=P&format=csv").text.splitlines()) == 3001


def test_a_download_is_whole_or_refused(web, monkeypatch):
    monkeypatch.setattr("millpond.serving.api.answers.MAX_CSV_ROWS", 10)
    assert web.get("/api/v1/parts?format=csv").status_code == 422


def test_a_trace_goes_both_ways(web):
    back = web.get("/api/v1/trace?part=lyon-0000007").json()
    stations = [(part["depth"], part["asset"].rpartition("/")[2]) for part in back["parts"]]
    assert stations == [(0, "eol"), (1, "assembly"), (2, "storage"), (2, "mill"), (3, "hpdc1")]
    assert (len(back["links"]), len(back["tags"])) == (4, 20)

    recall = web.get("/api/v1/trace?part=lyon-LOT0&direction=forward&format=csv").text
    labels = [row["aid"] for row in csv.DictReader(io.StringIO(recall))]
    assert labels == [f"lyon-{i:07}" for i in range(60)]


def test_labels_and_values_stay_text_in_sql_and_downloads(blank):
    config, web = blank
    label = 'O\'Brien "7" %_ $x \0'
    write(config, "silver.parts", [part("p", aid=label), part("q")])
    write(config, "silver.part_tags", [tag("p", "<script>", "=1+1")])
    for words, uids in ((label, ["p"]), ("%", ["p"]), ("' OR '1'='1", [])):
        found = web.get("/api/v1/parts", params={"q": words}).json()["items"]
        assert [item["uid"] for item in found] == uids
    download = web.get("/api/v1/trace", params={"part": label, "format": "csv"}).text
    (row,) = csv.DictReader(io.StringIO(download))
    assert (row["aid"], row["tag"], row["text"]) == (label, "<script>", "'=1+1")
