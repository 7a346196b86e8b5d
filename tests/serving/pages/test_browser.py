import re

import pytest

from tests.support.browser import LAPTOP, TABLET, chromium, serving
from tests.support.demo import demo_lake
from tests.support.served import minute, part, tag, write

PAGES = ("/", "/alerts", "/findings", "/parts", "/cycles", "/signals", "/forecasts")
DETAILS = (
    "/findings/lyon",
    "/parts/lyon-0000007",
    "/parts/lyon-LOT0?direction=forward",
    "/cycle?asset=acme/lyon/hpdc1&start=2026-06-01T00:07:00Z",
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Open a tab on a server. Any script error, dialog or request to elsewhere fails the test."""
    trouble, contexts = [], []

    def open_tab(address, viewport=LAPTOP):
        login = {"username": "all", "password": "pass:wörd"}
        contexts.append(
            browser.new_context(base_url=address, viewport=viewport, http_credentials=login)
        )
        tab = contexts[-1].new_page()
        tab.set_default_timeout(120_000)
        tab.on("pageerror", trouble.append)
        tab.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
        tab.on("console", lambda line: line.type == "error" and trouble.append(line.text))
        tab.on("request", lambda asked: asked.url.startswith(address) or trouble.append(asked.url))
        return tab

    yield open_tab
    for context in contexts:
        context.close()
    assert trouble == []


def test_an_alert_leads_to_a_finding_to_a_part_to_its_shot_curve(spark, visit):
    with serving(demo_lake(spark) / "millpond.toml") as address:
        tab = visit(address)
        tab.goto("/")
        tab.get_by_role("link", name=re.compile("New finding.*hpdc1.shot")).click()
        tab.get_by_role("heading", name="Affected parts").wait_for()
        pump = tab.get_by_role("row").filter(has_text="failed").get_by_role("link").first
        label = pump.inner_text()
        pump.click()
        tab.get_by_role("heading", name=label).wait_for()
        housing = tab.locator("svg a", has_text="hpdc1").locator(".aid").text_content()
        tab.get_by_role("link", name="Shot curve").click()
        tab.get_by_role("link", name=housing).wait_for()
        # The planted fault is in the shape of the curve, so it must leave the band.
        tab.locator("#shot").get_by_text("Usual band").wait_for()
        assert tab.locator("#shot .scatterlayer .point").count() > 20

        tab.goto("/alerts?kind=unusual_image")
        tab.locator(".alerts a").first.click()
        tab.wait_for_url(re.compile(r"/cycle\?"))
        assert tab.locator("figure img").evaluate("image => image.naturalWidth") > 0

        tab.goto("/findings")
        tab.get_by_role("link", name="Full report").click()
        tab.locator(".js-plotly-plot").first.wait_for()


def test_every_page_fits_a_tablet_draws_its_charts_and_offers_a_download(web, visit):
    tab = visit(str(web.base_url), TABLET)
    for path in (*PAGES, *DETAILS):
        tab.goto(path)
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
        assert tab.locator(".chart").count() == tab.locator(".chart.js-plotly-plot").count()
        download = web.get(tab.get_by_text("Download CSV").get_attribute("href"))
        assert download.headers["content-type"].startswith("text/csv"), path
        assert len(download.text.splitlines()) > 1, path


def test_every_page_of_an_empty_lake_says_what_to_run(blank):
    for path in PAGES:
        assert "<code>millpond " in blank[1].get(path).raise_for_status().text, path


def test_dragging_zooms_a_signal_and_clicking_opens_a_cycle(web, visit):
    tab = visit(str(web.base_url))
    tab.goto("/signals?asset=acme/lyon/mill&tag=signal_0")
    area = tab.locator(".nsewdrag").first.bounding_box()
    tab.mouse.move(area["x"] + area["width"] * 0.25, area["y"] + 50)
    tab.mouse.down()
    tab.mouse.move(area["x"] + area["width"] * 0.5, area["y"] + 50, steps=3)
    tab.mouse.up()
    tab.wait_for_url("**/signals?*from=2026-06-01T02*")
    assert 85 <= int(tab.locator(".note").first.inner_text().split()[0]) <= 95  # Of 360.

    tab.goto("/cycles?asset=acme/lyon/hpdc1")
    tab.locator(".point").nth(59 - 27).click(force=True)
    tab.get_by_role("heading", name="Cycle 27").wait_for()


def test_a_forecast_drills_down_and_back_up(web, visit):
    tab = visit(str(web.base_url))
    tab.goto("/forecasts")
    assert tab.locator("h2").all_inner_texts() == ["Total", "By plant", "By product", "By period"]
    for name in ("lyon", "valve"):
        tab.get_by_role("link", name=name).click()
    tab.get_by_text("lyon, valve").wait_for()
    tab.locator(".crumbs").get_by_role("link", name="valve").click()
    tab.get_by_role("heading", name="By plant").wait_for()
    assert sorted(tab.locator(".shares a").all_inner_texts()) == ["aachen", "lyon", "oslo"]


def test_the_api_can_be_tried_from_its_page(web, visit):
    tab = visit(str(web.base_url))
    tab.goto("/docs")
    operation = tab.locator("details", has_text="{finding_id}/parts")
    operation.locator("summary").click()
    operation.get_by_label("finding_id").fill("lyon")
    operation.get_by_role("button").click()
    tab.get_by_text("lyon-0000047").wait_for()


def test_users_text_stays_text(blank, visit):
    config, web = blank
    label, name = 'O\'B "7"/<b>#?', "<script>alert(1)</script>"
    unit = "<a href='/x'>bar</a>"
    write(config, "silver.parts", [part("f" * 32, aid=label)])
    write(config, "silver.part_tags", [tag("f" * 32, name, "=1+1")])
    signal = {"asset": "a/b/c", "tag": name, "unit": unit}
    write(config, "silver.signals", [signal])
    write(config, "silver.readings", [signal | {"time": minute(0), "number": 1.0}])
    alert = {"alert_id": "a", "kind": "control_chart", "start_time": minute(0), "message": name}
    write(config, "gold.alerts", [signal | alert])

    tab = visit(str(web.base_url))
    tab.goto("/parts")
    tab.get_by_label("Label").fill(label)
    tab.get_by_label("Label").press("Enter")
    tab.wait_for_url("**/parts?q=*")
    tab.get_by_role("link", name=label).click()
    assert tab.locator("dl").inner_text().split("\n") == [name, "=1+1"]
    assert tab.locator("h1").inner_text() == tab.locator("svg .aid").text_content() == label

    tab.goto("/alerts")
    tab.get_by_role("link", name=name).click()
    assert tab.locator(".ytitle").text_content() == unit
    assert tab.locator("h1").inner_text() == name
