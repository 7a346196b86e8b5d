"""A small vocabulary of what is measured in a die-casting cell, and its export as JSON-LD."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from millpond.core.errors import InputError, suggest

SCHEME = "urn:millpond:die-casting"

# Each quantity's standard unit, and its name among QUDT's quantity kinds.
QUANTITIES = {
    "temperature": ("°C", "Temperature"),
    "pressure": ("bar", "Pressure"),
    "velocity": ("m/s", "Velocity"),
    "length": ("mm", "Length"),
    "time": ("s", "Time"),
    "force": ("kN", "Force"),
    "mass": ("kg", "Mass"),
    "volume": ("l", "Volume"),
    "volume flow": ("l/min", "VolumeFlowRate"),
    "power": ("kW", "Power"),
    "current": ("A", "ElectricCurrent"),
    "voltage": ("V", "Voltage"),
}


class Concept(NamedTuple):
    name: str
    subsystem: str
    quantity: str | None
    definition: str

    @property
    def uri(self) -> str:
        return f"{SCHEME}:{self.name}"


_BY_SUBSYSTEM: dict[str, list[tuple[str, str | None, str]]] = {
    "machine": [
        ("cycle_counter", None, "The machine's running number of the cycle"),
        ("cycle_time", "time", "Time from the start of one cycle to the start of the next"),
        ("locking_force", "force", "Force that holds the die's halves together"),
        ("hydraulic_oil_temperature", "temperature", "Temperature of the hydraulic oil"),
        ("electric_power", "power", "Electric power that the machine draws"),
    ],
    "shot end": [
        ("plunger_position", "length", "The plunger's distance from its rest position"),
        ("plunger_velocity", "velocity", "The plunger's velocity along the shot sleeve"),
        ("metal_pressure", "pressure", "Pressure on the melt in front of the plunger"),
        ("counter_pressure", "pressure", "Pressure on the shot cylinder's rod side"),
        ("accumulator_pressure", "pressure", "Pressure in the accumulator that drives the shot"),
        ("biscuit_thickness", "length", "Thickness of the metal left in the sleeve after the shot"),
        ("shot_sleeve_temperature", "temperature", "Temperature of the shot sleeve"),
    ],
    "die": [
        ("die_id", None, "The name of the die in the machine"),
        ("die_temperature", "temperature", "Temperature of the die's steel near the cavity"),
        ("cavity_pressure", "pressure", "Pressure of the metal inside the cavity"),
        ("vacuum_pressure", "pressure", "Absolute gas pressure in the evacuated cavity"),
        ("ejector_force", "force", "Force that pushes the casting out of the die"),
    ],
    "furnace": [
        ("melt_temperature", "temperature", "Temperature of the melt in the dosing furnace"),
        ("melt_level", "length", "Height of the melt in the dosing furnace"),
        ("dosed_mass", "mass", "Mass of melt poured into the sleeve for one shot"),
    ],
    "tempering": [
        ("coolant_flow", "volume flow", "Flow through one of the die's tempering circuits"),
        (
            "coolant_supply_temperature",
            "temperature",
            "Temperature of the coolant entering the die",
        ),
        ("coolant_return_temperature", "temperature", "Temperature of the coolant leaving the die"),
    ],
    "sprayer": [
        ("spray_flow", "volume flow", "Flow of diluted release agent onto the open die"),
        ("spray_volume", "volume", "Diluted release agent sprayed in one cycle"),
        ("spray_air_pressure", "pressure", "Pressure of the air that atomises the release agent"),
    ],
}
CONCEPTS = {
    name: Concept(name, subsystem, quantity, definition)
    for subsystem, concepts in _BY_SUBSYSTEM.items()
    for name, quantity, definition in concepts
}
BY_URI = {concept.uri: concept for concept in CONCEPTS.values()}
_BY_LETTERS = {name.replace("_", ""): concept for name, concept in CONCEPTS.items()}


def concept_uri(given: str) -> str:
    """Return the URI of one of our concepts. Another vocabulary's URI stands as it is."""
    name = given.removeprefix(f"{SCHEME}:")
    if ":" in name:
        return given
    if concept := _BY_LETTERS.get(_letters(name)):
        return concept.uri
    raise InputError(
        f"The vocabulary has no concept '{name}'. {suggest(name, CONCEPTS)} "
        "For a concept of your own, give its full URI."
    )


def named_by(tag: str) -> Concept | None:
    """Return the concept that a tag such as `Furnace/MeltTemperature` is named after."""
    return _BY_LETTERS.get(_letters(re.split(r"[/.]", tag)[-1]))


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def as_json_ld(signals: Iterable[Mapping[str, Any]] = ()) -> dict[str, Any]:
    """Return the vocabulary as a SKOS scheme, with any rows of silver.signals as SOSA sensors."""
    concepts = [
        {
            "@id": concept.uri,
            "@type": "skos:Concept",
            "skos:inScheme": {"@id": SCHEME},
            "skos:prefLabel": concept.name.replace("_", " "),
            "skos:definition": concept.definition,
            "millpond:subsystem": concept.subsystem,
            **_measured(concept.quantity),
        }
        for concept in CONCEPTS.values()
    ]
    sensors = [
        {
            "@id": f"urn:millpond:signal:{quote(signal['asset'])}:{quote(signal['tag'])}",
            "@type": "sosa:Sensor",
            "sosa:isHostedBy": {"@id": f"urn:millpond:asset:{quote(signal['asset'])}"},
            **({"sosa:observes": {"@id": signal["concept"]}} if signal["concept"] else {}),
            **{f"millpond:{key}": signal[key] for key in _STATED if signal[key] is not None},
        }
        for signal in signals
    ]
    scheme = {"@id": SCHEME, "@type": "skos:ConceptScheme", "skos:prefLabel": "Die casting"}
    return {"@context": _CONTEXT, "@graph": [scheme, *concepts, *sensors]}


def _measured(quantity: str | None) -> dict[str, Any]:
    if quantity is None:
        return {}
    unit, kind = QUANTITIES[quantity]
    return {"qudt:hasQuantityKind": {"@id": f"quantitykind:{kind}"}, "millpond:unit": unit}


_STATED = ("tag", "subsystem", "quantity", "unit", "lower_limit", "upper_limit", "description")
_CONTEXT = {
    "skos": "http://www.w3.org/2004/02/skos/core#",
    "sosa": "http://www.w3.org/ns/sosa/",
    "qudt": "http://qudt.org/schema/qudt/",
    "quantitykind": "http://qudt.org/vocab/quantitykind/",
    "millpond": "urn:millpond:property:",
}
