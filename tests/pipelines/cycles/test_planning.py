from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cycles import ASSET, MemoryLake, cut_all, reading, rule_of

FURNACE, OFFSET = "acme/aachen/furnace1", -45
RULES = [
    rule_of(
        **marker,
        die="die",
        phases={"fill": "open"},
        sources=[{"asset": FURNACE, "offset_seconds": OFFSET}],
        longest_seconds=120,
        grid_points=4,
    )
    for marker in ({"counter": "mark"}, {"trigger": "mark"})
]
# Bursts around the tops of hours, where blocks meet, and from minutes to weeks apart.
SECONDS = st.builds(
    lambda burst, step: burst + 15 * step,
    st.sampled_from([0, 700, 3600, 7200, 90_000, 4_000_000]),
    st.integers(-10, 10),
)
SIGNALS = [*((ASSET, tag) for tag in ("mark", "mark", "open", "die", "force")), (FURNACE, "heat")]
READINGS = st.builds(
    lambda signal, seconds, number: (*signal, seconds, number),
    st.sampled_from(SIGNALS),
    SECONDS,
    st.sampled_from([0, 1, 2, 0.1]),
)


@settings(max_examples=120)
@given(st.sampled_from(RULES), st.lists(READINGS, min_size=15, max_size=50), st.data())
def test_any_order_batching_and_doubling_gives_the_cycles_of_one_cut(rule, readings, data):
    lake = MemoryLake(rule)
    sent = data.draw(st.permutations(readings + readings[::4]))
    while sent:
        size = data.draw(st.integers(1, 20))
        lake.load(sent[:size])
        sent = sent[size:]

    events = [
        reading(*((tag, at) if asset == ASSET else (f"furnace1/{tag}", at + OFFSET)), float(number))
        | {"reading_id": hash(number)}
        for asset, tag, at, number in set(readings)
    ]
    loaded = [
        cycle | {"features": dict(cycle["features"])} for _, cycle in sorted(lake.cycles.items())
    ]
    assert repr(loaded) == repr(cut_all(rule, events))  # As text, so that NaN equals NaN.


def production(first_minute, minutes):
    for minute in range(first_minute, first_minute + minutes):
        yield ASSET, "mark", 60 * minute, minute
        yield ASSET, "force", 60 * minute + 5, minute % 7


def test_a_new_hour_costs_the_same_after_two_hours_as_after_twenty():
    looked_at = []
    for hours in (2, 20):
        lake = MemoryLake(RULES[0])
        lake.load([(ASSET, "die", -86_400 * 30, 417), *production(0, 60 * hours)])
        lake.looked_at = 0
        lake.load(list(production(60 * hours, 60)))
        looked_at.append(lake.looked_at)
        assert {cycle["die"] for cycle in lake.cycles.values()} == {"417"}
    assert looked_at[0] == looked_at[1] < 400


def test_a_late_reading_reaches_as_far_as_its_value_holds_and_no_further():
    lake = MemoryLake(RULES[0])
    lake.load([(ASSET, "die", -10, 1), (ASSET, "die", 4 * 3600, 3), *production(0, 1200)])
    before = dict(lake.cycles)
    lake.load([(ASSET, "die", 3600, 2)])
    dies = [cycle["die"] for _, cycle in sorted(lake.cycles.items())]
    assert dies == ["1"] * 60 + ["2"] * 180 + ["3"] * 960
    assert sum(cycle is not before[start] for start, cycle in lake.cycles.items()) < 200
