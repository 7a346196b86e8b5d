"""The distributed screen: a group of features in, a small survey out, and surveys merged.

A survey says what is no candidate and why, and carries the values of as many of the best
candidates as the group's share of the budget allows. So a small table is simply passed on whole.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from millpond.core.tables.names import fold
from millpond.rca.columns import (
    Column,
    Floats,
    Mask,
    is_whole,
    names_equipment,
    names_identifier,
    names_lot,
)
from millpond.rca.data.source import Group
from millpond.rca.data.values import MARGIN
from millpond.rca.stats import pairs
from millpond.rca.stats.background import Response, log_p
from millpond.rca.stats.search import screen
from millpond.rca.stats.study import Study

BUDGET = 24_000_000  # values that the driver holds for the refinement, over all targets
MOST_SYMPTOMS = 8
CLEAR = np.log(1e-4)  # A feature with a smaller log p-value is worth a second read.
_SURE_PLACES = 12  # Up to this many clear features of a group go along, budget or not.
_BUILT_IN = re.compile(
    r"(^|\.)(visited|rework_count|shift|dwell_time|waiting_time|route|parent(\[\w+\])?(_\d)?)(#\d)?$"
)
_VERDICT = re.compile(
    r"result|status|verdict|grade|error|defect|fail|fault|scrap|reason|judg", re.I
)
_OUTCOME = re.compile(r"result|verdict|judg|scrap|reject|defect", re.I)
_VERDICTS = {"ok", "nok", "pass", "fail", "true", "false", "good", "bad", "io", "nio", "ng"}


@dataclass(frozen=True, eq=False)
class Question:
    """What the screen must know of a target. The only station on a line has no symptoms."""

    target: str
    station: str
    has_symptoms: bool
    response: Response
    ignored: frozenset[str]
    after: frozenset[str]
    doubtful: frozenset[str]
    budget: int


@dataclass(eq=False)
class Survey:
    """What one or more groups hold. Row N of `sketch` splits the parts by `sides[N]`."""

    candidates: dict[str, str] = field(default_factory=dict)  # with their groups' stations
    columns: dict[str, Column] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    symptoms: list[Column] = field(default_factory=list)
    aside: dict[str, str] = field(default_factory=dict)
    errors: dict[str, tuple[int, str]] = field(default_factory=dict)
    lead_times: dict[str, float] = field(default_factory=dict)
    feeders: set[str] = field(default_factory=set)
    sides: list[str] = field(default_factory=list)
    sketch: list[npt.NDArray[np.int8]] = field(default_factory=list)

    def add(self, other: "Survey") -> None:
        """Take in another group's survey."""
        for name, mine in vars(self).items():
            (mine.extend if isinstance(mine, list) else mine.update)(getattr(other, name))


