"""From causes in the order found to a ranked list: twins, chains upstream, and leads.

The strongest predictor is often a symptom. So a machine, tool or lot goes ahead of the
measurement that it shifts. An upstream measurement may only keep company with the cause, so it
is a lead at the top of the list unless it also matters by itself.
"""

from dataclasses import replace

import numpy as np

from millpond.rca.stats.background import log_p
from millpond.rca.stats.rules import Condition, Rule
from millpond.rca.stats.search import (
    has_slow_features,
    lot_suspects,
    search,
    slow_evidence,
    within_threshold,
)
from millpond.rca.stats.study import Given, Study, Suspect

LEADS = 10
NEEDED = 8.0  # deviance that a cause must explain beyond the others, or beyond a twin
MOST_TWINS = 30
MOST_ECHOES = 3  # causes that follow one upstream lead


def rank(study: Study) -> list[Suspect]:
    """Return the causes, best first, and then the best leads."""
    causes, given = search(study)
    causes = [_with_twins(study, cause, causes) for cause in _by_strength(study, causes)]
    upstream = _upstream(given, causes)
    causes += [each for each in upstream if each.verdict != "lead"]
    leads = [each for each in upstream if each.verdict == "lead"]
    if leads:
        echoes = [each for each in causes if _correlation(study, leads[0], each) > 0.3]
        for echo in echoes[MOST_ECHOES:]:
            causes.remove(echo)
            note = f"It follows {leads[0].rule.features[0]}, as stronger findings do."
            leads.append(replace(echo, verdict="lead", note=note))
    causes = _roots_first(study, _with_assignments(study, causes))
    listed = {name for each in causes for name in (*each.rule.features, *each.twins)}
    leads = [each for each in leads if each.rule.features[0] not in listed]
    listed |= {each.rule.features[0] for each in leads}
    leads += _leads(given, listed)
    return causes + [each for each in leads if _is_worse(study, each)][:LEADS]


def symptoms(study: Study) -> list[Suspect]:
    """Return the features that clearly go with the result, each taken by itself, best first."""
    start = study.start
    found = (
        Suspect(Rule((start.sharpen(name),)), "lead", start.confirm(feature))
        for feature, name in enumerate(study.names)
    )
    return sorted((each for each in found if each.log_p < np.log(1e-3)), key=lambda s: s.log_p)


def _is_worse(study: Study, suspect: Suspect) -> bool:
    """With next to no evidence, a rule may hold no parts, or ones that do better."""
    inside, y = study.inside(suspect.rule), study.response.y
    return bool(0 < inside.sum() < len(y) and y[inside].mean() > y.mean())


def _without(study: Study, cause: Suspect, causes: list[Suspect]) -> Given:
    return study.given([each.rule for each in causes if each.rule != cause.rule])


def _by_strength(study: Study, causes: list[Suspect]) -> list[Suspect]:
    """Order causes by what they alone explain, without those that later ones made needless."""
    while len(causes) > 1:
        together = study.given([each.rule for each in causes])
        alone = {
            cause: _without(study, cause, causes).whole.deviance - together.whole.deviance
            for cause in causes
        }
        weakest = min(causes, key=alone.__getitem__)
        if alone[weakest] > NEEDED or (
            _without(study, weakest, causes).gain(study.terms(weakest.rule)) > NEEDED
        ):
            return sorted(causes, key=lambda cause: -alone[cause])
        causes = [each for each in causes if each is not weakest]
    return causes


def _with_twins(study: Study, cause: Suspect, causes: list[Suspect]) -> Suspect:
    """Name the features that could stand in for one of the cause's with no clear loss."""
    twins: dict[str, float] = {}
    taken = {name for each in causes for name in each.rule.features}
    for condition in cause.rule.conditions:
        alike = study.correlations(Rule((condition,)))
        nearest = np.argsort(-alike, kind="stable")[:MOST_TWINS]
        similar = {study.names[each]: alike[each] for each in nearest if alike[each] > 0.75}
        similar |= _lots_alike(study, condition)
        for name in (name for name in similar if name not in taken):
            # What it lacks of the cause would leave about this much deviance unexplained.
            if -2 * cause.log_p * (1 - similar[name] ** 2) > 2 * NEEDED and similar[name] < 0.95:
                continue
            if similar[name] < 0.95:
                given = _without(study, cause, causes)
                stand_in = study.given([*given.rules, Rule((given.sharpen(name),))])
                terms = study.terms(cause.rule)[:2]
                if stand_in.gain(terms, local=not study.is_slow(name)) > NEEDED:
                    continue
            twins[name] = similar[name]
    return replace(cause, twins=tuple(twins))


