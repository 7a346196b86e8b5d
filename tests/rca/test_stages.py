from datetime import timedelta

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from millpond import rca
from millpond.core.errors import InputError
from millpond.rca.data import maps
from millpond.rca.extractors import load_extractors
from tests.support.machine import ROOT
from tests.support.parts_tables import START, as_visits, visit, visits, wide_columns

# A pump with a reworked housing, a rotor wound from a lot of wire, a retest and a repair.
PUMP = visits(
    visit("R1", "wind", 0, parents=["WIRE-7"], tension=11),
    visit("P1", "mill", 1, {"tool": "T1"}, machine="M1", end=3, bore=42.1, depth=5),
    visit("P1", "mill", 10, machine="M2", end=11, bore=42.0),
    visit("P1", "join", 20, parents=["R1"], **{"gap": 0.4, "gap.upper_tolerance": 0.5}),
    visit("P1", "eol", 30, {"result": "NOK"}),
    visit("R2", "wind", 5, tension=99),
    visit("P1", "join", 40, parents=["R2"], gap=0.1),
    visit("P1", "eol", 50, {"result": "OK"}),
    visit("P2", "join", 21, gap=0.2),
    visit("P2", "eol", 31, {"result": "OK"}),
)


def matrix(table, *arguments, **options):
    return {
        row["part_id"]: row for row in rca.feature_matrix(table, *arguments, **options).to_pylist()
    }


def test_a_graph_has_rework_sub_assemblies_and_lots():
    first, second = rca.part_graphs(PUMP)
    mill = first.nodes["P1", "mill", 1]

    assert (first.graph["part_id"], len(first), len(second)) == ("P1", 9, 2)
    assert nx.shortest_path(first, ("WIRE-7", "", 0), ("P1", "eol", 1))[1:3] == [
        ("R1", "wind", 1),
        ("P1", "join", 1),
    ]
    assert first.has_edge(("P1", "mill", 1), ("P1", "mill", 2))
    assert (mill["machine"], mill["tool"], mill["numbers"]) == (
        "M1",
        "T1",
        {"bore": 42.1, "depth": 5},
    )
    assert mill["end_time"] == START + timedelta(minutes=3)


def test_a_graph_is_what_networkx_would_build_and_can_be_changed():
    graph = next(rca.part_graphs(PUMP))
    usual = nx.DiGraph(part_id="P1")
    assert vars(graph).keys() == vars(usual).keys()
    usual.add_nodes_from(graph.nodes(data=True))
    usual.add_edges_from(graph.edges)
    for each in (graph, usual):
        each.remove_node(("P1", "mill", 2))
        each.add_edge(("P1", "mill", 1), "scrap")
        each.edges[("P1", "join", 1), ("P1", "eol", 1)]["weight"] = 2

    assert nx.utils.graphs_equal(graph, usual)
    assert (graph.succ, graph.pred) == (usual.succ, usual.pred)


def test_graphs_that_share_a_lot_do_not_share_its_node():
    table = visits(
        visit("LOT", "melt", 0, {"furnace": "F1"}),
        visit("A", "cast", 1, parents=["LOT"]),
        visit("B", "cast", 2, parents=["LOT"]),
    )
    first, second = (graph.nodes["LOT", "melt", 1] for graph in rca.part_graphs(table))
    first["station"] = "changed"
    assert (second["station"], second["labels"]) == ("melt", {"furnace": "F1"})


def test_the_matrix_holds_what_was_known_at_the_first_attempt():
    rows = matrix(PUMP, "eol.result", tolerances={"mill.bore": (41.9, 42.3)})
    expected = {
        "eol.result": "NOK",
        "mill.bore": 42.0,
        "mill.depth": 5,
        "mill.machine": "M2",
        "mill.rework_count": 1,
        "mill.dwell_time": 60,
        "mill.bore.tolerance_margin": 0.1,
        "mill.shift": "early (06-14)",
        "join.gap": 0.4,
        "join.gap.tolerance_margin": 0.1,
        "join.waiting_time": 9 * 60,
        "wind.tension": 11,
        "wind.parent[WIRE]": "WIRE-7",
        "route": "mill > mill > join > eol",
    }
    assert {name: rows["P1"][name] for name in expected} == expected
    assert (rows["P2"]["mill.visited"], rows["P2"]["mill.bore"]) == ("no", None)


def test_each_target_has_its_own_cutoff():
    table = rca.feature_matrix(PUMP, "mill.bore", "eol.result").to_pylist()
    found = [(row["target"], row["part_id"], row["mill.bore"], row["join.gap"]) for row in table]
    assert found == [
        ("mill.bore", "P1", 42.1, None),
        ("eol.result", "P1", 42.0, 0.4),
        ("eol.result", "P2", None, 0.2),
    ]


def test_two_components_from_one_station_both_count():
    table = visits(
        visit("G1", "hob", 0, pitch=1),
        visit("G2", "hob", 1, pitch=2),
        visit("B", "eol", 9, {"result": "OK"}, parents=["G1", "G2"]),
    )
    row = matrix(table, "eol.result")["B"]
    assert (row["hob.pitch"], row["hob.pitch#2"], row["hob.rework_count"]) == (1, 2, 0)


