"""The search: take the best cause that passes a family-wise test, allow for it, and look again."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from millpond.rca.columns import Floats
from millpond.rca.stats import slow
from millpond.rca.stats.background import log_p
from millpond.rca.stats.bins import ABSENT
from millpond.rca.stats.interactions import best_pair, with_modifier
from millpond.rca.stats.rules import Condition, Rule, sharpen
from millpond.rca.stats.scan import scan
from millpond.rca.stats.study import Given, Study, Suspect

# The chance of a false alarm that each kind of test may take. With that of pairs they sum to
# 3.4%, which leaves room under 5% for lots that differ more wildly than the tests assume.
WITHIN_ALPHA, SLOW_ALPHA, LOT_ALPHA = 0.015, 0.007, 0.007
MOST_CAUSES = 10
MOST_CONFIRMED = 25  # features a round
# Where the result varies this many times more than chance, or by lot, its skew decides the
# tail, which a Gaussian model puts too low. The p-value that must be beaten is then squared.
SWAMPED = 6.0
PLANT_WIDE = 3  # other features that follow a change equally well make it drift, not a cause


def search(study: Study) -> tuple[list[Suspect], Given]:
    """Return the causes in the order found, and what is left once they are allowed for."""
    causes: list[Suspect] = []
    given = study.start
    while len(causes) < MOST_CAUSES:
        cause = _best_within(given) or best_pair(given) or _best_between(given)
        if cause is None:
            break
        causes.append(cause)
        given = study.given([each.rule for each in causes])
    return causes, given


def screen(study: Study) -> dict[str, float]:
    """Return a rough log p-value for each feature by itself, by whichever test suits it."""
    start, scores = study.start, {}
    if study.names:
        evidence = start.scan.log_p.copy()
        if has_slow_features(study):
            np.minimum.at(evidence, study.profiles.feature, slow_evidence(start)[1])
        scores = dict(zip(study.names, evidence.tolist(), strict=True))
    clustered = {each.name for each in start.clusterings}
    for suspect in lot_suspects(start):
        name = suspect.rule.features[0]
        # Lots that failures cluster by are needed to judge the other features.
        scores[name] = min(suspect.log_p, scores.get(name, 0.0), -10.0 * (name in clustered))
    return scores


def has_slow_features(study: Study) -> bool:
    """Whether there are enough periods to judge slow changes by, and any such change."""
    return (
        bool(study.names)
        and study.parts >= 8 * study.response.period
        and bool(len(study.profiles.feature))
    )


def within_threshold(study: Study) -> float:
    """Return the log p-value that a feature must beat to be supported."""
    return float(np.log(WITHIN_ALPHA / study.tests))


def slow_evidence(given: Given, *, detrend: bool = True) -> tuple[Floats, Floats]:
    """Return the z score and log p-value of each slow shape."""
    profiles = given.study.profiles
    result = slow.result_series(given.whole, profiles.periods)
    z = slow.z_scores(profiles.series, result, detrend=detrend)
    return z, log_p(z) - profiles.log_prior + given.study.handicap[profiles.feature]


def lot_suspects(given: Given) -> Iterator[Suspect]:
    """Yield the worst lots of each column of lots, as leads unless they stand out."""
    study = given.study
    for name, worst in given.worst_lots.items():
        suspect = Suspect(Rule((Condition(name, levels=worst.levels),)), "lead", worst.log_p)
        # Only a column whose lots really differ uses up its allowance, and few do at once.
        if worst.log_p < np.log(LOT_ALPHA / np.sqrt(len(study.lots))):
            firm = log_p(given.local.test(study.signal(suspect.rule))) < np.log(1e-3)
            is_mixed = firm and not study.is_slow(name)
            suspect = replace(suspect, verdict="supported" if is_mixed else "coincides")
        yield suspect


def _best_within(given: Given) -> Suspect | None:
    """The feature that best tells failures from the parts made around the same time."""
    study = given.study
    if not study.names:
        return None
    screened = np.where(given.open, given.scan.log_p + study.handicap, np.inf)
    confirmed: dict[int, float] = {}
    bar = within_threshold(study)
    for feature in np.argsort(screened, kind="stable")[:MOST_CONFIRMED].tolist():
        # The screen is approximate, so near misses get the exact test too.
        if screened[feature] > 0.7 * min([bar, *confirmed.values()]):
            break
        confirmed[feature] = given.confirm(feature) + study.handicap[feature]
    passed = sorted(
        (each for each in confirmed if confirmed[each] < bar), key=confirmed.__getitem__
    )
    if not passed:
        return None
    # The exact test asks more of a feature that comes in runs, so a noisy copy of the cause may
    # pass where the cause doesn't. The test says that there is an effect; the fit says whose.
    first = passed[0]
    rivals = [each for each in confirmed if each in passed or screened[each] < screened[first]]
    best, rule = _sharpest(given, list(dict.fromkeys([first, *rivals])))
    tested = best if best in passed else first
    rule = with_modifier(given, rule)
    return Suspect(rule, "supported", confirmed[tested] - study.handicap[tested])


def _sharpest(given: Given, features: list[int], *, local: bool = True) -> tuple[int, Rule]:
    """Of the first feature and those that resemble it, the one whose exact rule fits best."""
    study = given.study

    def rule_for(feature: int) -> Rule:
        name = study.names[feature]
        # If being missing is what passed the test, drift in the values must not pick the rule.
        if local and given.scan.shape[feature] == ABSENT:
            return Rule((sharpen(study.columns[name], given.local),))
        return Rule((given.sharpen(name),))

    rules = {features[0]: rule_for(features[0])}
    alike = study.correlations(rules[features[0]]) > 0.5
    for feature in [each for each in features[1:] if alike[each]][:5]:
        rules[feature] = rule_for(feature)
    if len(rules) == 1:
        return rules.popitem()
    local = local and not study.is_slow(study.names[features[0]])

    def fit(feature: int) -> float:
        rule = rules[feature]
        step = study.inside(rule).astype(np.float64)
        # A threshold is picked from many, which is worth about 6 in deviance.
        picked = 0 if rule.conditions[0].levels or rule.conditions[0].missing else 6
        as_step = given.gain([step], local=local) - picked
        as_slope = given.gain([study.signal(rule)], local=local) if picked else 0
        return round(max(as_step, as_slope) - 2 * float(study.handicap[feature]), 6)

    best = max(rules, key=fit)
    return best, rules[best]


def _best_between(given: Given) -> Suspect | None:
    """The lot or slow change that explains most, of those that pass their tests."""
    found = [each for each in lot_suspects(given) if each.verdict != "lead"]
    found += filter(None, [_best_slow(given) or _covering(given, found)])
    if len(found) < 2:
        return found[0] if found else None

    def fit(suspect: Suspect) -> float:
        derived = given.study.columns[suspect.rule.features[0]].derived
        inside = given.study.inside(suspect.rule).astype(np.float64)
        picked = 4 * len(suspect.rule.conditions[0].levels) or 6
        return given.gain([inside], local=False) - picked - 3 * derived

    return max(found, key=fit)


def _covering(given: Given, bad_lots: list[Suspect]) -> Suspect | None:
    """A slow feature whose rule takes in a bad lot. The lot may only be the worst of its time."""
    study = given.study
    if not bad_lots or not has_slow_features(study):
        return None
    evidence = np.where(given.open[study.profiles.feature], slow_evidence(given)[1], np.inf)
    name = study.names[study.profiles.feature[evidence.argmin()]]
    rule = Rule((given.sharpen(name),))
    inside = study.inside(rule)
    covers = any(inside[study.inside(each.rule)].mean() > 0.7 for each in bad_lots)
    return (
        Suspect(rule, "coincides", float(evidence.min()))
        if covers and evidence.min() < -4
        else None
    )


def _is_contradicted(given: Given, shape: Floats) -> bool:
    """Whether neighbouring parts clearly fail to show the effect that the periods suggest."""
    slopes, variances = [], []
    for background in (given.whole, given.local):
        own = background.unexplained(shape)
        variances.append(1 / (float(background.weight @ own**2) + 1e-9))
        slopes.append(float(own @ background.residual) * variances[-1])
    overall, near = np.array(slopes) * np.sign(slopes[0])
    return bool(near < overall / 2 and overall - near > 3 * np.sqrt(variances[1]))


def _best_slow(given: Given) -> Suspect | None:
    study = given.study
    if not has_slow_features(study):
        return None
    profiles = study.profiles
    changing = np.unique(profiles.feature)
    # What fails with no allowance for drift can't pass with one.
    naive = np.full(len(study.names), np.inf)
    naive[changing] = scan(study.binned.only(changing), given.whole).log_p
    naive[~given.open] = np.inf
    if naive.min() > np.log(SLOW_ALPHA):
        return None
    recorded = study.handicap[profiles.feature] == 0
    # Any two steady trends match, so one counts only where hardly anything else changes.
    crowded = len(set(profiles.feature[recorded].tolist())) > PLANT_WIDE
    z, evidence = slow_evidence(given, detrend=crowded)
    evidence[~given.open[profiles.feature]] = np.inf
    bar = np.log(SLOW_ALPHA / len(changing) / max(study.tests / len(study.columns), 1))
    result = slow.result_series(given.whole, profiles.periods)
    by_lot = any(each.variance > 0.1 for each in given.clusterings)
    if crowded and (by_lot or result.var() > SWAMPED):
        bar *= 2
    for row in np.argsort(evidence)[:6]:  # Neighbouring parts add independent evidence.
        near = given.test(study.binned.shape(profiles.feature[row], profiles.shape[row]))
        share = min(profiles.share[row], 1.0)
        both = z[row] * np.sqrt(share) + near * np.sqrt(1 - share)
        evidence[row] += min(0.0, float(log_p(both) - log_p(z[row])) + 1)
    row = int(evidence.argmin())
    if evidence[row] > bar or naive[profiles.feature[row]] > bar:
        return None

    shape = study.binned.shape(profiles.feature[row], profiles.shape[row])
    if crowded and _is_contradicted(given, shape):
        return None

    by_evidence = profiles.feature[np.argsort(evidence)[: np.count_nonzero(evidence < bar)]]
    best, rule = _sharpest(given, list(dict.fromkeys(by_evidence.tolist())), local=False)
    twin = study.correlations(rule) > 0.9
    twin[best] = True
    as_good = set(profiles.feature[recorded & (evidence < 0.6 * evidence[row])].tolist())
    if sum(not twin[each] for each in as_good) >= PLANT_WIDE or len(as_good) > 2 * PLANT_WIDE:
        return None
    strength = -evidence[row] - np.log(abs(z[row]) + 1)
    if slow.matched_by_chance(profiles, recorded & ~twin[profiles.feature], result, strength):
        return None
    return Suspect(with_modifier(given, rule), "coincides", float(evidence[row]))
