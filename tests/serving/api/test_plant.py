import io
import shutil
import subprocess
import sys

from PIL import Image

from tests.support.served import minute, part, write


def items(web, path):
    return web.get(f"/api/v1/{path}").json()["items"]


def test_the_overview_has_each_machines_figures(web):
    rows = {row["asset"]: row for row in items(web, "overview?asset=acme/lyon")}
    tested, casting = rows["acme/lyon/eol"], rows["acme/lyon/hpdc1"]
    assert (tested["made"], tested["scrap"], tested["yield"], tested["alerts"]) == (60, 3, 0.95, 1)
    assert (casting["unplanned_downtime_seconds"], casting["oee"]) == (900, 0.8)
    assert casting["last_time"] == "2026-06-01T00:59:50Z"


def test_an_alert_counts_while_it_lasts(blank):
    config, web = blank
    spans = {"over": (0, 5), "lasting": (0, 15), "later": (21, 22)}
    rows = [
        {"alert_id": a, "start_time": minute(s), "end_time": minute(e)}
        for a, (s, e) in spans.items()
    ]
    write(config, "gold.alerts", [*rows, {"alert_id": "open", "start_time": minute(1)}])
    found = items(web, "alerts?from=2026-06-01T00:10:00Z&to=2026-06-01T00:20:00Z")
    assert [alert["alert_id"] for alert in found] == ["open", "lasting"]


def test_health_names_each_source(web):
    health = web.get("/api/v1/health").json()
    assert [source["samples_per_second"] for source in health["sources"]] == [10, 10, 10]


def test_a_cycle_comes_with_its_matrices_band_and_image(web):
    (odd, *_) = items(web, "cycles?asset=acme/lyon&order=unusual&to=2026-06-01T00:20:00Z")
    assert odd["counter"] == 7
    query = {"asset": odd["asset"], "start": odd["start_time"]}
    cycle = web.get("/api/v1/cycles/matrices", params=query).json()
    assert cycle["shot_velocity"][60] < cycle["usual"]["velocity"]["lower"][60]
    assert cycle["grid"] == [list(range(20))]
    picture = web.get(f"/api/v1/images/{cycle['images'][0]['image_id']}")
    shown = Image.open(io.BytesIO(picture.content))
    assert (shown.format, shown.size) == ("PNG", (32, 24))
    download = web.get("/api/v1/cycles/matrices", params=query | {"format": "csv"}).text
    assert download.startswith("seconds,path,velocity,pressure\n0,0,")


def test_forecasts_are_the_newest_version_unless_one_is_named(blank):
    config, web = blank
    runs = [("sales", 1), ("sales", 2), ("yield", 1)]
    write(config, "gold.forecasts", [{"name": name, "version": n} for name, n in runs])
    for query, expected in (("", runs[1:]), ("name=sales&version=1", runs[:1])):
        assert [(r["name"], r["version"]) for r in items(web, f"forecasts?{query}")] == expected


def test_a_lake_that_is_replaced_is_served_without_a_restart(blank):
    config, web = blank
    write(config, "silver.parts", [part("old")])
    write(config, "silver.parts", [part("older")])
    assert len(items(web, "parts")) == 2
    shutil.rmtree(config.lake.path)
    write(config, "silver.parts", [part("new")])
    assert [row["uid"] for row in items(web, "parts")] == ["new"]


def test_schemathesis_finds_no_server_error(web, tmp_path):
    (tmp_path / "schemathesis.toml").write_text("""
        [parameters]
        "path.customer" = "acme"
        "path.location" = "lyon"
        "path.asset" = "eol"
        "query.tag" = "signal_0"
    """)
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{web.base_url}/openapi.json"]
    command += ["--checks", checks, "--phases", "coverage,fuzzing", "-n", "10", "--seed", "1"]
    command += ["-H", f"Authorization: {web.get('/docs').request.headers['authorization']}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"Tested: {len(web.get('/openapi.json').json()['paths'])}" in result.stdout