def _lots_alike(study: Study, condition: Condition) -> dict[str, float]:
    """Columns of lots in which a lot holds nearly the same parts as the condition."""
    inside = study.inside(Rule((condition,)))
    overlaps = {}
    for name, lots in study.lots.items():
        shared, sizes = np.bincount(lots.lot, inside), np.bincount(lots.lot)
        best = np.argsort(-shared)[: max(len(condition.levels), 1)]
        overlaps[name] = shared[best].sum() / np.sqrt(sizes[best].sum() * max(int(inside.sum()), 1))
    return {name: overlap for name, overlap in overlaps.items() if overlap > 0.7}


def _correlation(study: Study, first: Suspect, second: Suspect) -> float:
    a, b = (study.signal(each.rule) for each in (first, second))
    return float((a - a.mean()) @ (b - b.mean()) / (a.std() * b.std() * len(a) + 1e-12))


def _place(study: Study, suspect: Suspect) -> float:
    return max(study.place(name) for name in suspect.rule.features)


def _upstream(given: Given, causes: list[Suspect]) -> list[Suspect]:
    """Features that go with failure until causes further down the line are allowed for."""
    study = given.study
    if not causes or not study.names:
        return []
    start, found = study.start, list[Suspect]()
    listed = {name for each in causes for name in (*each.rule.features, *each.twins)}
    for feature in np.argsort(start.scan.log_p, kind="stable")[:40].tolist():
        name = study.names[feature]
        later = [each for each in causes if study.comes_before(name, each.rule)]
        if start.scan.log_p[feature] > np.log(0.003) or name in listed or not later:
            continue
        links = [study.correlations(each.rule)[feature] for each in later]
        earlier = [each.rule for each in causes if each not in later]
        alone = study.given(earlier).confirm(feature)
        firm = alone < within_threshold(study)
        if not firm and (max(links) < 0.15 or alone > np.log(0.003)):
            continue
        suspect = Suspect(Rule((start.sharpen(name),)), "lead", alone)
        # What later causes don't follow, they can't explain away.
        unlinked = max(links) < 0.15 and not any(
            study.correlations(each.rule)[feature] > 0.3 for each in found
        )
        if firm and (unlinked or log_p(given.test(study.signal(suspect.rule))) < np.log(2e-4)):
            found.append(replace(suspect, verdict="supported"))
        else:
            follower = " & ".join(later[int(np.argmax(links))].rule.features)
            note = f"It comes before {follower} and moves with it, so it may be the root."
            found.append(replace(suspect, note=note))
    return sorted(found, key=lambda each: (np.nan_to_num(_place(study, each)), each.log_p))


def _with_assignments(study: Study, causes: list[Suspect]) -> list[Suspect]:
    """Put ahead of a measurement the machine, tool or lot that takes it into its bad range."""
    ranked: list[Suspect] = []
    for cause in causes:
        if any(each.rule.features == cause.rule.features for each in ranked):
            continue
        if source := _source(study, cause):
            known = (each for each in ranked + causes if each.rule.features == source.rule.features)
            source = replace(next(known, source), note=source.note)
            if all(each.rule.features != source.rule.features for each in ranked):
                ranked.append(source)
            twins = tuple(name for name in cause.twins if name not in source.rule.features)
            cause = replace(cause, twins=twins, note=f"It is shifted when {source.rule}.")
        ranked.append(cause)
    return ranked