def test_long_rows_with_times_of_their_own_form_visits():
    rows = [
        ("press", 0, "force", "10,5"),
        ("press", 2, "tool", "T1"),
        ("press", 2, "tool", "T1"),
        ("press", 30, "force", "11,5"),
        ("eol", 300, "result", "OK"),
        ("press", 900, "repair", "yes"),
    ]
    station, seconds, name, value = zip(*rows, strict=True)
    time = [START + timedelta(seconds=each) for each in seconds]
    table = pa.table(
        {"Part ID": ["P"] * 6, "station": station, "time": time, "name": name, "value": value}
    )
    row = matrix(table, "eol.result")["P"]
    assert (row["press.force"], row["press.tool"], row["press.rework_count"]) == (11.5, "T1", 1)
    assert "press.repair" not in row


@rca.extractor
def milling(graph):
    machines = [each["machine"] for each in graph.nodes.values() if each["station"] == "mill"]
    return {"mill.first_machine": machines[0], "visits": len(graph)}


def test_an_extractor_runs_on_one_graph_and_its_errors_do_not_end_a_run():
    assert milling(next(rca.part_graphs(PUMP, ["P1"]))) == {"mill.first_machine": "M1", "visits": 9}
    first, second = rca.extract_features(PUMP, [milling], built_in=False).to_pylist()
    assert (first["numbers"], first["labels"]) == ([("visits", 9)], [("mill.first_machine", "M1")])
    assert second["errors"] == [("milling", "IndexError: list index out of range (part P2)")]


def test_an_extractor_that_names_what_it_reads_gets_only_that():
    first_visit = rca.extractor(reads=["bore"])(
        lambda graph: graph.nodes["P1", "mill", 1]["numbers"]
    )
    row = matrix(PUMP, "eol.result", extractors=[first_visit])["P1"]
    assert (row["bore"], row["mill.depth"], "depth" in row) == (42.1, 5, False)


def test_an_extractor_sees_nothing_after_the_test():
    assert matrix(PUMP, "eol.result", extractors=[milling])["P1"]["visits"] == 6


def test_a_feature_that_only_an_extractor_knows_is_found():
    columns = wide_columns()
    gap = columns["oven.zone_0"] - columns["oven.zone_1"]
    failed = np.random.default_rng(0).random(2000) < 0.02 + 0.5 * (np.abs(gap) < 0.5)
    columns["eol.result"] = np.where(failed, "NOK", "OK")

    @rca.extractor
    def evenness(graph):
        if graph.graph["part_id"].endswith("99"):
            raise ValueError("no")
        zones = graph.nodes[graph.graph["part_id"], "oven", 1]["numbers"]
        return {"oven.gap": abs(zones["zone_0"] - zones["zone_1"])}

    findings = rca.analyze(as_visits(columns), "eol.result", extractors=[evenness])
    assert (findings.ranked[0].feature, findings.ranked[0].station) == ("oven.gap", "oven")
    assert findings.extractor_errors == {"evenness": (20, "ValueError: no (part P99)")}


def test_the_example_extractors_work():
    extractors = load_extractors(ROOT / "examples" / "rca_extractors.py")
    row = matrix(PUMP, "eol.result", extractors=extractors)["P1"]
    assert (row["minutes_in_process"], row["changed_machine"]) == (29, "True")


def test_a_matrix_can_be_analysed_as_it_is():
    table = rca.feature_matrix(as_visits(wide_columns()), "eol.result")
    (finding,) = rca.analyze(table, "eol.result").reported
    assert finding.rule.startswith("press.force is above")
    assert "may follow" not in finding.rule


def test_two_spellings_of_a_station_are_refused():
    table = visits(visit("A", "eol", 0, {"result": "OK"}), visit("B", "EOL", 1, {"result": "OK"}))
    with pytest.raises(InputError, match="spelled 'EOL' and 'eol'"):
        rca.feature_matrix(table, "eol.result")


def test_a_wide_table_has_no_graphs():
    with pytest.raises(InputError, match="needs the visits shape"):
        next(rca.part_graphs(pa.table(wide_columns())))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=10))
def test_any_links_give_a_dag_and_the_features_of_every_ancestor(links):
    """Loops and parts that go into themselves are errors in the data that must do no harm."""
    rows = [
        visit(f"P{n}", f"s{n}", 0, parents=[f"P{b}" for a, b in links if a == n], x=n)
        for n in range(6)
    ]
    table = visits(*rows, visit("P0", "eol", 1, {"result": "OK"}))
    expected = {0} | nx.descendants(nx.DiGraph([(0, 0), *links]), 0)
    (graph,) = rca.part_graphs(table, ["P0"])
    row = matrix(table, "eol.result")["P0"]

    assert nx.is_directed_acyclic_graph(graph)
    assert {part_id for part_id, *_ in graph} == {f"P{n}" for n in expected}
    assert {value for name, value in row.items() if name.endswith(".x")} == expected


def test_values_used_as_names_are_refused_though_each_batch_has_few():
    pieces = [
        pa.array([{f"P{batch}-{n}": 1.0} for n in range(3000)], maps.NUMBERS) for batch in range(7)
    ]
    with pytest.raises(InputError, match="Names must repeat"):
        maps.numbers(pieces)


def test_a_table_that_is_sorted_a_piece_at_a_time_gives_the_same_matrix(monkeypatch):
    expected = matrix(PUMP, "eol.result")
    monkeypatch.setattr("millpond.rca.data.visits._SORTED_BYTES", PUMP.nbytes // 4)
    assert matrix(PUMP, "eol.result") == expected
