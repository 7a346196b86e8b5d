"""Features of your own: millpond rca SOURCE --target NAME --extractors rca_extractors.py"""

import networkx as nx

from millpond import rca


@rca.extractor
def time_in_process(graph: nx.DiGraph) -> dict[str, float]:
    """The time from the part's own first visit to its last."""
    part_id = graph.graph["part_id"]
    times = [visit["time"] for visit in graph.nodes.values() if visit["part_id"] == part_id]
    return {"minutes_in_process": (max(times) - min(times)).total_seconds() / 60}


@rca.extractor
def rework_on_another_machine(graph: nx.DiGraph) -> dict[str, bool]:
    """Whether a step was repeated at once, and on a different machine."""
    steps = ((graph.nodes[before], graph.nodes[after]) for before, after in graph.edges)
    changed = any(a["station"] == b["station"] and a["machine"] != b["machine"] for a, b in steps)
    return {"changed_machine": changed}
