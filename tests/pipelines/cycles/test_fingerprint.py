import numpy as np
import pyarrow as pa
import pytest

from millpond.pipelines.conditions import Span
from millpond.pipelines.cycles import fingerprint
from millpond.pipelines.cycles.cutting import CUT
from millpond.pipelines.cycles.shot import Shot, shot_features
from millpond.simulation import cell
from tests.support.cycles import ASSET, rule_of, us

TIME = np.arange(cell.SHOT_SAMPLES) * cell.SHOT_STEP_SECONDS
DIE = ASSET, "D1"


def shots(count, seed, **faults):
    rng = np.random.default_rng(seed)
    rows = [
        {"asset": ASSET, "die": "D1", "start_time": us(minute * 60), "features": [("x", minute)]}
        | dict(zip(fingerprint.SHOT_COLUMNS, [TIME, *cell.shot_curve(rng, **faults)], strict=True))
        for minute in range(count)
    ]
    return pa.Table.from_pylist(rows, CUT)


@pytest.fixture(scope="module")
def usual():
    """From cycles of which a tenth are faulty themselves."""
    baseline = pa.concat_tables([shots(90, 0), shots(10, 1, stumbles=True)])
    return fingerprint.by_die(fingerprint.fit(baseline))


def test_the_band_holds_usual_shots(usual):
    band = usual[DIE]
    curves = np.array([band.align(shot) for shot in fingerprint.shots_of(shots(100, 2))])
    assert np.mean((curves >= band.lower) & (curves <= band.upper)) > 0.99
    assert band.usual[1].max() == pytest.approx(4, rel=0.01)


def test_a_stumble_shows_in_the_distance_and_in_no_other_feature(usual):
    good, bad = shots(200, 3), shots(200, 4, stumbles=True)
    near, far = (np.asarray(fingerprint.score(rows, usual)["distance"]) for rows in (good, bad))
    assert np.median(near) == pytest.approx(1, abs=0.25)
    assert np.quantile(near, 0.98) < far.min()

    good, bad = ([shot_features(Shot(*s)) for s in fingerprint.shots_of(t)] for t in (good, bad))
    for name in good[0]:
        before, after = ([shot[name] for shot in group] for group in (good, bad))
        assert abs(np.mean(after) - np.mean(before)) < 0.35 * np.std(before), name


def test_scoring_again_replaces_the_distances_and_keeps_the_other_features(usual):
    scored = fingerprint.score(shots(3, 5), usual)
    assert fingerprint.score(scored, usual) == scored
    assert fingerprint.score(scored.slice(1), {}) == shots(3, 5).slice(1)


def test_drift_names_the_channel_that_moved(usual):
    [steady] = fingerprint.drift(shots(50, 6), usual).to_pylist()
    [worn] = fingerprint.drift(shots(50, 6, wear=2.0), usual).to_pylist()
    assert (steady["outside_band"], worn["channel"]) == (0, "pressure")
    assert steady["drift"] < 0.5 < 1 < worn["drift"]


def test_too_few_cycles_give_no_fingerprint():
    assert len(fingerprint.fit(shots(9, 0))) == 0


@pytest.mark.parametrize(
    ("wanted", "stale_minute", "moves"),
    [(10, 30, False), (10, 5, True), (10, -30, True), (20, 30, True)],
)
def test_only_cycles_among_the_first_unsettle_a_fingerprint(wanted, stale_minute, moves):
    kept, time = fingerprint.fit(shots(10, 0)), us(60 * stale_minute)
    rules = {ASSET: rule_of(counter="n", usual_cycles=wanted)}
    found = fingerprint.unsettled(kept, {DIE: time}, [Span(ASSET, time, time + 1)], rules)
    assert found == ({DIE} if moves else set())
