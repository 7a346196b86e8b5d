"""Second opinions from other libraries: effect sizes by statsmodels, and a user's estimator."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from millpond.core.errors import InputError
from millpond.rca.columns import Column, Floats
from millpond.rca.evidence import Finding, describe
from millpond.rca.findings import Findings
from millpond.rca.stats.ranking import LEADS
from millpond.rca.stats.rules import Rule
from millpond.rca.stats.search import screen
from millpond.rca.stats.study import Study, Suspect
from millpond.rca.targets import Outcome

MODEL_FEATURES = 200
_LEVELS = 8  # of a label, each of which gets a column
_SHUFFLES = 3


@dataclass(frozen=True)
class ModelCheck:
    """How an estimator did on later parts, and what it lost when each feature was shuffled."""

    name: str
    measure: str
    score: float
    importances: dict[str, float]
    estimator: Any


def effects(study: Study, outcome: Outcome, causes: list[Finding]) -> pd.DataFrame:
    """Fit all causes together. Errors are clustered by period, so drift widens the intervals."""
    import statsmodels.api as sm

    inside = [study.inside(each.definition) for each in causes]
    design = np.column_stack([np.ones(study.parts), *inside])
    binary = study.response.binary
    model = sm.GLM(outcome.y[outcome.sample], design, sm.families.Binomial() if binary else None)
    periods = np.arange(study.parts) // min(study.response.period, study.parts // 8)
    fitted = model.fit(cov_type="cluster", cov_kwds={"groups": periods})
    sizes = np.column_stack([fitted.params, fitted.conf_int()])[1:]
    return pd.DataFrame(
        np.exp(sizes) if binary else sizes,
        index=pd.Index([each.rule for each in causes], name="rule"),
        columns=["odds_ratio" if binary else "shift", "low", "high"],
    )


def with_model(findings: Findings, estimator: Any) -> Findings:
    """Fit a copy of the estimator on the earlier parts, and add what it relies on to the leads."""
    from sklearn.base import clone, is_classifier
    from sklearn.metrics import get_scorer

    study, outcome = findings.study, findings.outcome
    binary = study.response.binary
    if is_classifier(estimator) != binary:
        kind = "classifier" if binary else "regressor"
        raise InputError(f"The estimator for '{findings.target}' must be a {kind}.")
    y, split = outcome.y[outcome.sample], study.parts * 2 // 3
    if not study.columns or min(np.ptp(y[:split]), np.ptp(y[split:])) == 0:
        return replace(findings, notes=[*findings.notes, "The estimator had too little to go on."])
    # Chosen on the earlier parts alone, or the score on the later ones would flatter.
    earlier = [column.take(np.arange(split)) for column in study.columns.values()]
    scores = screen(Study(earlier, replace(study.response, y=study.response.y[:split])))
    names = sorted(scores, key=scores.__getitem__)[:MODEL_FEATURES]
    blocks = [_encoded(study.columns[name], split) for name in names]
    x, ends = np.hstack(blocks), np.cumsum([block.shape[1] for block in blocks])

    fitted = clone(estimator).fit(x[:split], y[:split])
    scorer = get_scorer("roc_auc" if binary else "r2")
    later, random = x[split:], np.random.default_rng(0)
    score, losses = float(scorer(fitted, later, y[split:])), {}
    for name, block, end in zip(names, blocks, ends, strict=True):
        own, shuffled = slice(end - block.shape[1], end), []
        for _ in range(_SHUFFLES):
            later[:, own] = random.permutation(block[split:])
            shuffled.append(scorer(fitted, later, y[split:]))
        later[:, own] = block[split:]
        losses[name] = score - float(np.mean(shuffled))
    best = sorted((name for name in names if losses[name] > 0), key=lambda name: -losses[name])[
        :LEADS
    ]
    measure = "area under the ROC curve" if binary else "R²"
    check = ModelCheck(
        type(estimator).__name__, measure, score, {n: losses[n] for n in best}, fitted
    )

    listed = {name for each in findings.ranked for name in (*each.definition.features, *each.twins)}
    new = [name for name in best[:3] if name not in listed and name in study.index]
    ranked = findings.ranked[: len(findings.reported) + LEADS - len(new)]
    for name in new:
        rule, log_p = Rule((study.start.sharpen(name),)), study.start.confirm(study.index[name])
        suspect = Suspect(rule, "lead", log_p, note=f"{check.name} relies on it.")
        ranked.append(describe(len(ranked) + 1, suspect, study.columns, outcome))
    return replace(findings, ranked=ranked, model=check)


def _encoded(column: Column, split: int) -> Floats:
    """Return columns that any estimator takes: standardised, with no gaps, and levels as 0 or 1."""
    values, absent = column.values, np.isnan(column.values)
    known = values[:split][~absent[:split]]
    if column.levels is not None or not len(known):
        levels, counts = np.unique(known, return_counts=True)
        columns = [values == level for level in levels[np.argsort(-counts)[:_LEVELS]]]
    else:
        columns = [np.where(absent, 0, (values - known.mean()) / (known.std() or 1))]
    return np.column_stack(columns + [absent] * bool(absent.any())).astype(np.float64)
