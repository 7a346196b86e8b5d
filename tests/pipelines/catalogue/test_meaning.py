import pytest

from millpond.core.config.cycles import CycleSections
from millpond.core.errors import InputError
from millpond.pipelines.catalogue.meaning import describe, with_units
from millpond.pipelines.catalogue.units import conversion
from millpond.pipelines.catalogue.vocabulary import CONCEPTS, as_json_ld


def row(tag, facts, *rules):
    described = describe("acme/aachen/hpdc1", tag, facts, CycleSections(signals=rules))
    return with_units([described]).to_pylist()[0]


@pytest.mark.parametrize(
    ("value", "unit", "target", "expected"),
    [
        (212, "°F", "°C", 100),
        (100, "deg C", "K", 373.15),
        (100, "C", "°F", 212),
        (1, "MPa", "bar", 10),
        (14.503774, "PSI", "BAR", 1),
        (6, "m³/h", "l/min", 100),
        (6, "m3/h", "L/min", 100),
        (1500, "[mm/s]", "m/s", 1.5),
        (2000, "Nm", "kJ", 2),
        (1e6, "nm", "mm", 1),
        (1, "N/mm^2", "bar", 10),
        (60, "1/min", "Hz", 1),
    ],
)
def test_units_convert_as_controllers_spell_them(value, unit, target, expected):
    scale, shift = conversion(unit, target)
    assert value * scale + shift == pytest.approx(expected)


@pytest.mark.parametrize("unit", ["kg", "Stück", "", "(", "m**9**9**9", "9**99999999", "bar/"])
def test_what_is_no_pressure_does_not_convert_to_one(unit):
    assert conversion(unit, "bar") is None


def test_a_tag_named_after_a_concept_gets_its_meaning():
    found = row("Furnace/MeltTemperature", {"unit": [5, "K"]})
    assert found["concept"] == "urn:millpond:die-casting:melt_temperature"
    assert found["hierarchy"] == ["acme", "aachen", "hpdc1"]
    assert (found["subsystem"], found["quantity"]) == ("furnace", "temperature")
    assert (found["standard_unit"], found["scale"], found["shift"]) == ("°C", 1, -273.15)


def test_config_outranks_the_server_and_a_later_section_an_earlier():
    published = {"published": [5, "psi", 0.0, 3000.0, "Analog input 3"]}
    rules = (
        {"tag": "AI[?]", "upper_limit": 1},
        {"tag": "AI[3]", "asset": "acme/*", "upper_limit": 2},
    )
    found = row("AI[3]", published, *rules, {"tag": "*", "asset": "other/*", "unit": "kg"})
    assert (found["unit"], found["lower_limit"], found["upper_limit"]) == ("psi", 0, 2)
    assert (found["quantity"], found["concept"]) == ("pressure", None)
    assert found["description"] == "Analog input 3"


def test_a_concept_is_one_of_ours_or_a_full_uri():
    uri = "https://example.org/terms#gate_speed"
    assert row("melt_level", {}, {"tag": "*", "concept": uri})["concept"] == uri
    with pytest.raises(InputError, match="Did you mean 'melt_temperature'"):
        row("x", {}, {"tag": "x", "concept": "melt_temp"})


def test_json_ld_declares_every_prefix_and_links_signals_to_concepts():
    document = as_json_ld([row("Die 1/die temperature", {"unit": [5, "°C"]})])
    nodes = {node["@id"]: node for node in document["@graph"]}
    assert len(nodes) == len(CONCEPTS) + 2
    prefixes = {key.partition(":")[0] for node in nodes.values() for key in node if key[0] != "@"}
    assert prefixes <= document["@context"].keys()
    sensor = nodes["urn:millpond:signal:acme/aachen/hpdc1:Die%201/die%20temperature"]
    concept = nodes[sensor["sosa:observes"]["@id"]]
    assert concept["qudt:hasQuantityKind"] == {"@id": "quantitykind:Temperature"}
