"""The features of one target, prepared once, and what is known given the causes found so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from millpond.rca.columns import Column, Floats, Mask
from millpond.rca.stats import lots, pairs, slow
from millpond.rca.stats.background import (
    Background,
    Blocks,
    Clustering,
    Response,
    block_length,
    fit,
    log_p,
)
from millpond.rca.stats.bins import ABSENT, MISSING, TREND, Binned, bin_columns
from millpond.rca.stats.rules import Condition, Rule, sharpen
from millpond.rca.stats.scan import Scan, scan

type Verdict = Literal["supported", "coincides", "lead"]

DERIVED_HANDICAP = float(np.log(4))  # What the plant recorded wins a tie with what we derive.
MOST_CLUSTERINGS = 3
_KEPT = 6


@dataclass(frozen=True)
class Suspect:
    """A rule and the evidence for it. `log_p` allows for the shapes tried on its feature."""

    rule: Rule
    verdict: Verdict
    log_p: float
    twins: tuple[str, ...] = ()
    note: str = ""


class Study:
    """Candidates and the result, for parts in order of time.

    `screened` counts the features that were tried before these were picked, and `order` gives
    each station's place on the line.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        response: Response,
        screened: int = 0,
        order: Mapping[str, int] | None = None,
    ) -> None:
        self.response = response
        self.parts = len(response.y)
        self.order = order or {}
        self.columns = {column.name: column for column in columns}
        self.tests = max(screened, len(columns), 1)
        self.lots = {c.name: found for c in columns if (found := lots.as_lots(c))}
        plain = [c for c in columns if c.name not in self.lots or self.lots[c.name].also_a_number]
        self.binned: Binned = bin_columns(plain, self.parts)
        self.names = [column.name for column in plain]
        self.index = {name: feature for feature, name in enumerate(self.names)}
        self.handicap = DERIVED_HANDICAP * np.array([column.derived for column in plain])
        self._within: dict[int, Floats] = {}
        self._correlations: dict[Rule, Floats] = {}
        self._given: dict[tuple[Rule, ...], Given] = {}
        self.start = self.given(())

    @cached_property
    def profiles(self) -> slow.Profiles:
        """The shapes that change slowly."""
        return slow.profiles(self.binned, self.response.period)

    @cached_property
    def sides(self) -> pairs.Sides:
        """The splits that pairs are made of."""
        return pairs.sides(self.binned, self.response)

    def given(self, rules: Sequence[Rule]) -> "Given":
        """Return what is known once these rules are allowed for. The last few are kept."""
        key = tuple(rules)
        found = self._given.pop(key, None) or Given(self, key, self._given.get(key[:-1]))
        self._given = {**dict(list(self._given.items())[-_KEPT:]), key: found}
        return found

    def within(self, length: int) -> Floats:
        """Return the share of each feature's variance within blocks of this length."""
        if length not in self._within:
            self._within[length] = self.binned.within_share(Blocks.of(self.parts, length))
        return self._within[length]

    def is_slow(self, name: str) -> bool:
        """Whether a feature changes mainly from period to period."""
        if name not in self.index:
            return self.lots[name].in_runs
        return bool(self.within(self.response.period)[self.index[name]] < 0.5)

    def inside(self, rule: Rule) -> Mask:
        """Return the parts inside a rule."""
        return rule.holds(self.columns)

    def terms(self, rule: Rule) -> list[Floats]:
        """Return a design that is flexible enough to leave nothing of the rule's effect."""
        inside = self.inside(rule).astype(np.float64)
        terms = [inside]
        for condition in rule.conditions:
            column = self.columns[condition.feature]
            if len(rule.conditions) > 1:
                terms.append(condition.holds(column).astype(np.float64))
            if not (condition.levels or condition.missing):
                score = self.binned.score(self.index[column.name])
                is_window = np.isfinite(condition.high - condition.low)
                terms += [score, score * inside] + [score**2 / 2] * bool(is_window)
            elif len(condition.levels) > 1:
                singles = (Condition(column.name, levels=(each,)) for each in condition.levels[1:])
                terms += [single.holds(column) * inside for single in singles]
        return terms

    def signal(self, rule: Rule) -> Floats:
        """Return the rule as one number a part: a measurement's score, or else being inside."""
        first, *others = rule.conditions
        if others or first.levels or first.missing:
            return self.inside(rule).astype(np.float64)
        return self.binned.score(self.index[first.feature]) * (-1 if np.isinf(first.low) else 1)

    def correlations(self, rule: Rule) -> Floats:
        """Return how well each feature's bins predict the rule's signal, from 0 to 1."""
        if rule not in self._correlations:
            signal = self.signal(rule)
            sums = self.binned.histograms(signal - signal.mean())
            explained = (sums**2 / np.maximum(self.binned.counts, 1)).sum(axis=1)
            share = explained / (signal.var() * self.parts + 1e-12) - MISSING / self.parts
            self._correlations[rule] = np.sqrt(np.clip(share, 0, 1))
        return self._correlations[rule]

    def comes_before(self, name: str, rule: Rule) -> bool:
        """Whether a feature is upstream of a rule. With no stations, the columns' order says."""
        if self.order:
            return any(self.place(name) < self.place(other) for other in rule.features)
        names = list(self.columns)
        return any(names.index(name) < names.index(other) for other in rule.features)

    def place(self, name: str) -> float:
        """Return the place on the line of a feature's station, or NaN if it has none."""
        return self.order.get(self.columns[name].station, np.nan)