def _source(study: Study, cause: Suspect) -> Suspect | None:
    condition, *others = cause.rule.conditions
    if others or condition.missing or study.columns[condition.feature].is_assignment:
        return None
    inside, best, best_share = study.inside(cause.rule), None, 0.2
    for name, column in study.columns.items():
        coded = name in study.index and 1 < study.binned.steps[study.index[name]] <= 8
        if column.derived or name == condition.feature or not (coded or column.is_assignment):
            continue
        if study.place(name) > _place(study, cause):
            continue
        values, level = np.unique(column.values, return_inverse=True)
        parts, hits = np.bincount(level), np.bincount(level, inside)
        rest = (hits.sum() - hits) / np.maximum(study.parts - parts, 1)
        # The share of the parts in the bad range that the level puts there.
        shares = np.where(np.isnan(values), 0, (hits - parts * rest) / max(hits.sum(), 1))
        at = int(shares.argmax())
        if shares[at] <= best_share or hits[at] / parts[at] < 2 * rest[at]:
            continue
        both_slow = study.is_slow(name) and study.is_slow(condition.feature)
        if both_slow and (
            min(shares[at], hits[at] / parts[at]) < 0.7 or cause.verdict != "supported"
        ):
            continue
        rule = Rule((Condition(name, levels=(column.spell(values[at]),)),))
        z = study.start.background_for(name).test(study.signal(rule))
        if z > 2.5:
            note = f"It acts through {condition.feature}, which it shifts."
            verdict = "coincides" if study.is_slow(name) else cause.verdict
            best, best_share = Suspect(rule, verdict, float(log_p(z)), note=note), shares[at]
    return best


def _roots_first(study: Study, causes: list[Suspect]) -> list[Suspect]:
    """Move the cause that is earliest on the line ahead of those that may be its symptoms."""
    placed = [each for each in causes if not np.isnan(_place(study, each))]
    if len(placed) < 2:
        return causes
    root = min(placed, key=lambda each: _place(study, each))
    ahead = causes[: causes.index(root)]
    later = [each for each in ahead if _place(study, each) > _place(study, root)]
    if not later:
        return causes
    link = sum(_correlation(study, root, each) for each in later)
    follows = link * np.sqrt(study.parts / len(later)) > 3.5
    others = [each for each in causes if each is not root]
    at = causes.index(later[0]) if follows else min(len(ahead), 2)
    return [*others[:at], root, *others[at:]]


def _leads(given: Given, listed: set[str]) -> list[Suspect]:
    """The best of what passed no test."""
    study = given.study
    leads = [
        replace(each, verdict="lead")
        for each in lot_suspects(given)
        if each.rule.features[0] not in listed and each.rule.features[0] not in study.index
    ]
    standing: dict[str, float] = {}
    if study.names:
        free = given.open & np.array([name not in listed for name in study.names])
        screened = np.where(free, given.scan.log_p + study.handicap, np.inf)
        best = np.argsort(screened, kind="stable")[:LEADS].tolist()
        evidence = {each: given.confirm(each) + study.handicap[each] for each in best if free[each]}
        # The exact test guards against false alarms by widening the variance of a feature that
        # comes in runs, and most where its effect is real. For the order, half of that counts.
        merit = {each: (exact + screened[each]) / 2 for each, exact in evidence.items()}
        slowly = set()
        if has_slow_features(study):
            by_shape = slow_evidence(given, detrend=False)[1] + 1
            for row in np.argsort(by_shape)[:200].tolist():
                feature = int(study.profiles.feature[row])
                if free[feature] and by_shape[row] < evidence.get(feature, -2):
                    evidence[feature] = by_shape[row]
                    merit[feature] = min(by_shape[row], merit.get(feature, 0))
                    slowly.add(feature)
        for feature in sorted(merit, key=merit.__getitem__)[:LEADS]:
            standing[study.names[feature]] = merit[feature]
            note = "It changed when the result did, as drift can." if feature in slowly else ""
            rule = Rule((given.sharpen(study.names[feature]),))
            leads.append(Suspect(rule, "lead", float(evidence[feature]), note=note))
    # Columns of lots are few, so each is likelier to be the cause than one of many sensors.
    head_start = np.log(study.tests / max(len(study.lots), 1)) / 2

    def order(lead: Suspect) -> float:
        name = lead.rule.features[0]
        return float(standing.get(name, lead.log_p) - head_start * (name in study.lots))

    return sorted(leads, key=order)
