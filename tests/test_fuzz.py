"""Topics, hierarchies and run files, well formed and not."""

from math import prod

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from millpond.core.errors import InputError
from millpond.forecasting.hierarchy import MAX_LEVELS, parse_structure
from millpond.pipelines.messages import PART_TYPES, READING_TYPES, Topic, parse_topic
from tests.support.files import read_file

SEGMENTS = st.text(st.characters(exclude_characters="/."), min_size=1, max_size=5)


@given(
    st.lists(SEGMENTS, min_size=3, max_size=3),
    st.sampled_from(READING_TYPES + PART_TYPES),
    st.lists(SEGMENTS, max_size=3),
    st.sampled_from("/."),
)
def test_a_topic_gives_back_its_segments_on_mqtt_and_kafka(asset, kind, detail, separator):
    topic = separator.join(["ia", *asset, kind.upper(), *detail])
    assert parse_topic(topic) == Topic("/".join(asset), kind, tuple(detail))


@given(
    st.sampled_from(["ia/", "ia/rawBarcode/", "umh/v1/", "umh.v1.", ""]),
    st.lists(st.sampled_from(["", "a", "a.b", "_historian", "count"]), max_size=6),
)
@example("umh/v1/", ["", "_historian"])
def test_any_topic_names_a_whole_asset_or_none(start, segments):
    topic = parse_topic(start + "/".join(segments))
    assert topic == Topic(None, None) or all(topic.asset.split("/"))


KEYS = st.text(st.characters(exclude_characters="/*()"), max_size=4).map(str.strip).filter(bool)


@given(
    st.lists(st.lists(KEYS, min_size=1, max_size=3), min_size=1, max_size=4),
    st.sampled_from(["{}", " {} ", "({})", " ( {} ) "]),
    st.sampled_from(["/", " / "]),
)
def test_a_hierarchy_gives_back_its_chains_and_a_level_for_each_cut(chains, form, slash):
    structure = parse_structure("*".join(form.format(slash.join(chain)) for chain in chains))
    assert list(map(list, structure.chains)) == chains
    assert len(structure.levels) == prod(len(chain) + 1 for chain in chains)
    assert (structure.levels[0], list(structure.levels[-1])) == ((), structure.keys)


@given(st.text("ab/*() \n\\", max_size=40))
def test_any_text_is_a_bounded_hierarchy_or_an_input_error(text):
    try:
        structure = parse_structure(text)
    except InputError as error:
        assert "hierarchy" in str(error)
    else:
        assert all(structure.keys) and len(structure.levels) <= MAX_LEVELS


CELLS = st.sampled_from(
    ["0", "7", "2.5", "-1", "1e999", "9" * 25, "nan", "n/a", "", "x", '"', '"1', "é", "\r", "5 A"]
)


@pytest.mark.filterwarnings("error")
@given(st.lists(st.lists(CELLS, max_size=4), max_size=8))
def test_odd_lines_of_a_run_are_samples_or_rejects_and_spoil_no_other(odd):
    lines = ["r1;CMT;2027-01-04 10:15:00", "0;1.5;2.5", *map(";".join, odd), "900;3.5;4.5"]
    text = "\n".join([*lines, "end;2027-01-04 10:15:01"])
    found = read_file(text, "run", variables={"CMT": ["current", "voltage"]})

    numbers = [reading["number"] for reading in found["readings"]]
    assert {1.5, 2.5, 3.5, 4.5} <= set(numbers)
    filled = [line for line in text.splitlines()[1:-1] if line.strip('; "')]
    assert found["run"][0]["samples"] + len(found["rejects"]) >= len(filled)
    rejected = {reject["line"] for reject in found["rejects"]}
    assert not rejected & {reading["line"] for reading in found["readings"]}
