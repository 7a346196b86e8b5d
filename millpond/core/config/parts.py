"""`[parts]` and `[[contextualisers]]`: track and trace."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from millpond.core.config.base import Asset, Section


def _regular_expression(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_regular_expression)]
StationName = Annotated[str, Field(pattern=r"^[^.]+$")]


def is_storage(asset: str) -> bool:
    """Tell whether parts at this asset are seen for the first time, and so have no parents."""
    return asset.rpartition("/")[2].lower() == "storage"


class PartsConfig(Section):
    """How messages are matched to parts, and assets to stations."""

    match_seconds: float = Field(300, ge=0, le=31 * 86_400)
    """Where a label is reused, how far in time a message may be from its part."""
    serial_labels: Pattern | None = None
    """A regular expression for labels that are never reused."""
    stations: dict[StationName, list[Asset]] = Field(default_factory=dict)
    """Parallel machines by station. By default a station is an asset's last segment."""

    @field_validator("stations")
    @classmethod
    def _one_station_each(cls, stations: dict[str, list[str]]) -> dict[str, list[str]]:
        assets = [asset for listed in stations.values() for asset in listed]
        if twice := [asset for asset in assets if assets.count(asset) > 1]:
            raise ValueError(f"{twice[0]} is listed twice. An asset belongs to one station")
        return stations


class Step(Section):
    """One raw value that a container waits for."""

    tag: str
    """The signal."""
    role: Literal["parent", "child", "value"] = "value"
    """`parent` makes a link, `child` reads the new part's label, and `value` makes a tag."""
    asset: Asset | None = None
    """Where the signal comes from, if not the rule's asset."""
    name: str | None = None
    """The tag's name, if not the signal's."""
    match: Pattern | None = None
    """A regular expression that the whole value must match."""

    @property
    def title(self) -> str:
        return self.name or (self.tag if self.role == "value" else f"{self.role} {self.tag}")


class Contextualiser(Section):
    """The rule that makes parts of one station's raw values."""

    asset: Asset
    """The station's machine. One rule for each."""
    product: str | None = None
    """The product of the parts that it makes."""
    steps: list[Step] = Field(min_length=1, max_length=200)
    """The values to wait for, in order. One is the `child`."""

    @model_validator(mode="after")
    def _makes_a_part(self) -> Self:
        if is_storage(self.asset):
            raise ValueError("storage has no parents, so it takes no rule. Name a station")
        if sum(step.role == "child" for step in self.steps) != 1:
            raise ValueError('give exactly one step role = "child": it reads the new label')
        first, *later = ((step.asset or self.asset, step.tag, step.match) for step in self.steps)
        if any(step[:2] == first[:2] and first[2] in (None, step[2]) for step in later):
            raise ValueError(
                "a later step reads the same tag as the first. Give the first a `match` that "
                "only its own values pass"
            )
        names = [step.title for step in self.steps if step.role == "value"]
        if len(set(names)) < len(names):
            raise ValueError("two steps would make the same tag. Give each its own `name`")
        return self


class PartSections(Section):
    """The sections on track and trace."""

    parts: PartsConfig = PartsConfig()
    contextualisers: list[Contextualiser] = Field(default_factory=list)

    @field_validator("contextualisers")
    @classmethod
    def _one_rule_each(cls, rules: list[Contextualiser]) -> list[Contextualiser]:
        if len({rule.asset for rule in rules}) < len(rules):
            raise ValueError("two rules have the same asset. A station takes one")
        return rules