class Given:
    """The backgrounds once these rules are allowed for. Each is worked out when first needed."""

    def __init__(self, study: Study, rules: Sequence[Rule], simpler: "Given | None") -> None:
        self.study, self.rules, self.simpler = study, tuple(rules), simpler
        self.terms = [term for rule in rules for term in study.terms(rule)]
        self.used = {name for rule in rules for name in rule.features}

    @cached_property
    def whole(self) -> Background:
        """The background with no allowance for time."""
        start = self.simpler.whole if self.simpler else None
        return fit(self.study.response, self.terms, self.study.parts, start)

    @cached_property
    def length(self) -> int:
        """The length of the blocks that parts are compared within."""
        return block_length(self.whole)

    @cached_property
    def local(self) -> Background:
        """The background within blocks."""
        return fit(self.study.response, self.terms, self.length, self.whole)

    @cached_property
    def broad(self) -> Background:
        """The background within long blocks, which bend a threshold less than short ones."""
        length = max(self.length, self.study.parts // 24)
        return fit(self.study.response, self.terms, length, self.whole)

    @cached_property
    def clusterings(self) -> list[Clustering]:
        """The lots that failures cluster by most, beyond what the blocks allow for."""
        found = (lots.clustering(each, self.local) for each in self.study.lots.values())
        return sorted(filter(None, found), key=lambda each: -each.variance)[:MOST_CLUSTERINGS]

    @cached_property
    def worst_lots(self) -> dict[str, lots.Outliers]:
        """The worst lots of each column of lots that is no cause yet."""
        unused = (item for item in self.study.lots.items() if item[0] not in self.used)
        return {name: lots.outliers(each, self.whole) for name, each in unused}

    @cached_property
    def scan(self) -> Scan:
        """The screen within blocks."""
        study = self.study
        return scan(study.binned, self.local, study.within(self.length), self.clusterings)

    @cached_property
    def open(self) -> Mask:
        """Which features are neither a cause already nor all but a copy of one."""
        free = np.array([name not in self.used for name in self.study.names], dtype=np.bool_)
        for rule in self.rules:
            free &= self.study.correlations(rule) < 0.95
        return free

    def confirm(self, feature: int) -> float:
        """Return the log p-value of a feature's best shape within blocks, by the exact test."""
        binned, best = self.study.binned, int(self.scan.shape[feature])
        shapes = {best}
        if (
            best != ABSENT
            and binned.log_priors[feature, TREND] > -5
            and self.scan.log_p[feature] < -7
        ):
            shapes.add(TREND)
        return min(
            float(
                log_p(self.test(binned.shape(feature, shape))) - binned.log_priors[feature, shape]
            )
            for shape in shapes
        )

    def test(self, suspect: Floats, beside: Sequence[Floats] = ()) -> float:
        """Return the z score of a suspect within blocks, allowing for lots and further terms."""
        background = self.local
        if beside:
            background = fit(self.study.response, [*self.terms, *beside], self.length, background)
        return background.test(suspect, self.clusterings)

    def background_for(self, *names: str) -> Background:
        """Return the background that shows these features' effect best."""
        return self.whole if any(map(self.study.is_slow, names)) else self.broad

    def sharpen(self, name: str, among: Mask | None = None) -> Condition:
        """Return the condition on a feature that best marks out worse results."""
        return sharpen(self.study.columns[name], self.background_for(name), among)

    def gain(self, terms: Sequence[Floats], *, local: bool = True) -> float:
        """Return the deviance that further terms would explain."""
        base = self.local if local else self.whole
        length = self.length if local else self.study.parts
        return (
            base.deviance - fit(self.study.response, [*self.terms, *terms], length, base).deviance
        )