def survey(questions: Sequence[Question], number: int, group: Group) -> Survey:
    """Sort a group's features into candidates, symptoms and the rest, and screen the candidates."""
    question = questions[number]
    found = Survey(aside=dict(group.aside))
    for name, said in group.errors.items():
        found.errors[name] = len(said) - said.null_count, said.drop_null()[0].as_py()
    if group.lead_time is not None:
        found.lead_times[group.station] = group.lead_time
        found.feeders.update([group.station] * group.is_feeder)
    candidates = []
    for column in (each for each in group.columns if each.name != question.target):
        if reason := _why_not(column, question):
            if reason == "ignored" or not (column.derived or _BUILT_IN.search(column.name)):
                found.aside[column.name] = reason
        elif _is_symptom(column, question):
            found.symptoms.append(column)
        else:
            candidates.append(column)
    found.symptoms = best_of(found.symptoms, question.response, MOST_SYMPTOMS)
    found.candidates = dict.fromkeys((each.name for each in candidates), group.station)

    places = int(question.budget * group.share / len(question.response.y))
    if len(candidates) > places:
        study = Study(candidates, question.response)
        found.scores = screen(study)
        found.sides = [study.names[feature] for feature in study.sides.feature]
        found.sketch = [study.sides.sketch]
        clear = sum(score < CLEAR for score in found.scores.values())
        ranked = sorted(found.scores, key=found.scores.__getitem__)
        best = set(ranked[: max(places, min(clear, _SURE_PLACES * question.budget // BUDGET))])
        candidates = [column for column in candidates if column.name in best]
    found.columns = {column.name: column for column in candidates}
    return found


def best_of(columns: list[Column], response: Response, count: int) -> list[Column]:
    """Return the columns that go most with the result."""
    if len(columns) <= count:
        return columns
    scores = screen(Study(columns, response))
    return sorted(columns, key=lambda column: scores[column.name])[:count]


def still_needed(found: Survey, question: Question) -> dict[str, str]:
    """Return the features, with their stations, that were left behind but turn out to matter."""
    if not found.scores:
        return {}
    ranked = sorted(found.scores, key=found.scores.__getitem__)
    room = max(question.budget // len(question.response.y) // 2, 20)
    bar = min(CLEAR, np.log(1 / len(found.candidates)))
    needed = [name for name in ranked[:room] if found.scores[name] < bar]
    needed += ranked[: max(10 - len(found.columns), 0)]

    sketch, sides = found.sketch, found.sides
    if unscreened := [each for name, each in found.columns.items() if name not in found.scores]:
        study = Study(unscreened, question.response)
        sketch = [*sketch, study.sides.sketch]
        sides = [*sides, *(study.names[feature] for feature in study.sides.feature)]
    owner = np.unique(sides, return_inverse=True)[1]
    cases = len(pairs.cases_and_controls(question.response)[0])
    for z, *rows in pairs.strongest(np.vstack(sketch), owner, cases, 6):
        if log_p(z) < np.log(0.1 / len(sides) ** 2):
            needed += [sides[row] for row in rows]
    return {name: found.candidates[name] for name in needed if name not in found.columns}


def _why_not(column: Column, question: Question) -> str:
    """Return why a feature can't be a cause, or nothing."""
    if question.ignored and {fold(column.name), fold(column.station)} & question.ignored:
        return "ignored"
    if column.station in question.after:
        return "after the test"
    values = column.values
    absent = np.isnan(values)
    present = values[~absent] if absent.any() else values
    if not len(present):
        return "empty"
    if present.min() == present.max() and not _gaps_matter(absent, question.response):
        return "constant"
    if _is_identifier(column, present):
        return "an identifier"
    if _is_symptom(column, question) and column.levels is None and not is_whole(present):
        return ""
    upstream = column.station not in ("", question.station) and column.name not in question.doubtful
    if _is_copy(column, question.response, upstream):
        return "a copy of the target"
    follows = not (upstream or _is_symptom(column, question)) and _sums_up(
        column, question.response
    )
    return "a verdict that includes the target" if follows else ""


def _gaps_matter(absent: Mask, response: Response) -> bool:
    """Whether parts without a constant's value may differ, as when a step was skipped."""
    excess = abs(float((response.y[absent] - response.y.mean()).sum()))
    return bool(excess > max(3 * response.y.std() * np.sqrt(absent.sum() * (~absent).mean()), 2))


def _is_identifier(column: Column, present: Floats) -> bool:
    if column.levels is None and not is_whole(present):
        return False
    distinct = np.count_nonzero(np.diff(np.sort(present))) + 1
    if distinct < 30 or distinct < 0.6 * len(present):
        return False
    if column.levels is not None or names_identifier(column.name):
        return True
    # A running number, unlike a tool's count of shots, is never reset.
    steps = np.diff(present)
    return bool(distinct > 0.95 * len(present) and (steps < 0).mean() < 0.3 and _rises(present))


def _rises(values: Floats) -> bool:
    return bool(np.corrcoef(values, np.arange(len(values)))[0, 1] > 0.95)


def _is_copy(column: Column, response: Response, upstream: bool) -> bool:
    """A measurement that settles the result is a cause upstream, and else the test itself."""
    values, y = column.values, response.y
    if not response.binary:
        head = ~np.isnan(values[:2000])
        if upstream or column.levels is not None or head.sum() < 10:
            return False
        ordered = y[:2000][head][np.argsort(values[:2000][head])]
        steps = np.diff(ordered)
        return bool(
            np.ptp(ordered) > 0
            and min((steps > 0).mean(), (steps < 0).mean()) < 0.01 * (steps != 0).mean()
        )
    rare = response.rare
    among_rare = values[rare]
    slack = 0.02 * len(among_rare)
    absent = np.isnan(values)
    differ = np.count_nonzero(absent != rare)
    if absent.any() and min(differ, len(y) - differ) <= slack:
        return True
    few = column.levels is not None or _at_most_two(among_rare[:200])
    if few:
        # The values that only failures have must cover the failures.
        others = np.isin(values, np.unique(among_rare)) & ~rare
        if others.sum() <= slack and absent[rare].sum() <= slack and not names_lot(column.name):
            return not (upstream and names_equipment(column.name))
    if upstream or column.levels is not None or absent[rare].all() or absent[~rare].all():
        return False
    low, high = np.nanmin(values[~rare]), np.nanmax(values[~rare])
    return bool(((among_rare >= low) & (among_rare <= high)).sum() <= slack and absent.mean() < 0.5)


def _sums_up(column: Column, response: Response) -> bool:
    """Whether it is a wider verdict, such as the overall result beside one failure mode."""
    if not response.binary or not _OUTCOME.search(column.name):
        return False
    _, value, counts = np.unique(column.values, return_inverse=True, return_counts=True)
    usual = value == counts.argmax()
    return bool(usual.mean() > 0.5 and usual[response.rare].mean() <= 0.02)


def _at_most_two(values: Floats) -> bool:
    """Whether there are at most two distinct values. The first few usually settle it."""
    first = {each for each in values[:4].tolist() if each == each}
    return len(first) <= 2 and len(np.unique(values)) <= 2


def _is_symptom(column: Column, question: Question) -> bool:
    """What the test's own station measured or judged is a symptom, and what it used is not."""
    if not question.has_symptoms or column.station != question.station:
        return False
    if column.derived:
        return column.name.endswith(MARGIN)
    if column.levels is None:
        return not column.is_assignment and not column.name.endswith(".rework_count")
    if names_equipment(column.name) or names_lot(column.name):
        return False
    return bool(_VERDICT.search(column.name) or {*map(str.casefold, column.levels)} <= _VERDICTS)
