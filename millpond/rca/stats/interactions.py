"""Rules of two features: a cause that acts only under a second condition, and pure pairs."""

import numpy as np

from millpond.rca.columns import Column, Floats, Mask
from millpond.rca.stats import pairs
from millpond.rca.stats.background import log_p
from millpond.rca.stats.rules import Condition, Rule, round_between, sharpen
from millpond.rca.stats.scan import scan
from millpond.rca.stats.study import Given, Study, Suspect

CLEARLY_BETTER = 10.0  # deviance by which an unusual explanation must beat a plain one
PAIR_ALPHA = 0.005
MODIFIER_ALPHA = 0.005  # A wrong one blurs a true finding but raises no false alarm.


def with_modifier(given: Given, rule: Rule) -> Rule:
    """Narrow a rule to the parts that also meet a second condition, if only those are worse."""
    study = given.study
    inside = study.inside(rule)
    allowed = study.given([*given.rules, rule])
    found = scan(study.binned, allowed.local, rows=np.flatnonzero(inside))
    screened = np.where(allowed.open, found.log_p + study.handicap, np.inf)
    feature, bar = int(screened.argmin()), np.log(MODIFIER_ALPHA / study.tests)
    if screened[feature] > bar:
        return rule
    shape = study.binned.shape(feature, found.shape[feature])
    z = allowed.test((shape - shape[inside].mean()) * inside)
    if log_p(z) - study.binned.log_priors[feature, found.shape[feature]] > bar:
        return rule

    joint = _best_joint(given, rule.conditions[0], allowed.sharpen(study.names[feature], inside))
    if study.is_slow(study.names[feature]) and _is_only_time(given, inside, study.inside(joint)):
        return rule
    # Two separate causes also fail most where both hold, so their sum must fit clearly worse.
    apart = [*study.terms(rule), *study.terms(Rule((allowed.sharpen(study.names[feature]),)))]
    together = study.inside(joint).astype(np.float64)
    additive = given.gain(apart)
    # With very many parts, any slight misfit is significant, so the gain must also be large.
    clearly = additive + max(CLEARLY_BETTER, additive / 5)
    if given.gain([together]) < additive - 6 and given.gain(study.terms(joint)) < clearly:
        return rule
    return joint if given.test(together, apart) > 2.5 else rule


def best_pair(given: Given) -> Suspect | None:
    """Return the strongest pair whose product matters beyond each of the two alone."""
    study, sides = given.study, given.study.sides
    free = np.flatnonzero(given.open[sides.feature])
    cases = len(pairs.cases_and_controls(study.response)[0])
    tried = max(len(sides.feature), study.tests) ** 2 / 2
    bar = np.log(PAIR_ALPHA / tried)
    for z, *rows in pairs.strongest(sides.sketch[free], sides.feature[free], cases, 4):
        if log_p(z) > 0.55 * bar:
            break
        features, tables = sides.feature[free[rows]], sides.tables[free[rows]]
        halves = [
            table.take(study.binned.codes[feature]).astype(np.float64)
            for feature, table in zip(features, tables, strict=True)
        ]
        forms = [halves]
        if not study.binned.steps[features].any():
            forms.append([study.binned.score(feature) for feature in features])
        evidence = min(float(log_p(given.test(form[0] * form[1], form))) for form in forms)
        if evidence + np.log(len(forms)) < bar:
            first, second = (
                _side(study, feature, half) for feature, half in zip(features, halves, strict=True)
            )
            return Suspect(_best_joint(given, first, second), "supported", evidence)
    return None


def _is_only_time(given: Given, inside: Mask, narrowed: Mask) -> bool:
    """Whether a stretch of time narrows a rule as well as a slow feature does.

    When a machine goes bad, any sensor that drifts seems to be the condition for it.
    """
    clock = Column("", "", np.arange(len(inside), dtype=np.float64))
    stretch = sharpen(clock, given.whole, inside).holds(clock) & inside
    by_time, by_feature = (
        given.gain([each.astype(np.float64)], local=False) for each in (stretch, narrowed)
    )
    return by_time > by_feature - CLEARLY_BETTER


def _side(study: Study, feature: int, half: Floats) -> Condition:
    column = study.binned.columns[feature]
    upper, lower = column.values[half > 0], column.values[half < 0]
    if column.is_assignment and upper.min() == upper.max():
        return Condition(column.name, levels=(column.spell(upper[0]),))
    return Condition(column.name, low=round_between(lower.max(), upper.min()))


def _best_joint(given: Given, first: Condition, second: Condition) -> Rule:
    """Return the best of the ways to join two conditions, with each threshold sharpened."""
    study = given.study
    background = given.background_for(first.feature, second.feature)

    def excess(rule: Rule) -> float:
        inside = study.inside(rule)
        weight = background.weight[inside].sum()
        spread = weight * (1 - weight / background.weight.sum())
        return float(background.residual[inside].sum() / np.sqrt(spread + 1e-9))

    seconds = (second, second.opposite())
    both = max((Rule((a, b)) for a in (first, first.opposite()) for b in seconds), key=excess)
    first, second = both.conditions
    first = given.sharpen(first.feature, second.holds(study.columns[second.feature]))
    second = given.sharpen(second.feature, first.holds(study.columns[first.feature]))
    options = [Rule((first, second)), Rule((first, second.opposite()), exclusive=True)]
    options += [Rule((both.conditions[0], each), exclusive=True) for each in seconds]

    def gain(rule: Rule) -> float:
        gained = given.gain(
            [study.inside(rule).astype(np.float64)], local=background is not given.whole
        )
        return gained - CLEARLY_BETTER * rule.exclusive

    best = max((rule for rule in options if excess(rule) > 0), key=gain, default=both)
    in_order = sorted(best.conditions, key=lambda each: list(study.columns).index(each.feature))
    return Rule(tuple(in_order), best.exclusive)
