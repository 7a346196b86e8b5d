"""The sections on production cycles and the signal catalogue."""

from collections import Counter
from fnmatch import fnmatchcase
from typing import Any, Literal, Self

from pydantic import AwareDatetime, Field, field_validator, model_validator

from millpond.core.config.base import Asset, Name, Section


def matches(name: str, pattern: str) -> bool:
    """Match with `*` and `?`. Brackets stand for themselves, as they are common in tags."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


class Condition(Section):
    """A tag having a value. Written as just the tag, it holds while the tag is true or not 0."""

    tag: Name
    """The signal."""
    value: float | str | None = None
    """What it must equal."""

    @model_validator(mode="before")
    @classmethod
    def _bare_tag(cls, given: Any) -> Any:
        return {"tag": given} if isinstance(given, str) else given


class ShotConfig(Section):
    """The tags of the shot curve: arrays sent once a cycle, or values sampled during `phase`."""

    path: Name
    """The plunger's position."""
    velocity: Name
    """Its velocity."""
    pressure: Name
    """The pressure."""
    counter_pressure: Name | None = None
    """The counter pressure, if it has a tag."""
    time: Name | None = None
    """An array with the other arrays' times."""
    time_unit: Literal["s", "ms", "us"] | None = None
    """The unit of `time`."""
    step_seconds: float | None = Field(None, gt=0)
    """In the place of `time`: the arrays' fixed step."""
    phase: str | None = None
    """In the place of arrays: the phase whose single values make the curve."""

    @model_validator(mode="after")
    def _has_one_clock(self) -> Self:
        if [self.time, self.step_seconds, self.phase].count(None) != 2:
            raise ValueError(
                "give one of `time` (an array tag), `step_seconds` (arrays at a fixed step) and "
                "`phase` (single values, sampled during that phase)"
            )
        if (self.time is None) != (self.time_unit is None):
            raise ValueError('`time` and `time_unit` ("s", "ms" or "us") go together')
        return self

    @property
    def tags(self) -> list[str]:
        named = (self.path, self.velocity, self.pressure, self.counter_pressure, self.time)
        return [tag for tag in named if tag]


class Clocked(Section):
    """Something with a clock of its own."""

    offset_seconds: float = Field(default=0, ge=-86_400, le=86_400)
    """Added to its times to get the machine's. A day covers a clock set in the wrong zone."""

    @property
    def offset_us(self) -> int:
        return round(self.offset_seconds * 1e6)


class SourceConfig(Clocked):
    """Another server, whose signals join a machine's cycles as `<name>/<tag>`."""

    asset: Asset
    """The other server's asset."""
    name: str = ""
    """By default the asset's last segment."""

    @property
    def prefix(self) -> str:
        return f"{self.name or self.asset.rpartition('/')[2]}/"


class CyclePartsConfig(Clocked):
    """Where a machine's parts are announced, and the tag, if any, that holds their label."""

    asset: Asset | None = None
    """Where its `uniqueProduct` messages are sent, if not to the machine's asset."""
    label: Name | None = None
    """A tag that is given the part's label during the cycle."""


class CycleConfig(Section):
    """How to cut one machine's readings into cycles."""

    asset: Asset
    """The machine. One rule for each."""
    counter: Name | None = None
    """A tag that changes as a cycle begins: a number or a label."""
    trigger: Condition | None = None
    """In the place of `counter`: a condition that begins to hold as a cycle begins."""
    longest_seconds: float = Field(600, ge=2, le=86_400)
    """The longest that a cycle can last."""
    die: Name | None = None
    """The tag that names the die or tool."""
    phases: dict[str, Condition] = Field(default_factory=dict)
    """A condition for each named phase."""
    shot: ShotConfig | None = None
    """The shot curve."""
    sources: tuple[SourceConfig, ...] = ()
    """Other servers."""
    parts: CyclePartsConfig = CyclePartsConfig()
    """Which part a cycle made."""
    signals: tuple[str, ...] = ("*",)
    """Which numeric tags get features and a row of the grid, with `*` and `?`."""
    grid_points: int = Field(200, ge=2, le=100_000)
    """Steps of the time grid, spread evenly over each cycle."""
    usual_cycles: int = Field(100, ge=10, le=5000)
    """How many cycles make the usual curve."""
    usual_from: AwareDatetime | None = None
    """The usual curve takes cycles from this time on, such as after an overhaul."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.counter is None) == (self.trigger is None):
            raise ValueError("give one of `counter` and `trigger`, to tell when a cycle begins")
        if "cycle" in self.phases:
            raise ValueError("the name `cycle` stands for the whole cycle; rename that phase")
        if self.shot and self.shot.phase and self.shot.phase not in self.phases:
            raise ValueError(f"shot.phase is '{self.shot.phase}', which `phases` doesn't name")
        if len({source.prefix for source in self.sources}) < len(self.sources):
            raise ValueError("two sources have the same name; give each its own `name`")
        if self.marker.startswith(tuple(source.prefix for source in self.sources)):
            raise ValueError(f"'{self.marker}' is a source's tag; the machine's own starts a cycle")
        return self

    @property
    def marker(self) -> str:
        """The tag that tells when a cycle begins."""
        return self.trigger.tag if self.trigger else str(self.counter)

    @property
    def longest_us(self) -> int:
        return round(self.longest_seconds * 1e6)

    @property
    def parts_asset(self) -> str:
        return self.parts.asset or self.asset

    @property
    def structure(self) -> set[str]:
        """The tags that say what the machine is doing, rather than measure it."""
        named = (self.marker, self.die, self.parts.label)
        return {tag for tag in named if tag} | {phase.tag for phase in self.phases.values()}

    @property
    def named_tags(self) -> set[str]:
        return self.structure.union(self.shot.tags if self.shot else ())

    def measures(self, signal: str) -> bool:
        """Say whether a signal gets features and a row of the grid."""
        return signal not in self.structure and any(matches(signal, p) for p in self.signals)


class SignalConfig(Section):
    """What the signals that match `asset` and `tag` mean."""

    asset: str = "*"
    """May hold `*` and `?`."""
    tag: Name
    """May hold `*` and `?`."""
    concept: str | None = None
    """A name from the vocabulary, or the full URI of a concept of your own."""
    subsystem: str | None = None
    """By default the group that it is collected in."""
    quantity: str | None = None
    """By default that of the concept or the unit."""
    unit: str | None = None
    """The unit that the readings are in."""
    lower_limit: float | None = None
    """It only describes the signal, and raises no alert."""
    upper_limit: float | None = None
    """It only describes the signal, and raises no alert."""
    description: str | None = None
    """Free text."""

    @model_validator(mode="after")
    def _limits_are_in_order(self) -> Self:
        lower, upper = self.lower_limit, self.upper_limit
        if lower is not None and upper is not None and lower > upper:
            raise ValueError("lower_limit is above upper_limit")
        return self


class CycleSections(Section):
    """The sections on production cycles and the signal catalogue."""

    cycles: tuple[CycleConfig, ...] = ()
    signals: tuple[SignalConfig, ...] = ()

    @field_validator("cycles")
    @classmethod
    def _one_rule_a_machine(cls, rules: tuple[CycleConfig, ...]) -> tuple[CycleConfig, ...]:
        for asset, count in Counter(rule.asset for rule in rules).items():
            if count > 1:
                raise ValueError(f"{asset} has {count} [[cycles]] sections; keep one")
        return rules
