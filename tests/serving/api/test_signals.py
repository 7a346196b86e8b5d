import math
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from millpond.serving.engine import Engine
from millpond.serving.queries import freshness, signals
from millpond.serving.view import View
from tests.support.lakes import configure
from tests.support.served import delta, minute, write


def readings(values, column="number", **more):
    signal = {"asset": "a", "tag": "t", **more}
    return [{**signal, "time": minute(i / 600), column: value} for i, value in enumerate(values)]


def test_single_spikes_survive_downsampling(blank):
    config, web = blank
    values = [math.sin(i / 50) for i in range(20_000)]
    spikes = {1234: 9.0, 1235: -7.0, 15_000: 5.0, 19_999: 4.0}
    write(config, "silver.readings", readings(spikes.get(i, v) for i, v in enumerate(values)))
    answer = web.get("/api/v1/readings?asset=a&tag=t&points=40").json()
    assert (answer["count"], answer["downsampled"], len(answer["items"])) == (20_000, True, 40)
    found = {datetime.fromisoformat(item["time"]): item["number"] for item in answer["items"]}
    assert found.items() >= {minute(i / 600): value for i, value in spikes.items()}.items()
    assert len(web.get("/api/v1/readings?asset=a&tag=t&format=csv").text.splitlines()) == 20_001


@settings(max_examples=15)
@given(st.lists(st.none() | st.floats(), min_size=1, max_size=60), st.integers(2, 20))
def test_downsampling_gives_real_readings_and_both_extremes(tmp_path_factory, values, points):
    config = configure(tmp_path_factory.mktemp("lake"))
    write(config, "silver.readings", rows := readings(values))
    with View(Engine(config.lake)) as view:
        chosen = signals.Selection("a", "t", minute(0), minute(1))
        found = signals.downsampled(view, chosen, points).rows.to_pylist()
    kept = {(r["time"], r["number"]) for r in found if r["number"] and math.isfinite(r["number"])}
    assert 0 < len(found) <= points
    assert kept <= {(row["time"], row["number"]) for row in rows}
    finite = [value for value in values if value is not None and math.isfinite(value)]
    assert not finite or {min(finite), max(finite)} <= {row["number"] for row in found}


def test_numbers_that_json_lacks_go_as_strings(blank):
    config, web = blank
    write(config, "silver.readings", readings([math.nan, -math.inf, None, 1.5]))
    items = web.get("/api/v1/readings?asset=a&tag=t").json()["items"]
    assert [item["number"] for item in items] == ["NaN", "-Infinity", None, 1.5]


def test_a_signal_older_than_the_survey_still_opens_at_its_last_hour(blank, monkeypatch):
    config, web = blank
    monkeypatch.setattr(freshness, "SURVEY_ROWS", 1)
    write(config, "silver.signals", [{"asset": "a", "tag": "t"}])
    write(config, "silver.readings", readings([1.0, 2.0]))
    write(config, "silver.readings", [{"asset": "a", "tag": "new", "time": minute(9999)}])
    assert web.get("/api/v1/readings?asset=a&tag=t").json()["count"] == 2


def test_last_times_follow_appends_deletions_and_compaction(blank, monkeypatch):
    config, web = blank
    monkeypatch.setattr(freshness, "_GROUP_FILES", 2)

    def last_times():
        items = web.get("/api/v1/signals").json()["items"]
        return {item["tag"]: datetime.fromisoformat(item["last_time"]) for item in items}

    expected = {}
    for tag, at in zip("abcab", (5, 1, 2, 3, 4), strict=True):
        write(config, "silver.readings", [{"asset": "a", "tag": tag, "time": minute(at)}])
        expected[tag] = max(expected.get(tag, minute(0)), minute(at))
        assert last_times() == expected
    delta(config, "silver.readings").delete(f"tag = 'c' OR time = '{minute(5).isoformat()}'")
    assert last_times() == {"a": minute(3), "b": minute(4)}
    delta(config, "silver.readings").optimize.compact()
    assert last_times() == {"a": minute(3), "b": minute(4)}


@pytest.mark.parametrize(
    ("rows", "shown"),
    [
        (readings([1.0, 2.0] * 20 + [9.0], upper_tolerance=8.0), "beyond the control limits"),
        (readings([3.0] * 5000), "5,000 readings from 3 to 3"),
        (readings([1.0]), "1 readings"),
        (readings(["<b>on</b>"] * 5000, "text"), "&lt;b&gt;on"),
        (readings([[1.0, 2.0]] * 3, "array"), "The array of"),
        (readings([math.nan] * 3), "nan"),
    ],
)
def test_the_explorer_shows_each_kind_of_signal(blank, rows, shown):
    config, web = blank
    write(config, "silver.readings", rows)
    assert shown in web.get("/signals").text


def test_the_explorer_keeps_a_tags_sensors_apart(blank):
    config, web = blank
    write(config, "silver.readings", readings([1.0, 2.0], sensor="left"))
    write(config, "silver.readings", readings([8.0, 9.0], sensor="right"))
    assert "2 readings from 1 to 2" in web.get("/signals").text
    assert "2 readings from 8 to 9" in web.get("/signals?sensor=right").text


def test_a_forms_times_are_the_plants(web):
    page = "/signals?asset=acme/lyon/mill&tag=signal_0"
    assert "7 readings" in web.get(f"{page}&from=2026-06-01T02:10&to=2026-06-01T02:11").text
    assert "no readings in" in web.get(f"{page}&from=2026-06-01T00:10&to=2026-06-01T00:11").text
